// A reusable barrier of all trainers, which also reduces a value from each.

import { range } from "../../compute/index.js";
import { PreconditionError } from "../../rpc/index.js";
import { Deferred, formatRanks } from "../../util/index.js";
import type { StepStats } from "./step-stats.js";

/** Waits for `work`, unless the job fails or its timeout passes, whose error then names who is `missing`. */
export type Wait = <T>(work: Promise<T>, missing: () => string) => Promise<T>;

/** Status reports the trainers that a barrier has waited this long for. */
const OVERDUE_MS = 1000;

interface Round<Value, Result> {
  readonly sequence: number;
  readonly values: Map<number, Value>;
  /** By rank, in order of arrival. */
  readonly arrivalsMs: Map<number, number>;
  readonly full: Deferred<void>;
  readonly result: Promise<Result>;
}

/** Takes a value from each trainer and gives all of them one result. Arriving twice counts once. */
export class Barrier<Value, Result> {
  #round?: Round<Value, Result>;

  /** `reduce` gets the values in rank order. `validate` may refuse a value, given those that came before it. */
  constructor(
    private readonly trainers: number,
    private readonly wait: Wait,
    private readonly stats: StepStats,
    private readonly reduce: (values: Value[]) => Result | Promise<Result>,
    private readonly validate: (value: Value, earlier: Value[]) => void,
  ) {}

  /** The trainers that are keeping the others waiting. */
  get overdue(): number[] {
    const [firstMs = Infinity] = this.#round?.arrivalsMs.values() ?? [];
    if (performance.now() - firstMs < OVERDUE_MS) return [];
    return range(this.trainers).filter((rank) => !this.#round!.values.has(rank));
  }

  /** `sequence` counts the rounds before this one, and `step` is for messages. */
  arrive(sequence: number, step: number, trainer: number, value: Value): Promise<Result> {
    const last = this.#round;
    if (last && sequence < last.sequence) throw new PreconditionError("the call is for a barrier that is over");
    if (sequence > (last ? last.sequence + Number(last.values.size === this.trainers) : 0))
      throw new PreconditionError("the call is for a barrier that is yet to come");
    const round = last?.sequence === sequence ? last : undefined;
    if (round?.values.has(trainer)) return round.result;
    this.validate(value, [...(round?.values.values() ?? [])]);
    return this.#enter(round ?? this.#open(sequence, step), trainer, value);
  }

  #enter(round: Round<Value, Result>, trainer: number, value: Value): Promise<Result> {
    round.values.set(trainer, value);
    const nowMs = performance.now();
    round.arrivalsMs.set(trainer, nowMs);
    if (round.values.size < this.trainers) return round.result;
    for (const [rank, atMs] of round.arrivalsMs) this.stats.waitsMs[rank] += nowMs - atMs;
    round.full.resolve();
    return round.result;
  }

  #open(sequence: number, step: number): Round<Value, Result> {
    const ranks = range(this.trainers);
    const values = new Map<number, Value>();
    const full = new Deferred<void>();
    const missing = (): string => `${formatRanks(ranks.filter((rank) => !values.has(rank)))} at step ${step + 1}`;
    const result = this.wait(full.promise, missing).then(() => this.reduce(ranks.map((rank) => values.get(rank)!)));
    return (this.#round = { sequence, values, arrivalsMs: new Map(), full, result });
  }
}
