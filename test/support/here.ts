// The real commands inside the test's own process, since a new one takes longer to start than most take to run. Exit
// codes, signals, pipes, and a `train` that is not refused need a process: see cli.ts.
import { format } from "node:util";
import { expect, vi } from "vitest";
import { createParser } from "../../dist/cli/parser.js";
import { UsageError } from "../../dist/files/index.js";
import { SerialQueue } from "../../dist/util/index.js";
import { cpuFlagsFor, type Event, type Workspace } from "./cli.js";

export interface Printed {
  stdout: string;
  stderr: string;
  /** The message with which it would exit with 2. Any other error is thrown. */
  refusal?: string;
}

/** A process has one folder, environment and output, so its commands take turns. */
const turns = new SerialQueue();

export function runHere(cwd: string, args: string[], PATH = process.env.PATH): Promise<Printed> {
  return turns.run(async () => {
    const printed: Printed = { stdout: "", stderr: "" };
    const before = { cwd: process.cwd(), PATH: process.env.PATH };
    const spies = [
      vi.spyOn(console, "log").mockImplementation((...parts) => (printed.stdout += `${format(...parts)}\n`)),
      vi.spyOn(console, "error").mockImplementation((...parts) => (printed.stderr += `${format(...parts)}\n`)),
      vi.spyOn(process.stdout, "write").mockImplementation((text, done: any) => {
        printed.stdout += text;
        done?.();
        return true;
      }),
    ];
    process.chdir(cwd);
    process.env.PATH = PATH;
    try {
      await createParser(args).parseAsync();
    } catch (error) {
      if (!(error instanceof UsageError)) throw error;
      printed.refusal = error.message;
    } finally {
      for (const spy of spies) spy.mockRestore();
      process.chdir(before.cwd);
      process.env.PATH = before.PATH;
    }
    return printed;
  });
}

function onCpu(work: Workspace, line: string): Promise<Printed> {
  const [name, ...rest] = line.split(" ").filter(Boolean);
  return runHere(work.path(), [name, ...cpuFlagsFor(rest), ...rest]);
}

/** The standard output of a command that computes, and must succeed. */
export async function outputOf(work: Workspace, line: string): Promise<string> {
  const { stdout, refusal } = await onCpu(work, line);
  expect(refusal).toBeUndefined();
  return stdout;
}

/** As `outputOf`, with `--json`. */
export async function eventsOf(work: Workspace, line: string): Promise<Event[]> {
  const lines = (await outputOf(work, `${line} --json`)).trimEnd().split("\n");
  return lines.map((text) => JSON.parse(text));
}

/** Why a command that computes is refused, which it must be before it has any output. */
export async function refusalOf(work: Workspace, line: string): Promise<string> {
  const { stdout, refusal } = await onCpu(work, line);
  expect({ stdout, refusal }).toEqual({ stdout: "", refusal: expect.any(String) });
  return refusal!;
}
