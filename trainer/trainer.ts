// One trainer's steps: its slices of each batch go forward and backward, and their gradients to the updater.

import type { TrainingStep } from "../gradientmachine/index.js";
import type { Intent, Team, TrainerUpdater } from "../pserver/index.js";
import { BatchBuffer, type PassPlan, type Share } from "./batches.js";
import type { Dataset, Rows } from "./data/index.js";
import type { Job } from "./job/schema.js";

/** The steps and passes done, and the batches done of the next pass. */
export interface Position {
  readonly step: number;
  readonly pass: number;
  readonly batch: number;
}

/** How often the device is asked for its cost and faults. Asking waits for it; not asking lets an f32 sum grow long. */
const STEPS_BETWEEN_READS = 128;

export class Trainer<Updater extends TrainerUpdater = TrainerUpdater> {
  readonly #buffer: BatchBuffer;

  /** `cost` counts towards the first `takeCost`: a resumed run's, for the batches done of its pass. */
  constructor(
    private readonly job: Job,
    readonly data: Dataset,
    readonly plan: PassPlan,
    readonly share: Share,
    readonly training: TrainingStep,
    readonly updater: Updater,
    readonly team: Team,
    public position: Position,
    protected cost: number,
  ) {
    this.#buffer = new BatchBuffer(plan.capacity);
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
    if (this.position.step % STEPS_BETWEEN_READS === 0) await this.#readDevice();
    return intent;
  }

  /** Moves on from a pass that is over. */
  nextPass(): void {
    this.position = { step: this.position.step, pass: this.position.pass + 1, batch: 0 };
  }

  /** The summed cost of all trainers' rows since the last call. All must call it after the same step. */
  async takeCost(): Promise<number> {
    await this.#readDevice();
    const own = this.cost;
    this.cost = 0;
    const [total] = await this.team.sum([own]);
    return total;
  }

  /** The gradients that came too late since the last call, in a mode where any can. */
  takeDiscarded(): number | undefined {
    return undefined;
  }

  /** Tells any trainers that do not run the pass loop that it is over. */
  end(_isFinished: boolean): Promise<void> {
    return Promise.resolve();
  }

  /** Gives the updater this trainer's slices of a batch. */
  protected async compute({ step, pass, batch }: Position): Promise<void> {
    const { shuffle, seed } = this.job.train;
    const { first, end, batchRows, slices } = this.plan.cut(batch);
    const { source, rows } = await this.data.pick(shuffle ? { seed, pass } : undefined, first, end);
    const totals = await this.#totals(source, rows);

    await this.updater.startBatch({ step, pass, batch, isLast: batch + 1 === this.plan.batches });
    for (const { slice, from, to, firstRow } of slices) {
      const filled = this.#buffer.fill(source, rows.subarray(from, to));
      await this.training.run(filled, { step, firstRow, batchRows, totals }, (bucket) =>
        this.updater.offer?.(slice, bucket),
      );
      await this.updater.update({ slice });
    }
  }

  /** What the costs of the whole batch are divided by, where that is not its rows. */
  async #totals({ values }: Rows, rows: Uint32Array): Promise<number[] | undefined> {
    const { network } = this.training;
    if (!network.weighsRows) return undefined;
    const own = network.totals(values, rows);
    return this.plan.isSplit ? this.team.sum(own) : own;
  }

  async #readDevice(): Promise<void> {
    await this.updater.check();
    this.cost += await this.training.takeCost();
  }
}
