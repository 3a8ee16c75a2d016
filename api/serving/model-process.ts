// A process that holds one model. Unlike a thread, it gives back all its memory when it ends, may load native
// libraries however often models are swapped, and cannot take its caller with it when memory runs out.

import { fork } from "node:child_process";
import { existsSync } from "node:fs";
import { type CallMessage, PendingCalls } from "../../util/index.js";
import { BusyError, UsageError } from "../errors.js";
import { type CancelMessage, type Notice, type PieceMessage, REPLACE_ME, type Request } from "./messages.js";
import type { StreamListener } from "./text-stream.js";

const ERROR_TYPES: Record<string, new (message: string) => Error> = { UsageError, BusyError, Error };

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

export class ModelProcess {
  readonly ended: Promise<void>;
  readonly #pending = new PendingCalls(({ name, message }) => new ERROR_TYPES[name](message));
  readonly #child = fork(childProgram(), {
    execArgv: [],
    serialization: "advanced",
    stdio: ["ignore", "inherit", "inherit", "ipc"],
  });
  /** By the id of their request. */
  readonly #listeners = new Map<number, StreamListener>();
  #lastReply?: Promise<unknown>;

  constructor(onNotice: (notice: Notice) => void) {
    const child = this.#child;
    // Only the timer of a request keeps the caller's process alive.
    child.unref();
    child.channel?.unref();
    // Under `node --watch`, Node sends messages of its own on this channel, which `settle` ignores.
    child.on("message", (message: Notice | PieceMessage | CallMessage) => {
      if (message === REPLACE_ME || "event" in message) onNotice(message);
      else if ("pieceOf" in message) this.#listeners.get(message.pieceOf)?.onPiece(message);
      else this.#pending.settle(message);
    });
    this.ended = new Promise<string>((resolve) => {
      child.on("error", ({ message }) => resolve(`the model's process failed: ${message}`));
      child.on("exit", (code, signal) => resolve(`the model's process ended with ${signal ?? `exit code ${code}`}`));
    }).then((cause) => this.#fail(cause));
  }

  get hasEnded(): boolean {
    return this.#pending.hasFailed;
  }

  /** `body` and `deadline` are those of a `Request`. */
  async call<Reply>(body: Uint8Array, deadline = Infinity, listener?: StreamListener): Promise<Reply> {
    listener?.signal.throwIfAborted();
    let id = 0;
    const reply = (this.#lastReply = this.#pending.add((next) => this.#send({ id: (id = next), deadline, body })));
    if (!listener) return reply as Promise<Reply>;
    const cancel = (): void => this.#send({ cancel: id });
    this.#listeners.set(id, listener);
    listener.signal.addEventListener("abort", cancel);
    return (reply as Promise<Reply>).finally(() => {
      this.#listeners.delete(id);
      listener.signal.removeEventListener("abort", cancel);
    });
  }

  /** Ends the process once it has answered. It must be given no more requests. */
  async drain(): Promise<void> {
    await Promise.allSettled([this.#lastReply]);
    await this.kill();
  }

  /** Fails the pending calls. The process writes no file, so it needs no warning. */
  kill(): Promise<void> {
    this.#fail("the model has been disposed of");
    this.#child.ref();
    this.#child.kill("SIGKILL");
    return this.ended;
  }

  /** Sending fails only if the process has ended or never began, and then its own event gives the cause. */
  #send(message: Request | CancelMessage): void {
    if (this.#child.connected) this.#child.send(message, () => {});
  }

  #fail(cause: string): void {
    this.#pending.fail((isOldest) => new ProcessEndedError(cause, isOldest));
  }
}

/** The file to fork. It is missing if scull has been bundled, since `import.meta.url` is then the bundle's. */
function childProgram(): URL {
  const program = new URL("./child.js", import.meta.url);
  if (existsSync(program)) return program;
  throw new UsageError(
    "loadModel: scull seems to have been bundled, but a model's process runs scull's own files. Leave the package " +
      "out of the bundle, as with esbuild's --external:scull, and install it beside the program",
  );
}
