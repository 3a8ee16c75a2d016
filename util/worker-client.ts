// Calls to a worker thread: `WorkerClient` makes them, and `serveCalls` answers them in the worker.

import { parentPort, type TransferListItem, Worker } from "node:worker_threads";
import { Deferred } from "./async.js";

/** An error crosses as its message and its own fields. A message without an `id` is a notification. */
type Message = { readonly id?: number; readonly value?: unknown; readonly error?: { readonly message: string } };

/** The worker keeps the process alive only while it owes a reply. If it fails or exits, every call is rejected. */
export class WorkerClient<Request, Reply, Notification = never> {
  /** Gets what the worker sends with `notify`. */
  onNotification?: (notification: Notification) => void;
  readonly #worker: Worker;
  readonly #pending = new Map<number, Deferred<Reply>>();
  #calls = 0;
  #failure?: Error;

  /** `name` stands for the worker in errors. */
  constructor(
    module: URL,
    private readonly name: string,
    workerData?: unknown,
  ) {
    this.#worker = new Worker(module, { execArgv: [], workerData });
    this.#worker.on("message", ({ id, value, error }: Message) => {
      if (id === undefined) return this.onNotification?.(value as Notification);
      if (error) this.#pending.get(id)?.reject(Object.assign(new Error(), error));
      else this.#pending.get(id)?.resolve(value as Reply);
      this.#pending.delete(id);
      if (this.#pending.size === 0 && !this.#failure) this.#worker.unref();
    });
    this.#worker.on("error", ({ message }) => this.#fail(message));
    this.#worker.on("exit", (code) => this.#fail(`it ended with code ${code}`));
  }

  /** The caller need not wait for the reply. */
  call(request: Request, transfer: TransferListItem[] = []): Promise<Reply> {
    const reply = new Deferred<Reply>();
    if (this.#failure) reply.reject(this.#failure);
    else {
      this.#pending.set(++this.#calls, reply);
      this.#worker.ref();
      this.#worker.postMessage({ id: this.#calls, value: request }, transfer);
    }
    return reply.promise;
  }

  /** Once this resolves, the worker writes to no memory. */
  async close(): Promise<void> {
    this.#fail("it was closed");
    await this.#worker.terminate();
  }

  #fail(cause: string): void {
    this.#failure ??= new Error(`${this.name} failed: ${cause}`);
    for (const reply of this.#pending.values()) reply.reject(this.#failure);
  }
}

/** Starts `handle` for each call, in order. `transferOf` lists the buffers of a reply that are moved rather than copied. */
export function serveCalls<Request, Reply>(
  handle: (request: Request) => Reply | Promise<Reply>,
  transferOf: (reply: Reply) => TransferListItem[] = () => [],
): void {
  parentPort!.on("message", ({ id, value }: Message) => {
    new Promise<Reply>((resolve) => resolve(handle(value as Request))).then(
      (reply) => parentPort!.postMessage({ id, value: reply }, transferOf(reply)),
      (error: Error) => parentPort!.postMessage({ id, error: Object.assign({ message: error.message }, error) }),
    );
  });
}

export const notify = (value: unknown): void => parentPort!.postMessage({ value });
