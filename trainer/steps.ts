// A trainer's position in its job, and its steps. Subclasses say what a step computes.

import type { Position } from "../checkpoint/index.js";
import { UNSCALED } from "../optimizers/index.js";
import type { ProcessGroup, StepAction, TrainerUpdater } from "../pserver/index.js";
import type { DataPlan, SliceAssignment } from "./pass-plan.js";
import type { ProgressiveValidation } from "./progressive-validation.js";
import type { StreamPlan } from "./stream-plan.js";

export interface StepsConfig {
  readonly plan: DataPlan;
  /** Under `data.follow`: the stream's plan, and the scores of its batches. */
  readonly stream?: { readonly plan: StreamPlan; readonly validation: ProgressiveValidation };
  readonly assignment: SliceAssignment;
  /** The trainers that take these steps together. */
  readonly group: ProcessGroup;
  readonly position: Position;
  /** A resumed run's cost for the batches done of its pass, which counts towards the first `takeCost`. */
  readonly cost: number;
}

/** How often the device is asked for its cost and faults. Asking waits for it; not asking lets an f32 sum grow long. */
export const STEPS_BETWEEN_READS = 128;

/** This base class computes no gradient, which suits an updater that holds the rows itself. */
export class Steps<Updater extends TrainerUpdater = TrainerUpdater> {
  readonly plan: StepsConfig["plan"];
  readonly stream: StepsConfig["stream"];
  readonly assignment: SliceAssignment;
  readonly group: ProcessGroup;
  position: Position;
  /** The summed cost of this trainer's rows in the pass: those since the last `takeCost`, and those before. */
  protected cost: number;
  protected takenCost = 0;

  constructor(
    readonly updater: Updater,
    config: StepsConfig,
  ) {
    this.plan = config.plan;
    this.stream = config.stream;
    this.assignment = config.assignment;
    this.group = config.group;
    this.position = config.position;
    this.cost = config.cost;
  }

  get isPassOver(): boolean {
    return this.position.batch === this.plan.batches;
  }

  /** Trains on the next batch, and returns what all trainers have agreed should follow. */
  async step(requested: StepAction): Promise<StepAction> {
    const { step, batch } = this.position;
    await this.computeGradients(this.position);
    const action = await this.updater.finishBatch(requested);

    this.position = { ...this.position, step: step + 1, batch: batch + 1 };
    if (this.position.step % STEPS_BETWEEN_READS === 0) await this.readDevice();
    return action;
  }

  /**
   * Present if only trainer 0 runs the pass loop. The other trainers call this instead: it works until trainer 0 ends the
   * job, and returns whether that is finished.
   */
  runAsWorker?(requestedAction: () => StepAction): Promise<boolean>;

  /** Moves on from a pass that is over, and returns whether it was accepted. */
  async finishPass(): Promise<boolean> {
    const isAccepted = await this.updater.finishPass();
    this.position = { ...this.position, pass: this.position.pass + 1, batch: 0 };
    this.takenCost = 0;
    await this.stream?.plan.endPass();
    return isAccepted;
  }

  /** Returns the summed cost of all trainers' rows since the last call. All must call it after the same step. */
  async takeCost(): Promise<number> {
    await this.readDevice();
    const own = this.cost;
    this.cost = 0;
    this.takenCost += own;
    const [total] = await this.group.allReduce([own]);
    return total;
  }

  /** Returns the mean cost of this trainer's rows whose cost has been read from the device since the last call. */
  takeRecentCost(): number {
    return NaN;
  }

  /** Returns the number of stale gradients since the last call, in a mode that has any. */
  takeDiscarded(): number | undefined {
    return undefined;
  }

  /** For a checkpoint: the loss scale, and the steps since it changed. */
  async lossScale(): Promise<number[]> {
    return [...UNSCALED];
  }

  /** Called when the pass loop has ended, with whether the job is finished or only stopped. */
  async finish(_isFinished: boolean): Promise<void> {
    this.updater.close();
  }

  /** Starts the updater's batch, and gives it this trainer's gradients. */
  protected computeGradients(position: Position): Promise<void> {
    return this.updater.startBatch({ ...position, batches: this.plan.batches });
  }

  protected readDevice(): Promise<void> {
    return this.updater.check();
  }
}
