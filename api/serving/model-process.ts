// A process that holds one model. Unlike a thread, it gives back all its memory when it ends, may load native
// libraries however often models are swapped, and cannot take its caller with it when memory runs out.

import { type ChildProcess, fork } from "node:child_process";
import { existsSync } from "node:fs";
import { serialize } from "node:v8";
import { BusyError, UsageError } from "../errors.js";
import { type Loaded, type LoadRequest, REPLACE_ME, type Reply } from "./messages.js";
import type { Prediction } from "./types.js";

const FAULTS = { usage: UsageError, late: BusyError, other: Error };

/** The process ended before it had answered a request. */
export class ProcessEndedError extends Error {
  constructor(
    message: string,
    /** Whether that request was next to be answered, and so may be the cause. */
    readonly wasFirst: boolean,
  ) {
    super(message);
  }
}

interface Waiter {
  resolve(result: unknown): void;
  reject(error: Error): void;
}

export class ModelProcess {
  readonly ended: Promise<void>;
  /** In the order of their requests. */
  readonly #waiters = new Map<number, Waiter>();
  readonly #child: ChildProcess;
  /** Why it has ended. */
  #fate?: string;
  #lastId = 0;
  #lastAnswer: Promise<unknown> = Promise.resolve();

  /** `onReplace` is called if the process asks to be replaced. */
  constructor(onReplace: () => void) {
    const child = (this.#child = fork(childProgram(), {
      execArgv: [],
      serialization: "advanced",
      stdio: ["ignore", "inherit", "inherit", "ipc"],
    }));
    // Only the timer of a request keeps the caller's process alive.
    child.unref();
    child.channel?.unref();
    child.on("message", (message) => (message === REPLACE_ME ? onReplace() : this.#receive(message as Reply)));
    this.ended = new Promise<string>((resolve) => {
      child.on("error", ({ message }) => resolve(`the model's process failed: ${message}`));
      child.on("exit", (code, signal) => resolve(`the model's process ended with ${signal ?? `exit code ${code}`}`));
    }).then((fate) => {
      this.#fate ??= fate;
      for (const [i, waiter] of [...this.#waiters.values()].entries())
        waiter.reject(new ProcessEndedError(this.#fate, i === 0));
      this.#waiters.clear();
    });
  }

  get hasEnded(): boolean {
    return this.#fate !== undefined;
  }

  load(request: LoadRequest): Promise<Loaded> {
    return this.#ask(serialize(request), Infinity) as Promise<Loaded>;
  }

  /** The arguments are those of a `Request`. */
  predict(body: Uint8Array, deadline: number): Promise<Prediction[]> {
    return this.#ask(body, deadline) as Promise<Prediction[]>;
  }

  /** Ends it once it has answered. It must be given no more requests. */
  async retire(): Promise<void> {
    await Promise.allSettled([this.#lastAnswer]);
    await this.end();
  }

  /** Fails whatever still waits. The process writes no file, so it needs no warning. */
  end(): Promise<void> {
    this.#fate ??= "the model has been disposed of";
    this.#child.ref();
    this.#child.kill("SIGKILL");
    return this.ended;
  }

  #ask(body: Uint8Array, deadline: number): Promise<unknown> {
    return (this.#lastAnswer = new Promise((resolve, reject) => {
      if (this.#fate) throw new ProcessEndedError(this.#fate, false);
      const id = ++this.#lastId;
      // Sending fails only if the process has ended or never began, and its own event says why.
      if (this.#child.connected) this.#child.send({ id, deadline, body }, () => {});
      this.#waiters.set(id, { resolve, reject });
    }));
  }

  /** Under `node --watch`, Node sends messages of its own on the same channel. */
  #receive(reply: Reply): void {
    const waiter = this.#waiters.get(reply.id);
    if (!waiter) return;
    this.#waiters.delete(reply.id);
    if ("result" in reply) waiter.resolve(reply.result);
    else waiter.reject(new FAULTS[reply.kind](reply.fault));
  }
}

/** In a bundle, `import.meta.url` is the bundle's or is missing, and a `child.js` beside it would be another program. */
function childProgram(): URL {
  const here: string | undefined = import.meta.url;
  const program = here?.includes("/api/serving/model-process.js") && new URL("./child.js", here);
  if (program && existsSync(program)) return program;
  throw new UsageError(
    "loadModel: scull seems to have been bundled, but a model's process runs scull's own files. Leave the package " +
      "out of the bundle, as with esbuild's --external:scull, and install it beside the program",
  );
}
