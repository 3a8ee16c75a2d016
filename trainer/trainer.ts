// x

import type { Position } from "../checkpoint/index.js";
import type { PassPlan, Share } from "../data/index.js";
import type { ProcessGroup, StepAction, TrainerUpdater } from "../pserver/index.js";
import type { Phases } from "../util/index.js";

export interface Outset {
  readonly plan: PassPlan;
  readonly share: Share;
  readonly group: ProcessGroup;
  readonly position: Position;
  /** Counts towards the first `takeCost`: a resumed run's, for the batches done of its pass. */
  readonly cost: number;
  readonly phases: Phases;
}

/** How often the device is asked for its cost and faults. Asking waits for it; not asking lets an f32 sum grow long. */
export const STEPS_BETWEEN_READS = 128;

/** By itself, for an updater that needs no gradients. */
export class Trainer<Updater extends TrainerUpdater = TrainerUpdater> {
  readonly plan: PassPlan;
  readonly share: Share;
  readonly group: ProcessGroup;
  readonly phases: Phases;
  position: Position;
  protected cost: number;

  constructor(
    readonly updater: Updater,
    { plan, share, group, position, cost, phases }: Outset,
  ) {
    this.plan = plan;
    this.share = share;
    this.group = group;
    this.position = position;
    this.cost = cost;
    this.phases = phases;
  }

  get isPassOver(): boolean {
    return this.position.batch === this.plan.batches;
  }

  /** Trains on the next batch, and returns what all trainers have agreed should follow. */
  async step(wish: StepAction): Promise<StepAction> {
    const { step, pass, batch } = this.position;
    await this.compute(this.position);
    const intent = await this.updater.finishBatch(wish);

    this.position = { step: step + 1, pass, batch: batch + 1 };
    if (this.position.step % STEPS_BETWEEN_READS === 0) await this.readDevice();
    return intent;
  }

  /** Moves on from a pass that is over, and returns whether it was accepted. */
  async finishPass(): Promise<boolean> {
    const isAccepted = await this.updater.finishPass();
    this.position = { step: this.position.step, pass: this.position.pass + 1, batch: 0 };
    return isAccepted;
  }

  /** The summed cost of all trainers' rows since the last call. All must call it after the same step. */
  async takeCost(): Promise<number> {
    await this.readDevice();
    const own = this.cost;
    this.cost = 0;
    const [total] = await this.group.sum([own]);
    return total;
  }

  /** The mean cost of those of its own rows whose cost has been read from the device since the last call. */
  takeRecentCost(): number {
    return NaN;
  }

  /** The gradients that came too late since the last call, in a mode where any can. */
  takeDiscarded(): number | undefined {
    return undefined;
  }

  /** For a checkpoint: the loss scale, and the steps since it changed. */
  async lossScale(): Promise<number[]> {
    return [1, 0];
  }

  /** Tells any trainers that do not run the pass loop that it is over. */
  end(_isFinished: boolean): Promise<void> {
    return Promise.resolve();
  }

  /** Starts the updater's batch, and gives it this trainer's gradients. */
  protected compute(position: Position): Promise<void> {
    return this.updater.startBatch({ ...position, isLast: position.batch + 1 === this.plan.batches });
  }

  protected readDevice(): Promise<void> {
    return this.updater.check();
  }
}
