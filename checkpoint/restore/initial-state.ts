// The state that a run starts from: nothing, a file of weights, an earlier run, or its own checkpoint.

import { type Clock } from "../../optimizers/index.js";
import type { EarlierTables, PendingDecay } from "../pending-decay.js";
import { type Position, type RunMetadata } from "../saved.js";
import type { StateDict } from "../weights/state-dict.js";
import { type WarmStart } from "./warm-start.js";

/** A resumed run has all of its checkpoint's metadata. */
export interface InitialState extends Readonly<Partial<RunMetadata<"checkpoint">>> {
  /** The open file that initial values come from, and its path. */
  readonly tensors?: StateDict;
  readonly file?: string;
  /** Whether the job may use that file's optimizer state. */
  readonly hasOptimizerState?: boolean;
  /** The tensors that were frozen, and so have no optimizer state. */
  readonly frozen?: readonly string[];
  /** The file's sparse tables, if it is another run's checkpoint. */
  readonly earlierTables?: EarlierTables;
  readonly pendingDecay?: PendingDecay;
  /** Present if scull saved the file, whose weights then bring their inputs' encodings. */
  readonly warmStart?: WarmStart;
  readonly position: Position;
  readonly earlierSteps: number;
  readonly scheduleStart: Clock;
  readonly passCost: number;
  readonly notes: readonly string[];
}

export const FRESH_STATE: InitialState = {
  position: { step: 0, pass: 0, batch: 0 },
  earlierSteps: 0,
  scheduleStart: { step: 0, pass: 0 },
  passCost: 0,
  notes: [],
};

/** The step count is reset with the optimizer's state, since rules such as Adam's correct that state by it. */
export function withFreshOptimizer(initial: InitialState, reason: string): InitialState {
  if (!initial.hasOptimizerState) return initial;
  const notes = [...initial.notes, `${reason}, so the optimizer starts afresh`];
  const earlierSteps = initial.earlierSteps + initial.position.step;
  const scheduleStart = { ...initial.scheduleStart, step: initial.scheduleStart.step - initial.position.step };
  return { ...initial, hasOptimizerState: false, earlierSteps, position: FRESH_STATE.position, scheduleStart, notes };
}
