// Steps in which a trainer's slices of the batch go forward and backward, and their gradients go to the updater.

import type { Position } from "../checkpoint/index.js";
import { rowOrder } from "../data/index.js";
import { UsageError } from "../files/index.js";
import type { SlicePosition, TrainingStep } from "../gradientmachine/index.js";
import type { StepAction, TrainerUpdater } from "../pserver/index.js";
import { inBackground } from "../util/index.js";
import type { Replica } from "./process.js";
import type { RecoveryReporter } from "./recovery-state.js";
import { type LoadedBatch, SliceLoader } from "./slice-loader.js";
import { Steps, type StepsConfig } from "./steps.js";

/** The denominators of the cost: the rows of the whole batch and, if rows are weighted, each cost's total weight. */
type Denominators = Pick<SlicePosition, "batchRows" | "totals">;

export class GradientSteps<Updater extends TrainerUpdater = TrainerUpdater> extends Steps<Updater> {
  #unreadRows = 0;
  #recent = { cost: 0, rows: 0 };

  constructor(
    updater: Updater,
    config: StepsConfig,
    protected readonly replica: Replica,
    protected readonly training: TrainingStep,
    private readonly loader = new SliceLoader(replica, config.plan),
    private readonly reporter?: RecoveryReporter,
  ) {
    super(updater, config);
  }

  /** Waits for any prefetching before a checkpoint, a stop or the end of a pass. */
  override async step(requested: StepAction): Promise<StepAction> {
    const action = await super.step(requested);
    if (action !== "CONTINUE" || this.isPassOver) await this.loader.settle();
    return action;
  }

  override lossScale(): Promise<number[]> {
    return this.training.lossScale.read();
  }

  override takeRecentCost(): number {
    const { cost, rows } = this.#recent;
    this.#recent = { cost: 0, rows: 0 };
    return cost / rows;
  }

  protected override async computeGradients(position: Position): Promise<void> {
    const { training, updater, loader } = this;
    const { step, pass } = this.rngStepAt(position);
    const batch = await loader.load({ ...position, pass });
    const denominators = await this.denominatorsFor(batch);

    await super.computeGradients(position);
    const validation = this.stream?.validation;
    if (validation) await validation.startBatch();
    const { first, slices } = this.plan.cut(position.batch);
    const lastSlice = slices.at(-1)?.slice;
    if (lastSlice === undefined) this.#report(position);
    for await (const { slice, firstRow, rows } of batch.slices) {
      if (validation) await validation.observe(rows, first + firstRow);
      const onBucketReady = (bucket: number): void => updater.onBucketReady(slice, bucket);
      await loader.runSlice((isPulled) =>
        training.run(rows, { step, firstRow, ...denominators }, onBucketReady, isPulled),
      );
      if (slice === lastSlice) this.#report(position);
      await updater.update(slice);
      this.#unreadRows += rows.rows;
    }
  }

  #report(position: Position): void {
    if (!this.reporter) return;
    const cost = this.training.peekCost().then((unread) => this.takenCost + this.cost + unread);
    this.updater.onRecoveryState!(inBackground(this.reporter.report(position, cost)));
  }

  /** The step and pass that seed the shuffle and all noise. */
  protected rngStepAt(position: Position): Pick<Position, "step" | "pass"> {
    return position;
  }

  protected async denominatorsFor({ batchRows, totals }: LoadedBatch): Promise<Denominators> {
    return { batchRows, totals: totals && (await this.addOthersTotals(totals)) };
  }

  /** Adds the totals of the rows that only other trainers hold. */
  protected async addOthersTotals(totals: number[]): Promise<number[]> {
    return this.plan.isSplit ? this.group.allReduce(totals) : totals;
  }

  protected override async readDevice(): Promise<void> {
    await super.readDevice();
    this.cost += await this.readCost();
  }

  /** Returns the summed cost of this trainer's rows since the last call. */
  protected async readCost(): Promise<number> {
    const cost = await this.training.takeCost();
    this.#recent.cost += cost;
    this.#recent.rows += this.#unreadRows;
    this.#unreadRows = 0;
    return cost;
  }
}

/** For a line search, every pass must be the same function of the weights: one mean over all rows, with the same noise. */
export class FullBatchSteps extends GradientSteps {
  #denominators?: Denominators;
  /** The running statistics as they were before this pass. */
  #earlier: Float32Array[] = [];

  /** A rejected pass leaves no trace in the statistics, which are saved beside the accepted weights. */
  override async finishPass(): Promise<boolean> {
    const isAccepted = await super.finishPass();
    if (!isAccepted) this.replica.machine.writeRunningStatistics(this.#earlier);
    return isAccepted;
  }

  /** The totals are taken before any rows are picked, since reading all of a dataset invalidates those. */
  protected override async computeGradients(position: Position): Promise<void> {
    this.#denominators ??= { batchRows: this.plan.rows, totals: await this.#totals() };
    if (position.batch === 0) this.#earlier = await this.replica.machine.readRunningStatistics();
    await super.computeGradients(position);
  }

  protected override rngStepAt({ batch }: Position): Pick<Position, "step" | "pass"> {
    return { step: batch, pass: 0 };
  }

  protected override async denominatorsFor(): Promise<Denominators> {
    return this.#denominators!;
  }

  async #totals(): Promise<number[] | undefined> {
    const { training } = this;
    if (!training.network.weighsRows) return undefined;
    const totals = training.network.objectives.map(() => 0);
    for await (const { values, count } of this.plan.dataset.pieces())
      training.network.totals(values, rowOrder(count)).forEach((total, i) => (totals[i] += total));
    const all = await this.addOthersTotals(totals);
    if (all.every((total) => total === 0)) throw new UsageError("data.train: every row has a weight of 0");
    return all;
  }
}
