// A shard whose trainers take each step together.

import type { Device } from "../../compute/index.js";
import { isQuasiNewton } from "../../optimizers/index.js";
import type {
  FinishBatchRequest,
  Join,
  PullRequest,
  PullRowsRequest,
  RequestHeader,
  SentFinishBatchReply,
} from "../../proto/index.js";
import { PreconditionError, toBytes, toFloats } from "../../rpc/index.js";
import { Deferred } from "../../util/index.js";
import { strongestAction } from "../updater.js";
import { Barrier } from "./barrier.js";
import { QuasiNewtonShardUpdater } from "./quasi-newton-updater.js";
import { Shard, type ShardContext } from "./shard.js";
import { allocateShard } from "./shard-state.js";
import type { SendRows } from "./table-requests.js";
import { SyncUpdater } from "./updaters.js";

export class SyncShard extends Shard {
  #isMeasured = false;
  /** The number of times that `#batchEnd` has been passed. */
  #sequence = 0;
  /** Resolves when the step under way has been applied. */
  #applied = new Deferred<unknown>();
  readonly #batchEnd: Barrier<FinishBatchRequest, SentFinishBatchReply>;

  static async create(device: Device, leader: Join, context: ShardContext): Promise<SyncShard> {
    const { wait } = context;
    const state = await allocateShard(device, leader);
    const updater = isQuasiNewton(state.method)
      ? new QuasiNewtonShardUpdater(state, state.method, leader.trainers, wait)
      : new SyncUpdater(state, leader.trainers, wait);
    return new SyncShard(leader, updater, context);
  }

  private constructor(leader: Join, updater: SyncUpdater, context: ShardContext) {
    super(leader, updater.state, updater, context);
    const measure = async (requests: FinishBatchRequest[]): Promise<SentFinishBatchReply> => {
      const [{ pass, outerStep }] = requests;
      await updater.startBatch({ step: this.step, pass }, outerStep || undefined);
      const { squares, tableSquares } = await updater.measure(0);
      this.#isMeasured = true;
      return {
        action: strongestAction(requests.map(({ requested }) => requested)),
        squares: toBytes(squares),
        tableSquares,
      };
    };
    this.#batchEnd = new Barrier(leader.trainers, context.wait, this.stats, measure, (_, earlier) => {
      if (earlier.length === leader.trainers - 1) updater.sumFor().expectWhole();
    });
  }

  override get overdue(): number[] {
    return [...new Set([...super.overdue, ...this.#batchEnd.overdue])];
  }

  override async pullRows(request: PullRowsRequest, send: SendRows): Promise<void> {
    const { header, isEarly } = request;
    await this.current;
    if (!isEarly || header?.step !== this.step + 1) return super.pullRows(request, send);
    this.rankOf(header);
    await this.tables.pull(request, header.step, send, this.#applied.promise);
  }

  async finishBatch(request: FinishBatchRequest): Promise<SentFinishBatchReply> {
    await this.current;
    return this.#batchEnd.arrive(this.#sequence, this.step, this.checkHeader(request.header), request);
  }

  async advance({ header, squares, clipAndSkip }: PullRequest): Promise<number[]> {
    // Trainers with an optimizer of their own, and L-BFGS, may advance by several steps at once. Sync SGD advances by one.
    const maxSteps = clipAndSkip.length > 0 || this.updater instanceof QuasiNewtonShardUpdater ? Infinity : 1;
    if (this.#isMeasured && header && header.step > this.step && header.step <= this.step + maxSteps) {
      const norms = { trainer: this.rankOf(header), squares: toFloats(squares), clipAndSkip };
      this.updater.expectNorms(norms);
      this.stats.stepped(header.step - this.step);
      this.step = header.step;
      this.#sequence++;
      this.#isMeasured = false;
      this.current = this.updater.finishBatch(norms);
      this.#applied.resolve(this.current);
      this.#applied = new Deferred();
    }
    this.checkHeader(header);
    await this.current;
    return this.lossScale();
  }

  checkHeader(header: RequestHeader | null): number {
    const trainer = this.rankOf(header);
    if (header!.step === this.step) return trainer;
    throw new PreconditionError(`the call is for step ${header!.step + 1}, but the job is at step ${this.step + 1}`);
  }
}
