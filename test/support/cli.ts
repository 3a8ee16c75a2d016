// Runs the `scull` command as users do: a real process, in a folder of its own.
import { type ChildProcess, spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { afterAll, expect } from "vitest";

export const MAIN = join(import.meta.dirname, "../../dist/cli/main.js");

export const hasSignals = process.platform !== "win32";

export type Event = { event: string } & Record<string, any>;

export interface Outcome {
  code: number | null;
  signal: string | null;
  stdout: string;
  stderr: string;
}

/** The flags for one CPU thread, less those that `args` have already. */
export function cpuFlagsFor(args: string[]): string[] {
  const defaults = Object.entries({ "--device": "cpu", "--threads": "1" });
  return defaults.filter(([flag]) => !args.some((word) => word.split("=")[0] === flag)).flat();
}

export class Command {
  /** With `--json`, every line of standard output so far. A line that is not JSON fails the suite. */
  readonly events: Event[] = [];
  readonly ended: Promise<Outcome>;
  readonly #process: ChildProcess;
  readonly #news = new EventEmitter();
  #outcome?: Outcome;

  constructor(cwd: string, args: string[]) {
    // A process group of its own, as a shell would give it.
    const child = spawn(process.execPath, [MAIN, ...args], { cwd, detached: hasSignals, stdio: "pipe" });
    this.#process = child;
    let [stdout, stderr] = ["", ""];
    child.stdout.setEncoding("utf8").on("data", (text) => (stdout += text));
    child.stderr.setEncoding("utf8").on("data", (text) => (stderr += text));
    if (args.includes("--json")) {
      createInterface(child.stdout).on("line", (line) => {
        this.events.push(JSON.parse(line));
        this.#news.emit("news");
      });
    }
    this.ended = once(child, "close").then(([code, signal]) => {
      this.#outcome = { code, signal, stdout, stderr };
      this.#news.emit("news");
      return this.#outcome;
    });
  }

  get pid(): number {
    return this.#process.pid!;
  }

  /** The first such event, past or to come. */
  async event(name: string, matches: (event: Event) => boolean = () => true): Promise<Event> {
    for (let seen = 0; ; await once(this.#news, "news")) {
      const found = this.events.slice(seen).find((event) => event.event === name && matches(event));
      if (found) return found;
      if (this.#outcome) throw new Error(`scull ended with no "${name}" event: ${this.#outcome.stderr}`);
      seen = this.events.length;
    }
  }

  async succeeds(): Promise<Outcome> {
    const outcome = await this.ended;
    expect(outcome.code, outcome.stderr).toBe(0);
    return outcome;
  }

  /** Returns standard error. */
  async fails(code: number): Promise<string> {
    const outcome = await this.ended;
    expect(outcome.code, outcome.stderr).toBe(code);
    return outcome.stderr;
  }

  /** Ends this process alone, with no warning. */
  kill(): void {
    this.#process.kill("SIGKILL");
  }

  /** Signals this process and its children, as a terminal does at Ctrl-C. */
  signalGroup(signal: NodeJS.Signals): void {
    process.kill(-this.#process.pid!, signal);
  }

  /** Closes the pipe, as `head` does. */
  stopReading(): void {
    this.#process.stdout!.destroy();
  }
}

/** A folder for the commands of one test file. It and they last until the file's tests end. */
export class Workspace {
  readonly #folder = realpathSync(mkdtempSync(join(tmpdir(), "scull-")));
  readonly #commands: Command[] = [];

  constructor(files: Record<string, string | Uint8Array> = {}) {
    for (const [name, content] of Object.entries(files)) this.write(name, content);
    afterAll(async () => {
      for (const command of this.#commands) command.kill();
      await Promise.all(this.#commands.map((command) => command.ended));
      rmSync(this.#folder, { recursive: true, force: true, maxRetries: 10 });
    });
  }

  path(...names: string[]): string {
    return join(this.#folder, ...names);
  }

  write(name: string, content: string | Uint8Array): void {
    mkdirSync(dirname(this.path(name)), { recursive: true });
    writeFileSync(this.path(name), content);
  }

  /** Starts `scull` with the words of `line`, on one CPU thread unless they say otherwise. */
  scull(line: string): Command {
    const [name, ...rest] = line.split(" ").filter(Boolean);
    const device = ["export", "import", "status"].includes(name) ? [] : cpuFlagsFor(rest);
    const command = new Command(this.#folder, [name, ...device, ...rest]);
    this.#commands.push(command);
    return command;
  }
}
