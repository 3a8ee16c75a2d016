// Asks another thread for work, and takes the answers in order.

import { Worker } from "node:worker_threads";

/** A worker that answers each request with one message, in order. It keeps the process alive only while it owes one. */
export class Thread<Request, Answer> {
  readonly #worker: Worker;
  readonly #waiting: { resolve(answer: Answer): void; reject(error: Error): void }[] = [];
  #failure?: Error;

  constructor(module: URL) {
    this.#worker = new Worker(module, { execArgv: [] });
    this.#worker.on("message", (answer: Answer) => {
      this.#waiting.shift()?.resolve(answer);
      if (this.#waiting.length === 0 && !this.#failure) this.#worker.unref();
    });
    this.#worker.on("error", ({ message }) => this.#fail(message));
    this.#worker.on("exit", (code) => this.#fail(`it ended with code ${code}`));
  }

  ask(request: Request): Promise<Answer> {
    if (this.#failure) return Promise.reject(this.#failure);
    this.#worker.ref();
    this.#worker.postMessage(request);
    return new Promise((resolve, reject) => this.#waiting.push({ resolve, reject }));
  }

  /** Once this resolves, the thread writes to no memory. */
  async end(): Promise<void> {
    this.#fail("it was ended");
    await this.#worker.terminate();
  }

  #fail(cause: string): void {
    this.#failure ??= new Error(`a thread that reads data failed: ${cause}`);
    for (const waiter of this.#waiting.splice(0)) waiter.reject(this.#failure);
  }
}
