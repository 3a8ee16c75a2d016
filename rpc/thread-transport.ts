// A transport whose sockets are on a worker thread, which keeps up heartbeats however busy this thread is. Large messages cross
// in shared memory, which leaves this thread at most one copy for each that it sends, and none for those that it gets.

import {
  copyInto,
  FailureSignal,
  inBackground,
  isShared,
  sharedArray,
  type VectorTask,
  WorkerClient,
} from "../util/index.js";
import type { Address } from "./address.js";
import type { ListenerOptions } from "./listener.js";
import { allocateMessage, releaseMessage } from "./message-pool.js";
import { type Offload, onThisThread, type RawCall } from "./raw-call.js";
import { CANCELLED, Code, type Status, StatusError } from "./status.js";
import type { Accept, Transport } from "./transport.js";

/** A call's `id` is positive if this thread began it, and negative if the worker accepted it. */
export type Command =
  | { readonly kind: "keepAlive" }
  | { readonly kind: "close" }
  | { readonly kind: "waitForReady"; readonly address: Address }
  | { readonly kind: "listen"; readonly options: ListenerOptions }
  | { readonly kind: "offload"; readonly task: VectorTask }
  | { readonly kind: "call"; readonly id: number; readonly address: Address; readonly path: string }
  | { readonly kind: "write"; readonly id: number; readonly parts: readonly Uint8Array[] }
  | { readonly kind: "read" | "cancel"; readonly id: number }
  | { readonly kind: "end"; readonly id: number; readonly status?: Status };

export type Accepted = { readonly id: number; readonly path: string };

export interface WorkerSetup {
  readonly leaseSeconds?: number;
  /** If this thread's event loop is blocked for this long, the worker breaks off its connections. */
  readonly busySeconds?: number;
  /** A counter that this thread raises every `HEARTBEAT_MS`. */
  readonly heartbeats: Int32Array;
}

export const HEARTBEAT_MS = 500;
export const MAX_THREADS = 16;
/** A task on fewer bytes takes less time than waking a thread. */
const MIN_OFFLOADED_BYTES = 1 << 19;

/** Each of `processes` on this machine gets up to four threads, if it has the cores for two. */
export function wireThreadsFor(processes: number, cores: number): number {
  const spare = Math.floor(cores / processes) - 1;
  return spare >= 2 ? Math.min(4, spare) : 0;
}

export class ThreadTransport implements Transport {
  readonly worker: WorkerClient<Command, unknown, Accepted>;
  readonly #closed = new FailureSignal();
  readonly #heartbeat?: NodeJS.Timeout;
  #lastId = 0;
  /** Whether the write of a tensor in shared memory resolves before it is sent. It must then stay until a `flush` or the end of its call. */
  readonly writesAhead: boolean;

  constructor({ writesAhead = false, ...options }: Omit<WorkerSetup, "heartbeats"> & { writesAhead?: boolean } = {}) {
    this.writesAhead = writesAhead;
    const heartbeats = sharedArray(Int32Array, 1);
    const module = new URL("./transport-worker.js", import.meta.url);
    this.worker = new WorkerClient(module, "a network thread", { ...options, heartbeats });
    // This is never answered, so the worker keeps the process alive until it exits, as a socket on this thread would.
    void this.worker.call({ kind: "keepAlive" });
    if (options.busySeconds) this.#heartbeat = setInterval(() => Atomics.add(heartbeats, 0, 1), HEARTBEAT_MS).unref();
  }

  waitForReady(address: Address): Promise<void> {
    return this.request({ kind: "waitForReady", address });
  }

  call(address: Address, path: string): RawCall {
    const id = ++this.#lastId;
    void this.worker.call({ kind: "call", id, address, path });
    return new ThreadCall(this, id);
  }

  /** Unlike a call, this rejects with the system's own error, which names the port. */
  listen(options: ListenerOptions, accept: Accept): Promise<number> {
    this.worker.onNotification = ({ path, id }) => accept(path, new ThreadCall(this, id));
    return this.#closed.guard(this.worker.call({ kind: "listen", options }) as Promise<number>);
  }

  /** Fails the calls at once, but lets the worker flush what has been written. */
  close(): void {
    clearInterval(this.#heartbeat);
    void this.worker.call({ kind: "close" });
    this.#closed.set(new Error("the connection closed"));
  }

  /** Rejects with the call's own status, or with UNAVAILABLE if the worker is closed or gone. */
  request<Reply>(command: Command): Promise<Reply> {
    return this.#closed.guard(this.worker.call(command) as Promise<Reply>).catch((error: Partial<StatusError>) => {
      throw new StatusError(error.details === undefined ? Code.UNAVAILABLE : error.code!, error.message!);
    });
  }
}

/** The worker is kept one message ahead in each direction. */
class ThreadCall implements RawCall {
  #written: Promise<void> = Promise.resolve();
  /** The last write that was in place. */
  #sent?: Promise<void>;
  #prefetched?: Promise<Uint8Array | undefined>;
  /** Set once the worker may reuse the memory of the call's messages. */
  #isOver = false;

  constructor(
    private readonly transport: ThreadTransport,
    private readonly id: number,
  ) {}

  write(parts: readonly Uint8Array[]): Promise<void> {
    const { transport, id } = this;
    const previous = this.#written;
    if (isShared(parts.at(-1)!)) {
      // Any other part is cloned, with all of its buffer.
      const own = parts.map((part) => (isShared(part) ? part : new Uint8Array(part)));
      this.#sent = transport.request({ kind: "write", id, parts: own }).then(
        () => {},
        () => {},
      );
      return transport.writesAhead ? previous : this.#sent;
    }
    const message = allocateMessage(parts.reduce((sum, part) => sum + part.length, 0));
    parts.reduce((at, part) => copyInto(message, part, at), 0);
    const release = (): void => releaseMessage(message);
    this.#written = transport.request({ kind: "write", id, parts: [message] }).then(release, () => {});
    return previous;
  }

  readonly offload: Offload = (task) => {
    const { from, into } = task;
    const repays = Math.max(from.length, into.length) >= MIN_OFFLOADED_BYTES && isShared(from) && isShared(into);
    return repays ? this.transport.request({ kind: "offload", task }) : onThisThread(task);
  };

  async flush(): Promise<void> {
    await this.#sent;
  }

  async read(): Promise<Uint8Array | undefined> {
    const message = await (this.#prefetched ?? this.#fetch());
    if (this.#isOver) throw new StatusError(CANCELLED.code, CANCELLED.details);
    if (message) this.#prefetched = inBackground(this.#fetch());
    return message;
  }

  end(status?: Status): void {
    void this.transport.worker.call({ kind: "end", id: this.id, status });
    // A call is over once its server has ended it.
    if (this.id < 0) this.#isOver = true;
  }

  cancel(): void {
    void this.transport.worker.call({ kind: "cancel", id: this.id });
    this.#isOver = true;
  }

  #fetch(): Promise<Uint8Array | undefined> {
    return this.transport.request({ kind: "read", id: this.id });
  }
}
