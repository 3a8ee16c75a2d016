// A shard that applies each trainer's gradient as it comes. Shard 0 also assigns the batches, and decides for all
// which gradients are too stale, so that every shard takes the same steps, if not in the same order.

import type { Device } from "../../compute/index.js";
import type { Clock } from "../../optimizers/index.js";
import type {
  ClaimRequest,
  FinishBatchRequest,
  Join,
  PullRequest,
  RequestHeader,
  SentFinishBatchReply,
  SentTask,
} from "../../proto/index.js";
import { PreconditionError, toFloats } from "../../rpc/index.js";
import { asBytes, SerialQueue } from "../../util/index.js";
import { Shard, type ShardContext } from "./shard.js";
import { allocateShard } from "./shard-state.js";
import { TaskQueue } from "./task-queue.js";
import { AsyncUpdater } from "./updaters.js";

export class AsyncShard extends Shard {
  protected readonly sendsWeightsInPlace = false;
  readonly #taskQueue?: TaskQueue;
  /** For each trainer whose gradient is complete but not yet applied, its pass. */
  readonly #pendingPasses = new Map<number, Omit<Clock, "step">>();
  readonly #queue = new SerialQueue();
  readonly #removed = new Set<number>();

  static async create(device: Device, leader: Join, context: ShardContext): Promise<AsyncShard> {
    return new AsyncShard(leader, new AsyncUpdater(await allocateShard(device, leader)), context);
  }

  private constructor(leader: Join, updater: AsyncUpdater, context: ShardContext) {
    super(leader, updater.state, updater, context);
    if (leader.shard === 0) this.#taskQueue = new TaskQueue(leader.plan!.lag!, this.step, context.wait);
  }

  override async claim(request: ClaimRequest): Promise<SentTask> {
    if (!this.#taskQueue) return super.claim(request);
    const trainer = this.checkHeader(request.header);
    const startMs = performance.now();
    const task = await this.#taskQueue.claim(trainer, request);
    this.stats.waitsMs[trainer] += performance.now() - startMs;
    return task;
  }

  async finishBatch({ header, pass, plateaus, cost }: FinishBatchRequest): Promise<SentFinishBatchReply> {
    const trainer = this.checkHeader(header);
    this.updater.sumFor(trainer).expectWhole();
    if (this.#taskQueue?.commit(trainer, cost) === false) return { isDiscarded: true };
    const { squaredNorms, tableSquares } = await this.#enqueue(() => this.updater.computeSquaredNorms(trainer));
    this.#pendingPasses.set(trainer, { pass, plateaus });
    return { squaredNorms: asBytes(squaredNorms), tableSquares };
  }

  /** Applies the trainer's gradient, or drops it if the request has no norms. */
  advance({ header, squaredNorms, lossScale }: PullRequest): Promise<number[]> {
    const norms = { trainer: this.checkHeader(header), squaredNorms: toFloats(squaredNorms), scaleAndProceed: [] };
    const { trainer } = norms;
    return this.#enqueue(async () => {
      const pass = this.#pendingPasses.get(trainer);
      if (norms.squaredNorms.length === 0) {
        this.#pendingPasses.delete(trainer);
        this.updater.drop(trainer);
        return lossScale;
      }
      if (pass === undefined) throw new PreconditionError("the trainer has finished no batch");
      if (lossScale.length === 0) throw new PreconditionError("a loss scale has 2 numbers");
      this.updater.expectNorms(norms);
      this.state.lossScale.write(lossScale);
      await this.updater.startBatch({ ...pass, step: this.step });
      await this.updater.finishBatch(norms);
      this.step++;
      this.stats.stepped(1, trainer);
      this.#pendingPasses.delete(trainer);
      return this.state.lossScale.read();
    });
  }

  override removeTrainer(trainer: number): void {
    this.#removed.add(trainer);
    this.#taskQueue?.release(trainer);
  }

  checkHeader(header: RequestHeader | null): number {
    const trainer = this.rankOf(header);
    if (this.#removed.has(trainer)) throw new PreconditionError(`the job has gone on without trainer ${trainer}`);
    return trainer;
  }

  #enqueue<T>(work: () => Promise<T>): Promise<T> {
    return this.#queue.run(() => this.weightsReady.then(work));
  }
}
