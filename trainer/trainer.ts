// One trainer's steps: its slices of each batch go forward and backward, and their gradients to the updater.

import { ceilDiv, Random } from "../compute/index.js";
import type { TrainingStep } from "../gradientmachine/index.js";
import type { Intent, TrainerUpdater } from "../pserver/index.js";
import { BatchBuffer, rowOrder, sliceStart } from "./batches.js";
import type { Rows } from "./data/index.js";
import type { Job } from "./job/schema.js";

/** The steps and passes done, and the batches done of the next pass. */
export interface Position {
  readonly step: number;
  readonly pass: number;
  readonly batch: number;
}

/** This trainer computes slices rank, rank + trainers, and so on. */
export interface Share {
  readonly rank: number;
  readonly trainers: number;
  readonly slices: number;
}

/** How often the device is asked for its cost and faults. Asking waits for it; not asking lets an f32 sum grow long. */
const STEPS_BETWEEN_READS = 128;

export const sliceCapacity = (job: Job, data: Rows, slices: number): number =>
  ceilDiv(Math.min(job.train.batchSize, data.count), slices);

export class Trainer {
  readonly batchesPerPass: number;
  readonly #buffer: BatchBuffer;
  #order?: Uint32Array;
  #cost: number;

  /** `cost` counts towards the first `takeCost`: a resumed run's, for the batches done of its pass. */
  constructor(
    private readonly job: Job,
    readonly data: Rows,
    readonly share: Share,
    readonly training: TrainingStep,
    readonly updater: TrainerUpdater,
    public position: Position,
    cost: number,
  ) {
    this.#cost = cost;
    this.batchesPerPass = ceilDiv(data.count, job.train.batchSize);
    this.#buffer = new BatchBuffer(sliceCapacity(job, data, share.slices));
  }

  get isPassOver(): boolean {
    return this.position.batch === this.batchesPerPass;
  }

  /** Trains on the next batch, and returns what all trainers have agreed should follow. */
  async step(wish: Intent): Promise<Intent> {
    const { step, pass, batch } = this.position;
    const { batchSize, shuffle, seed } = this.job.train;
    const { rank, trainers, slices } = this.share;
    this.#order ??= rowOrder(this.data.count, shuffle ? new Random(seed, "shuffle", pass) : undefined);
    const rows = this.#order.subarray(batch * batchSize, (batch + 1) * batchSize);

    await this.updater.startBatch({ step, pass });
    for (let slice = rank; slice < slices; slice += trainers) {
      const [firstRow, end] = [slice, slice + 1].map((edge) => sliceStart(edge, slices, rows.length));
      await this.training.run(this.#buffer.fill(this.data, rows.subarray(firstRow, end)), {
        step,
        firstRow,
        batchRows: rows.length,
      });
      await this.updater.update({ slice });
    }
    const intent = await this.updater.finishBatch(wish);

    this.position = { step: step + 1, pass, batch: batch + 1 };
    if (this.position.step % STEPS_BETWEEN_READS === 0) await this.#readDevice();
    return intent;
  }

  /** Moves on from a pass that is over. */
  nextPass(): void {
    this.position = { step: this.position.step, pass: this.position.pass + 1, batch: 0 };
    this.#order = undefined;
  }

  /** The summed cost of all trainers' rows since the last call. All must call it after the same step. */
  async takeCost(): Promise<number> {
    await this.#readDevice();
    const own = this.#cost;
    this.#cost = 0;
    return this.updater.sum(own);
  }

  async #readDevice(): Promise<void> {
    await this.updater.check();
    this.#cost += await this.training.takeCost();
  }
}
