// ParameterUpdater: the one seam between a loop that makes gradients and the place where updates happen.

import type {
  Clock,
  OptimizerOptions,
  PassObjective,
  SearchState,
  TableLookup,
  TableSettings,
  Trainable,
} from "../optimizers/index.js";
import type { SentRecoveryState } from "../proto/index.js";
import type { Span } from "../util/index.js";
import type { StepAction } from "./process-group.js";
import type { Tables } from "./tables.js";
import type { WireType } from "./wire.js";

/** Part of a vector: "weight", or one of the optimizer's slots. */
export interface StatePiece {
  readonly vector: string;
  readonly offset: number;
  readonly values: Float32Array;
}

/** What a trainer's updater trains. `lookups` are those of the slice that ran last, in the same order for each. */
export interface TrainableStep extends Trainable {
  readonly lookups: readonly TableLookup[];
}

/**
 * What a trainer's updaters and a server's have in common. A batch is `startBatch`, then the subclass's `update` for
 * each gradient, then its `finishBatch`.
 */
export abstract class ParameterUpdater {
  startPass(): Promise<void> {
    return Promise.resolve();
  }

  abstract startBatch(clock: Clock): Promise<void>;

  /** Returns whether the pass was accepted, as it always is by an optimizer that updates after every batch. */
  finishPass(): Promise<boolean> {
    return Promise.resolve(true);
  }

  /** Reads part of a vector, between batches. */
  abstract read(vector: string, span: Span): Promise<Float32Array>;
}

/** A vector with one value for each of the layout's. */
export interface Vector {
  read(span: Span): Promise<Float32Array>;
  write(offset: number, values: Float32Array): void;
}

/** A clock with the batch's number in its pass, and the number of batches there. */
export interface BatchClock extends Clock {
  readonly batch: number;
  readonly batches: number;
}

export const isLastBatch = ({ batch, batches }: BatchClock): boolean => batch + 1 === batches;

/** The data position, the pass's cost and the running statistics, which server 0 keeps so that a lost trainer costs only a step. */
export type RecoveryState = SentRecoveryState;

/** Where a solver stands, between passes. A checkpoint keeps all but the `losses`. */
export interface SolverState {
  /** The cost and objective of the last pass's weights, accepted or not. */
  readonly losses?: PassObjective;
  /** Whether more passes would gain nothing. All trainers agree on it. */
  readonly isConverged: boolean;
  readonly search?: SearchState;
}

export interface UpdaterSettings extends TableSettings {
  readonly wire: WireType;
  readonly pullEarly?: boolean;
  /** The slices of all trainers in a step. */
  readonly slices: number;
  /** The job's `cluster.period`, `cluster.fragments` and `cluster.elasticity`. */
  readonly period: number;
  readonly fragments?: number;
  readonly elasticity: number;
  /** The job's `cluster.outer`, with the steps that this has taken. */
  readonly outer?: { readonly options: OptimizerOptions; readonly steps: number };
}

/** What a trainer's pass loop holds, whether the optimizer is in its process or on servers. */
export abstract class TrainerUpdater extends ParameterUpdater {
  abstract readonly tables: Tables;
  /** The state in which this trainer differs from the others, by name. A checkpoint must gather it from all. */
  readonly rankState = new Map<string, Vector>();
  /** Whether the servers hold the dense weights and all the optimizer's state, and so can save them. */
  readonly isDenseOnServers: boolean = false;
  /** Only an updater that updates once a pass has this. */
  solverState?: SolverState;
  /** What a checkpoint keeps of an outer optimizer: more vectors to `read` and to `start` with, and its steps so far. */
  outer?: { readonly slots: readonly string[]; steps: number };
  protected clock!: BatchClock;

  /** Brings the weights to their first values. Trainer 0 gives `state`, after any rows of tables; what it leaves out is zero. */
  abstract start(state?: AsyncIterable<StatePiece>): Promise<void>;

  async startBatch(clock: BatchClock): Promise<void> {
    this.clock = clock;
  }

  /** Gets the layout's buckets in order as backward finishes them, so that they can be sent before `update`. */
  onBucketReady(_slice: number, _bucket: number): void {}

  /** Takes the slice's gradient that the step has left on the device. Once this resolves, its memory may be used again. */
  abstract update(slice: number): Promise<void>;

  /** Gets the step's recovery state after this trainer's last slice has run, if servers are to keep it. */
  onRecoveryState?(state: Promise<RecoveryState>): void;

  /** Resolves, with the action that all trainers have agreed on, when the weights are those of the next batch. */
  abstract finishBatch(requested: StepAction): Promise<StepAction>;

  /** Between batches, puts the model's weights, such as an average, in place of this trainer's until `restore`. */
  async apply(): Promise<void> {}

  async restore(): Promise<void> {}

  /** Throws if the optimizer has met a gradient that is not finite. */
  async check(): Promise<void> {}

  /** Ends any threads of the updater's own. */
  close(): void {}
}
