// Trainers whose slices of each batch go forward and backward, and whose gradients go to the updater.

import type { Position } from "../checkpoint/index.js";
import type { Variable } from "../compute/index.js";
import { BatchBuffer, type Dataset, type Picked, rowOrder } from "../data/index.js";
import { UsageError } from "../files/index.js";
import type { SlicePosition, TrainingStep } from "../gradientmachine/index.js";
import type { Job } from "../job/index.js";
import type { TrainerUpdater } from "../pserver/index.js";
import { type Outset, Trainer } from "./trainer.js";

export interface Material {
  readonly train: Job["train"];
  readonly data: Dataset;
  readonly training: TrainingStep;
}

/** The mean of which a batch's cost is the whole, or a share. */
type Mean = Pick<SlicePosition, "batchRows" | "totals">;

export class GradientTrainer<Updater extends TrainerUpdater = TrainerUpdater> extends Trainer<Updater> {
  readonly #buffer: BatchBuffer;
  #unreadRows = 0;
  #recent = { cost: 0, rows: 0 };

  constructor(
    updater: Updater,
    outset: Outset,
    protected readonly material: Material,
  ) {
    super(updater, outset);
    this.#buffer = new BatchBuffer(outset.plan.capacity);
  }

  override async lossScale(): Promise<number[]> {
    const { weights, lossScale } = this.material.training;
    return [...(await weights.device.read(lossScale.state))];
  }

  override takeRecentCost(): number {
    const { cost, rows } = this.#recent;
    this.#recent = { cost: 0, rows: 0 };
    return cost / rows;
  }

  protected override async compute(position: Position): Promise<void> {
    const { train, data, training } = this.material;
    const { step, pass } = this.chanceAt(position);
    const { first, end, batchRows, slices } = this.plan.cut(position.batch);
    const picked = await data.pick(train.shuffle ? { seed: train.seed, pass } : undefined, first, end);
    const mean = await this.meanOf(picked, batchRows);

    await super.compute(position);
    for (const { slice, from, to, firstRow } of slices) {
      const filled = this.#buffer.fill(picked.source, picked.rows.subarray(from, to));
      await training.run(filled, { step, firstRow, ...mean }, (bucket) => this.updater.offer?.(slice, bucket));
      await this.updater.update({ slice });
      this.#unreadRows += to - from;
    }
  }

  /** What the order of rows and all noise go by. */
  protected chanceAt(position: Position): Pick<Position, "step" | "pass"> {
    return position;
  }

  protected async meanOf({ source, rows }: Picked, batchRows: number): Promise<Mean> {
    const { network } = this.material.training;
    return {
      batchRows,
      totals: network.weighsRows ? await this.overAll(network.totals(source.values, rows)) : undefined,
    };
  }

  /** Adds the totals of the rows that only other trainers hold. */
  protected async overAll(totals: number[]): Promise<number[]> {
    return this.plan.isSplit ? this.group.sum(totals) : totals;
  }

  protected override async readDevice(): Promise<void> {
    await super.readDevice();
    this.cost += await this.readCost();
  }

  /** That of its rows since the last call, summed. */
  protected async readCost(): Promise<number> {
    const cost = await this.material.training.takeCost();
    this.#recent.cost += cost;
    this.#recent.rows += this.#unreadRows;
    this.#unreadRows = 0;
    return cost;
  }
}

/** For a line search, every pass must be the same function of the weights: one mean over all rows, with the same noise. */
export class FullPassTrainer extends GradientTrainer {
  #mean?: Mean;
  /** The running `statistics` as they were before this pass. */
  #earlier: Float32Array[] = [];

  constructor(
    updater: TrainerUpdater,
    outset: Outset,
    material: Material,
    private readonly statistics: readonly Variable[],
  ) {
    super(updater, outset, material);
  }

  /** A rejected pass leaves no trace in the statistics, which are saved beside the accepted weights. */
  override async finishPass(): Promise<boolean> {
    const isAccepted = await super.finishPass();
    const { device } = this.material.training.weights;
    if (!isAccepted) this.statistics.forEach((variable, i) => device.write(variable, this.#earlier[i]));
    return isAccepted;
  }

  /** The totals are taken before any rows are picked, since reading all of a dataset spoils those. */
  protected override async compute(position: Position): Promise<void> {
    this.#mean ??= { batchRows: this.plan.rows, totals: await this.#totals() };
    const { device } = this.material.training.weights;
    if (position.batch === 0)
      this.#earlier = await Promise.all(this.statistics.map((variable) => device.read(variable)));
    await super.compute(position);
  }

  protected override chanceAt({ batch }: Position): Pick<Position, "step" | "pass"> {
    return { step: batch, pass: 0 };
  }

  protected override async meanOf(): Promise<Mean> {
    return this.#mean!;
  }

  async #totals(): Promise<number[] | undefined> {
    const { data, training } = this.material;
    if (!training.network.weighsRows) return undefined;
    const totals = training.network.objectives.map(() => 0);
    for await (const { values, count } of data.pieces())
      training.network.totals(values, rowOrder(count)).forEach((total, i) => (totals[i] += total));
    const all = await this.overAll(totals);
    if (all.every((total) => total === 0)) throw new UsageError("data.train: every row has a weight of 0");
    return all;
  }
}
