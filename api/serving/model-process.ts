// A process that holds one model. Unlike a thread, it gives back all its memory when it ends, may load native
// libraries however often models are swapped, and cannot take its caller with it when memory runs out.

import { fork } from "node:child_process";
import { BusyError, UsageError } from "../errors.js";
import { type Loaded, type LoadRequest, now, type PredictRequest, type Reply } from "./messages.js";
import type { Prediction } from "./types.js";

const LOAD_TIMEOUT_MS = 30 * 60_000;

interface Waiter {
  readonly bytes: number;
  settle(reply: Reply): void;
}

export class ModelProcess {
  /** Those of the requests that have had no reply, even if their callers have given up. */
  waitingBytes = 0;
  readonly #waiters = new Map<number, Waiter>();
  readonly #child = fork(new URL("./child.js", import.meta.url), {
    execArgv: [],
    serialization: "advanced",
    stdio: ["ignore", "inherit", "inherit", "ipc"],
  });
  readonly #ended: Promise<void>;
  /** Why it has ended. */
  #fate?: string;
  #lastId = 0;

  constructor() {
    const child = this.#child;
    // Only the timer of a request keeps the caller's process alive.
    child.unref();
    child.channel?.unref();
    child.on("message", (reply: Reply) => this.#receive(reply));
    this.#ended = new Promise<string>((resolve) => {
      child.on("error", ({ message }) => resolve(`the model's process failed: ${message}`));
      child.on("exit", (code, signal) => resolve(`the model's process ended with ${signal ?? `exit code ${code}`}`));
    }).then((fate) => {
      this.#fate ??= fate;
      for (const id of this.#waiters.keys()) this.#receive({ id, fault: this.#fate, kind: "other" });
    });
  }

  get waitingRequests(): number {
    return this.#waiters.size;
  }

  load(request: LoadRequest): Promise<Loaded> {
    return this.#ask(request, 0, LOAD_TIMEOUT_MS) as Promise<Loaded>;
  }

  /** The request is copied before this returns. */
  predict(request: PredictRequest, bytes: number, timeoutMs: number): Promise<Prediction[]> {
    return this.#ask(request, bytes, timeoutMs) as Promise<Prediction[]>;
  }

  /** Fails whatever still waits. The process writes no file, so it needs no warning. */
  end(): Promise<void> {
    this.#fate ??= "the model has been disposed of";
    this.#child.ref();
    this.#child.kill("SIGKILL");
    return this.#ended;
  }

  #ask(request: LoadRequest | PredictRequest, bytes: number, timeoutMs: number): Promise<unknown> {
    return new Promise((resolve, reject) => {
      if (this.#fate) throw new Error(this.#fate);
      const id = ++this.#lastId;
      // Sending fails only if the process has ended or never began, and its own event says why.
      if (this.#child.connected) this.#child.send({ ...request, id, deadline: now() + timeoutMs }, () => {});
      const giveUp = (): void => reject(new BusyError(`the model gave no answer within ${timeoutMs} ms`));
      const timer = setTimeout(giveUp, timeoutMs);
      const settle = (reply: Reply): void => {
        clearTimeout(timer);
        if ("result" in reply) resolve(reply.result);
        else if (reply.kind === "late") giveUp();
        else reject(reply.kind === "usage" ? new UsageError(reply.fault) : new Error(reply.fault));
      };
      this.#waiters.set(id, { bytes, settle });
      this.waitingBytes += bytes;
    });
  }

  /** Under `node --watch`, Node sends messages of its own on the same channel. */
  #receive(reply: Reply): void {
    const waiter = this.#waiters.get(reply.id);
    if (!waiter) return;
    this.#waiters.delete(reply.id);
    this.waitingBytes -= waiter.bytes;
    waiter.settle(reply);
  }
}
