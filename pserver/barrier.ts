// A meeting of all trainers, held again and again.

import { range } from "../compute/index.js";
import { Deferred, Refusal } from "../rpc/index.js";
import { nameTrainers } from "./membership.js";

/** As `work`, unless the job fails or its timeout passes, whose error then names who is `missing`. */
export type Wait = <T>(work: Promise<T>, missing: () => string) => Promise<T>;

interface Round<Value, Result> {
  readonly turn: number;
  readonly values: Map<number, Value>;
  readonly full: Deferred<void>;
  readonly result: Promise<Result>;
}

/** Takes a value from each trainer and gives all of them one result. Arriving twice counts once. */
export class Barrier<Value, Result> {
  #round?: Round<Value, Result>;

  /** `conclude` gets the values in rank order. */
  constructor(
    private readonly trainers: number,
    private readonly wait: Wait,
    private readonly conclude: (values: Value[]) => Result | Promise<Result>,
  ) {}

  /** `turn` tells this meeting from those before it, and `step` is for messages. */
  arrive(turn: number, step: number, trainer: number, value: Value): Promise<Result> {
    if (turn < (this.#round?.turn ?? 0)) throw new Refusal("the call is for a meeting that is over");
    const round = this.#round?.turn === turn ? this.#round : this.#open(turn, step);
    if (!round.values.has(trainer)) round.values.set(trainer, value);
    if (round.values.size === this.trainers) round.full.resolve();
    return round.result;
  }

  #open(turn: number, step: number): Round<Value, Result> {
    const ranks = range(this.trainers);
    const values = new Map<number, Value>();
    const full = new Deferred<void>();
    const missing = (): string => `${nameTrainers(ranks.filter((rank) => !values.has(rank)))} at step ${step + 1}`;
    const result = this.wait(full.promise, missing).then(() => this.conclude(ranks.map((rank) => values.get(rank)!)));
    return (this.#round = { turn, values, full, result });
  }
}
