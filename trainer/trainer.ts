// One trainer's place in its job, and its steps. What a step computes is up to its kind, and to its updater.

import type { Intent, Phases, Team, TrainerUpdater } from "../pserver/index.js";
import type { PassPlan, Share } from "./batches.js";

/** The steps and passes done, and the batches done of the next pass. */
export interface Position {
  readonly step: number;
  readonly pass: number;
  readonly batch: number;
}

export interface Outset {
  readonly plan: PassPlan;
  readonly share: Share;
  readonly team: Team;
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
  readonly team: Team;
  readonly phases: Phases;
  position: Position;
  protected cost: number;

  constructor(
    readonly updater: Updater,
    { plan, share, team, position, cost, phases }: Outset,
  ) {
    [this.plan, this.share, this.team, this.position, this.cost] = [plan, share, team, position, cost];
    this.phases = phases;
  }

  get isPassOver(): boolean {
    return this.position.batch === this.plan.batches;
  }

  /** Trains on the next batch, and returns what all trainers have agreed should follow. */
  async step(wish: Intent): Promise<Intent> {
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
    const [total] = await this.team.sum([own]);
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
