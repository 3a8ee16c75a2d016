// The server's side of a process group: sums over all trainers, and messages from one trainer to another.

import { PreconditionError } from "../../rpc/index.js";
import { Deferred } from "../../util/index.js";
import { Barrier, type Wait } from "./barrier.js";
import type { StepStats } from "./step-stats.js";

interface Message {
  readonly values: Deferred<Uint8Array>;
  readonly received: Deferred<void>;
}

export class GroupRelay {
  /** Adds the trainers' lists in rank order. */
  readonly allReduce: Barrier<number[], number[]>;
  /** By source and destination. */
  readonly #messages = new Map<string, Message>();

  constructor(
    private readonly trainers: number,
    private readonly wait: Wait,
    stats: StepStats,
  ) {
    const sum = (lists: number[][]): number[] =>
      lists.reduce((totals, list) => totals.map((total, i) => total + list[i]));
    this.allReduce = new Barrier(trainers, wait, stats, sum, ({ length }, [first]) => {
      if (first && first.length !== length)
        throw new PreconditionError(`expected ${first.length} terms, found ${length}`);
    });
  }

  send(source: number, destination: number, values: Uint8Array): Promise<void> {
    const message = this.#message(source, destination);
    // The receiver's reply outlasts the sender's call, and so the memory of its request.
    message.values.resolve(Buffer.from(values));
    return this.wait(message.received.promise, () => `trainer ${destination}`);
  }

  async recv(source: number, destination: number): Promise<Uint8Array> {
    const message = this.#message(source, destination);
    const values = await this.wait(message.values.promise, () => `trainer ${source}`);
    this.#messages.delete(`${source} ${destination}`);
    message.received.resolve();
    return values;
  }

  #message(source: number, destination: number): Message {
    if (Math.max(source, destination) >= this.trainers) throw new PreconditionError("the job has no such trainer");
    if (source === destination) throw new PreconditionError("a trainer cannot send values to itself");
    const key = `${source} ${destination}`;
    if (!this.#messages.has(key)) this.#messages.set(key, { values: new Deferred(), received: new Deferred() });
    return this.#messages.get(key)!;
  }
}
