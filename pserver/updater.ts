// ParameterUpdater: the one seam between a loop that makes gradients and the place where updates happen.

import type { Clock, Lookup, SearchState, Span, Standing, Trainable } from "../optimizers/index.js";
import type { Tables } from "./tables.js";

/** What should follow a step, from the weakest wish to the strongest. */
export const stepActions = ["CONTINUE", "CHECKPOINT", "STOP"] as const;
export type StepAction = (typeof stepActions)[number];

export const strongestOf = (wishes: readonly StepAction[]): StepAction =>
  stepActions.findLast((wish) => wishes.includes(wish))!;

/** Part of a vector: "weight", or one of the optimizer's slots. */
export interface StatePiece {
  readonly vector: string;
  readonly offset: number;
  readonly values: Float32Array;
}

/** What a trainer's updater trains. `lookups` are those of the slice that ran last, in the same order for each. */
export interface Step extends Trainable {
  readonly lookups: readonly Lookup[];
}

/** Calls come in the order of this list, with `update` once for each gradient of a batch. */
export abstract class ParameterUpdater<Gradient, Verdict, Outcome> {
  startPass(): Promise<void> {
    return Promise.resolve();
  }

  abstract startBatch(clock: Clock): Promise<void>;
  /** When this resolves, the gradient's memory may be used again. */
  abstract update(gradient: Gradient): Promise<void>;
  /** When this resolves, the weights are those of the next batch. */
  abstract finishBatch(verdict: Verdict): Promise<Outcome>;

  /** Whether the pass was accepted, as it always is by an optimizer that updates after every batch. */
  finishPass(): Promise<boolean> {
    return Promise.resolve(true);
  }

  /** Part of a vector, between batches. */
  abstract read(vector: string, span: Span): Promise<Float32Array>;
}

/** How trainers reach one another. */
export interface ProcessGroup {
  /** The sums of a list of numbers from every trainer. All must make the same calls, after the same steps. */
  sum(terms: readonly number[]): Promise<number[]>;
  /** At most a piece, for the taker's next `take`. */
  hand(taker: number, values: Float32Array): Promise<unknown>;
  take(giver: number, count: number): Promise<Float32Array>;
}

/** As long as the layout. */
export interface Vector {
  read(span: Span): Promise<Float32Array>;
  write(offset: number, values: Float32Array): void;
}

/** With the batch's number in its pass, and whether it ends that. */
export interface BatchClock extends Clock {
  readonly batch: number;
  readonly isLast: boolean;
}

/** Where a solver stands, between passes. A checkpoint keeps all but the `standing`. */
export interface SolverProgress {
  /** Of the last pass's weights, accepted or not. */
  readonly standing?: Standing;
  /** Whether more passes would gain nothing. All trainers agree on it. */
  readonly isConverged: boolean;
  readonly search?: SearchState;
}

/**
 * What a trainer's pass loop holds, whether the optimizer is here or on servers. `update` is told which slice's
 * gradient the training step has just left on the device. `finishBatch` takes this trainer's wish, and returns the
 * intent that all trainers then share.
 */
export interface TrainerUpdater extends ParameterUpdater<{ slice: number }, StepAction, StepAction> {
  readonly tables: Tables;
  /** By name, the state in which this trainer differs from the others, and that a checkpoint must therefore gather. */
  readonly own: ReadonlyMap<string, Vector>;
  /** Only an updater that updates once a pass has this. */
  readonly progress?: SolverProgress;
  /** Brings the weights to their first values. Trainer 0 gives `state`, after any rows of tables; what it leaves out is zero. */
  start(state?: AsyncIterable<StatePiece>): Promise<void>;
  startBatch(clock: BatchClock): Promise<void>;
  /** Before `update`, it may be offered the layout's buckets in order, while backward goes on. */
  offer?(slice: number, bucket: number): void;
  /** Between batches: puts the model's weights in place of this trainer's, if they are others, until `restore`. */
  apply(): Promise<void>;
  restore(): Promise<void>;
  /** Throws if an update has been refused. */
  check(): Promise<void>;
  /** Ends any threads of its own. */
  close?(): void;
}
