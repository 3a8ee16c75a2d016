// Child processes that run a few lines against the built code.
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { onTestFinished } from "vitest";

export interface Child {
  process: ChildProcessWithoutNullStreams;
  /** The next line that it prints, or nothing once it has ended. */
  line(): Promise<string | undefined>;
  kill(): Promise<void>;
}

/** Source text that imports a module of dist/. */
export const importing = (name: string): string =>
  `await import(${JSON.stringify(new URL(`../../dist/${name}.js`, import.meta.url))})`;

/** Starts Node on `code`, through the command `wrapper` if there is one. The child ends with the test at the latest. */
export function startChild(code: string, wrapper: string[] = []): Child {
  const [command, ...args] = [...wrapper, process.execPath, "--input-type=module", "--eval", code];
  const child = spawn(command, args);
  child.stderr.on("data", (text: Buffer) => process.stderr.write(text));
  const exited = once(child, "exit");
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const kill = async (): Promise<void> => {
    child.kill("SIGKILL");
    await exited;
  };
  onTestFinished(kill);
  return { process: child, line: async () => (await lines.next()).value, kill };
}
