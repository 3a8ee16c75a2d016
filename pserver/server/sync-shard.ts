// A shard whose trainers take each step together.

import type { Device } from "../../compute/index.js";
import { isQuasiNewton } from "../../optimizers/index.js";
import type { FinishBatchRequest, Join, PullRequest, SentFinishBatchReply, Stamp } from "../../proto/index.js";
import { PreconditionError, toBytes, toFloats } from "../../rpc/index.js";
import { strongestOf } from "../updater.js";
import { Barrier, type Wait } from "./barrier.js";
import { HistoryUpdater } from "./history-updater.js";
import { Shard } from "./shard.js";
import { holdingsOf, SyncUpdater } from "./shard-updater.js";

export class SyncShard extends Shard {
  #isMeasured = false;
  /** The steps that it has applied. */
  #turn = 0;
  readonly #batchEnd: Barrier<FinishBatchRequest, SentFinishBatchReply>;

  static async create(device: Device, chief: Join, wait: Wait): Promise<SyncShard> {
    const holdings = await holdingsOf(device, chief);
    const updater = isQuasiNewton(holdings.method)
      ? new HistoryUpdater(holdings, holdings.method, chief.trainers, wait)
      : new SyncUpdater(holdings, chief.trainers, wait);
    return new SyncShard(chief, updater, wait);
  }

  private constructor(chief: Join, updater: SyncUpdater, wait: Wait) {
    super(chief, updater, wait);
    const measure = async (requests: FinishBatchRequest[]): Promise<SentFinishBatchReply> => {
      await updater.startBatch({ step: this.step, pass: requests[0].pass });
      const { squares, tableSquares } = await updater.measure(0);
      this.#isMeasured = true;
      return { intent: strongestOf(requests.map(({ wish }) => wish)), squares: toBytes(squares), tableSquares };
    };
    this.#batchEnd = new Barrier(chief.trainers, wait, this.pace, measure, (_, earlier) => {
      if (earlier.size === chief.trainers - 1) updater.sumFor().expectWhole();
    });
  }

  override get overdue(): number[] {
    return [...new Set([...super.overdue, ...this.#batchEnd.overdue])];
  }

  async finishBatch(request: FinishBatchRequest): Promise<SentFinishBatchReply> {
    await this.current;
    return this.#batchEnd.arrive(this.#turn, this.step, this.expect(request.stamp), request);
  }

  async advance({ stamp, squares, verdict: ofTables }: PullRequest): Promise<number[]> {
    // Only trainers that take steps of their own, and so judge their gradients, or that deliver whole passes, may skip any.
    const mostSteps = ofTables.length > 0 || this.updater instanceof HistoryUpdater ? Infinity : 1;
    if (this.#isMeasured && stamp && stamp.step > this.step && stamp.step <= this.step + mostSteps) {
      const verdict = { trainer: this.rankOf(stamp), squares: toFloats(squares), ofTables };
      this.updater.expectFit(verdict);
      this.pace.stepped(stamp.step - this.step);
      this.step = stamp.step;
      this.#turn = this.#turn + 1;
      this.#isMeasured = false;
      this.current = this.updater.finishBatch(verdict);
    }
    this.expect(stamp);
    await this.current;
    return this.lossScale();
  }

  protected expect(stamp: Stamp | null): number {
    const trainer = this.rankOf(stamp);
    if (stamp!.step === this.step) return trainer;
    throw new PreconditionError(`the call is for step ${stamp!.step + 1}, but the job is at step ${this.step + 1}`);
  }
}
