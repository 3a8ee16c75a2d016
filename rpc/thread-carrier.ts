// A carrier whose sockets are on a worker thread. Messages cross in slots of shared memory, which leaves this thread one
// copy for each that it sends, and none for those that it gets. Its pings are sent and answered however busy this thread is.

import { Worker } from "node:worker_threads";
import { Deferred } from "../util/index.js";
import type { Address } from "./address.js";
import type { Accept, Carrier, CarrierOptions } from "./carrier.js";
import type { Exchange } from "./exchange.js";
import { copyInto } from "./floats.js";
import type { GateOptions } from "./gate.js";
import { Code, type Status, StatusError } from "./status.js";

/** `call` numbers an exchange: above zero if this thread began it, and below if the worker took it. */
export type Command =
  | { readonly kind: "close" }
  | { readonly kind: "reach"; readonly address: Address }
  | { readonly kind: "listen"; readonly options: GateOptions }
  | { readonly kind: "call"; readonly call: number; readonly address: Address; readonly path: string }
  | { readonly kind: "write" | "read"; readonly call: number; readonly bytes: Uint8Array }
  | { readonly kind: "end" | "cancel"; readonly call: number; readonly status?: Status };

export type News =
  | { readonly kind: "answer"; readonly ticket: number; readonly value?: unknown; readonly failure?: Status }
  | { readonly kind: "accepted"; readonly call: number; readonly path: string };

export interface ThreadOptions extends CarrierOptions {
  /** If this thread's event loop has no turn for this long, it is taken for stuck, and the worker breaks off its connections. */
  readonly busySeconds?: number;
}

/** `turns` is raised every `TURN_COUNT_MS` for as long as the event loop turns. */
export type ThreadSetup = ThreadOptions & { readonly turns: Int32Array };
export const TURN_COUNT_MS = 500;

/** A piece, and room for its other fields. */
const SLOT_BYTES = (1 << 20) + (1 << 12);

/** The most that a user may ask for. */
export const MAX_THREADS = 16;

/** One thread moves about 1 GB/s. Each of `processes` on this machine gets up to four, if it has the cores for two. */
export function threadsFor(processes: number, cores: number): number {
  const spare = Math.floor(cores / processes) - 1;
  return spare >= 2 ? Math.min(4, spare) : 0;
}

export class ThreadCarrier implements Carrier {
  readonly #worker: Worker;
  readonly #answers = new Map<number, Deferred<unknown>>();
  readonly #slots: Uint8Array[] = [];
  readonly #counter?: NodeJS.Timeout;
  #tickets = 0;
  #calls = 0;
  #accept?: Accept;
  #failure?: StatusError;

  constructor(options: ThreadOptions = {}) {
    const turns = new Int32Array(new SharedArrayBuffer(4));
    const workerData: ThreadSetup = { ...options, turns };
    this.#worker = new Worker(new URL("./thread.js", import.meta.url), { execArgv: [], workerData });
    if (options.busySeconds) this.#counter = setInterval(() => Atomics.add(turns, 0, 1), TURN_COUNT_MS).unref();
    this.#worker.on("error", (error) => this.#fail(`a thread of the wire failed: ${error.message}`));
    this.#worker.on("message", (news: News) => {
      if (news.kind === "accepted") return this.#accept!(news.path, new ThreadExchange(this, news.call));
      const { ticket, value, failure } = news;
      if (failure) this.#answers.get(ticket)?.reject(new StatusError(failure.code, failure.details));
      else this.#answers.get(ticket)?.resolve(value);
      this.#answers.delete(ticket);
    });
  }

  reach(address: Address): Promise<void> {
    return this.ask({ kind: "reach", address });
  }

  call(address: Address, path: string): Exchange {
    const call = ++this.#calls;
    void this.ask({ kind: "call", call, address, path });
    return new ThreadExchange(this, call);
  }

  listen(options: GateOptions, accept: Accept): Promise<number> {
    this.#accept = accept;
    return this.ask({ kind: "listen", options });
  }

  close(): void {
    clearInterval(this.#counter);
    void this.ask({ kind: "close" });
    this.#fail("the connection closed");
  }

  /** Nobody need wait for the answer. */
  ask<Answer>(command: Command): Promise<Answer> {
    const answer = new Deferred<unknown>();
    if (this.#failure) answer.reject(this.#failure);
    else {
      this.#answers.set(++this.#tickets, answer);
      this.#worker.postMessage({ ticket: this.#tickets, command }, []);
    }
    return answer.promise as Promise<Answer>;
  }

  takeSlot(bytes = SLOT_BYTES): Uint8Array {
    return (
      (bytes <= SLOT_BYTES && this.#slots.pop()) || new Uint8Array(new SharedArrayBuffer(Math.max(bytes, SLOT_BYTES)))
    );
  }

  returnSlot(slot?: Uint8Array): void {
    if (slot?.length === SLOT_BYTES) this.#slots.push(slot);
  }

  #fail(details: string): void {
    this.#failure ??= new StatusError(Code.UNAVAILABLE, details);
    for (const answer of this.#answers.values()) answer.reject(this.#failure);
  }
}

/** The worker is kept one message ahead in each direction. */
class ThreadExchange implements Exchange {
  #written: Promise<void> = Promise.resolve();
  #ahead?: { slot: Uint8Array; message: Promise<Uint8Array | undefined> };
  #lent?: Uint8Array;

  constructor(
    private readonly carrier: ThreadCarrier,
    private readonly call: number,
  ) {}

  write(parts: readonly Uint8Array[]): Promise<void> {
    const { carrier, call } = this;
    const before = this.#written;
    const slot = carrier.takeSlot(parts.reduce((length, part) => length + part.length, 0));
    const length = parts.reduce((at, part) => (copyInto(slot, part, at), at + part.length), 0);
    const free = (): void => carrier.returnSlot(slot);
    this.#written = carrier.ask({ kind: "write", call, bytes: slot.subarray(0, length) }).then(free, free);
    return before;
  }

  async read(): Promise<Uint8Array | undefined> {
    this.carrier.returnSlot(this.#lent);
    const { slot, message } = this.#ahead ?? this.#fetch();
    this.#lent = undefined;
    this.#ahead = undefined;
    const bytes = await message;
    if (bytes) {
      this.#lent = slot;
      this.#ahead = this.#fetch();
    } else this.carrier.returnSlot(slot);
    return bytes;
  }

  end(status?: Status): void {
    void this.carrier.ask({ kind: "end", call: this.call, status });
  }

  cancel(status?: Status): void {
    const { carrier, call } = this;
    const ahead = this.#ahead;
    void carrier.ask({ kind: "cancel", call, status });
    // Shared memory that is dropped stays until both threads have collected their garbage.
    const free = (): void => carrier.returnSlot(ahead?.slot);
    void ahead?.message.then(free, free);
    carrier.returnSlot(this.#lent);
    this.#lent = undefined;
    this.#ahead = undefined;
  }

  #fetch(): { slot: Uint8Array; message: Promise<Uint8Array | undefined> } {
    const slot = this.carrier.takeSlot();
    return { slot, message: this.carrier.ask({ kind: "read", call: this.call, bytes: slot }) };
  }
}
