// A meeting of all trainers, held again and again.

import { range } from "../../compute/index.js";
import { PreconditionError } from "../../rpc/index.js";
import { Deferred } from "../../util/index.js";
import { nameTrainers } from "./membership.js";
import type { Pace } from "./pace.js";

/** As `work`, unless the job fails or its timeout passes, whose error then names who is `missing`. */
export type Wait = <T>(work: Promise<T>, missing: () => string) => Promise<T>;

/** A meeting that has lasted this long is worth telling of. */
const OVERDUE_MS = 1000;

interface Round<Value, Result> {
  readonly turn: number;
  readonly values: Map<number, Value>;
  /** By rank, in order of arrival. */
  readonly arrivalsMs: Map<number, number>;
  readonly full: Deferred<void>;
  readonly result: Promise<Result>;
}

/** Takes a value from each trainer and gives all of them one result. Arriving twice counts once. */
export class Barrier<Value, Result> {
  #round?: Round<Value, Result>;

  /** `conclude` gets the values in rank order. `admit` may refuse a value, given those that came before it. */
  constructor(
    private readonly trainers: number,
    private readonly wait: Wait,
    private readonly pace: Pace,
    private readonly conclude: (values: Value[]) => Result | Promise<Result>,
    private readonly admit: (value: Value, earlier: ReadonlyMap<number, Value>) => void,
  ) {}

  /** The trainers that are keeping the others waiting. */
  get overdue(): number[] {
    const [firstMs = Infinity] = this.#round?.arrivalsMs.values() ?? [];
    if (performance.now() - firstMs < OVERDUE_MS) return [];
    return range(this.trainers).filter((rank) => !this.#round!.values.has(rank));
  }

  /** `turn` counts the meetings before this one, and `step` is for messages. */
  arrive(turn: number, step: number, trainer: number, value: Value): Promise<Result> {
    const last = this.#round;
    if (last && turn < last.turn) throw new PreconditionError("the call is for a meeting that is over");
    if (turn > (last ? last.turn + Number(last.values.size === this.trainers) : 0))
      throw new PreconditionError("the call is for a meeting that is yet to come");
    const round = last?.turn === turn ? last : undefined;
    if (round?.values.has(trainer)) return round.result;
    this.admit(value, round?.values ?? new Map());
    return this.#seat(round ?? this.#open(turn, step), trainer, value);
  }

  #seat(round: Round<Value, Result>, trainer: number, value: Value): Promise<Result> {
    round.values.set(trainer, value);
    const nowMs = performance.now();
    round.arrivalsMs.set(trainer, nowMs);
    if (round.values.size < this.trainers) return round.result;
    for (const [rank, atMs] of round.arrivalsMs) this.pace.waitsMs[rank] += nowMs - atMs;
    round.full.resolve();
    return round.result;
  }

  #open(turn: number, step: number): Round<Value, Result> {
    const ranks = range(this.trainers);
    const values = new Map<number, Value>();
    const full = new Deferred<void>();
    const missing = (): string => `${nameTrainers(ranks.filter((rank) => !values.has(rank)))} at step ${step + 1}`;
    const result = this.wait(full.promise, missing).then(() => this.conclude(ranks.map((rank) => values.get(rank)!)));
    return (this.#round = { turn, values, arrivalsMs: new Map(), full, result });
  }
}
