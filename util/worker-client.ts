// Calls to a worker thread: `WorkerClient` makes them, and `serveCalls` answers them in the worker.
// `PendingCalls` pairs requests with replies, for a child process too.

import { parentPort, type TransferListItem, Worker } from "node:worker_threads";
import { Deferred } from "./async.js";

/** An error crosses as its message and its own fields. A message without an `id` is a notification. */
export type CallMessage = { readonly id?: number; readonly value?: unknown; readonly error?: Error };

/** The calls to a thread or a process that await their replies. */
export class PendingCalls<Reply> {
  readonly #replies = new Map<number, Deferred<Reply>>();
  #lastId = 0;
  /** Set by `fail`. */
  #makeError?: (isOldest: boolean) => Error;

  /** `reviveError` makes an error from the fields that have crossed. */
  constructor(private readonly reviveError = (fields: Error): Error => Object.assign(new Error(), fields)) {}

  get size(): number {
    return this.#replies.size;
  }

  get hasFailed(): boolean {
    return this.#makeError !== undefined;
  }

  /** Has `send` post a request with a new id. The caller need not wait for the reply. */
  add(send: (id: number) => void): Promise<Reply> {
    const reply = new Deferred<Reply>();
    if (this.#makeError) reply.reject(this.#makeError(false));
    else {
      send(++this.#lastId);
      this.#replies.set(this.#lastId, reply);
    }
    return reply.promise;
  }

  /** Ignores a message that answers no pending call. */
  settle({ id = 0, value, error }: CallMessage): void {
    if (error) this.#replies.get(id)?.reject(this.reviveError(error));
    else this.#replies.get(id)?.resolve(value as Reply);
    this.#replies.delete(id);
  }

  /** Rejects every call, later ones too. Only the first failure counts. `isOldest` marks the call that was under way. */
  fail(makeError: (isOldest: boolean) => Error): void {
    this.#makeError ??= makeError;
    [...this.#replies.values()].forEach((reply, index) => reply.reject(makeError(index === 0)));
    this.#replies.clear();
  }
}

/** The worker keeps the process alive only while it owes a reply. If it fails or exits, every call is rejected. */
export class WorkerClient<Request, Reply, Notification = never> {
  /** Gets what the worker sends with `notify`. */
  onNotification?: (notification: Notification) => void;
  readonly #worker: Worker;
  readonly #pending = new PendingCalls<Reply>();

  /** `name` stands for the worker in errors. */
  constructor(
    module: URL,
    private readonly name: string,
    workerData?: unknown,
  ) {
    this.#worker = new Worker(module, { execArgv: [], workerData });
    this.#worker.on("message", (message: CallMessage) => {
      if (message.id === undefined) return this.onNotification?.(message.value as Notification);
      this.#pending.settle(message);
      if (this.#pending.size === 0 && !this.#pending.hasFailed) this.#worker.unref();
    });
    this.#worker.on("error", ({ message }) => this.#fail(message));
    this.#worker.on("exit", (code) => this.#fail(`it ended with code ${code}`));
  }

  /** The caller need not wait for the reply. */
  call(request: Request, transfer: TransferListItem[] = []): Promise<Reply> {
    return this.#pending.add((id) => {
      this.#worker.postMessage({ id, value: request }, transfer);
      this.#worker.ref();
    });
  }

  /** Once this resolves, the worker writes to no memory. */
  async close(): Promise<void> {
    this.#fail("it was closed");
    await this.#worker.terminate();
  }

  #fail(cause: string): void {
    this.#pending.fail(() => new Error(`${this.name} failed: ${cause}`));
  }
}

/** Starts `handle` for each call, in order. `transferOf` lists the buffers of a reply that are moved rather than copied. */
export function serveCalls<Request, Reply>(
  handle: (request: Request) => Reply | Promise<Reply>,
  transferOf: (reply: Reply) => TransferListItem[] = () => [],
): void {
  parentPort!.on("message", ({ id, value }: CallMessage) => {
    new Promise<Reply>((resolve) => resolve(handle(value as Request))).then(
      (reply) => parentPort!.postMessage({ id, value: reply }, transferOf(reply)),
      (error: Error) => parentPort!.postMessage({ id, error: Object.assign({ message: error.message }, error) }),
    );
  });
}

export const notify = (value: unknown): void => parentPort!.postMessage({ value });
