// A shard that applies each trainer's gradient as it comes. The first also hands out the batches, and decides for all
// which gradients are too late, so that every shard takes the same steps, if not in the same order.

import type { Device } from "../../compute/index.js";
import type {
  ClaimRequest,
  FinishBatchRequest,
  Join,
  PullRequest,
  SentFinishBatchReply,
  SentTask,
  Stamp,
} from "../../proto/index.js";
import { PreconditionError, toBytes, toFloats } from "../../rpc/index.js";
import { SerialQueue } from "../../util/index.js";
import type { Wait } from "./barrier.js";
import { Shard } from "./shard.js";
import { AsyncUpdater, holdingsOf } from "./shard-updater.js";
import { Dispatcher } from "./task-queue.js";

export class AsyncShard extends Shard {
  readonly #dispatcher?: Dispatcher;
  /** For each trainer whose gradient has been measured, its pass. */
  readonly #measured = new Map<number, number>();
  readonly #turns = new SerialQueue();
  readonly #dismissed = new Set<number>();

  static async create(device: Device, chief: Join, wait: Wait): Promise<AsyncShard> {
    return new AsyncShard(chief, new AsyncUpdater(await holdingsOf(device, chief)), wait);
  }

  private constructor(chief: Join, updater: AsyncUpdater, wait: Wait) {
    super(chief, updater, wait);
    if (chief.shard === 0) this.#dispatcher = new Dispatcher(chief.plan!.lag!, this.step, wait);
  }

  override async claim(request: ClaimRequest): Promise<SentTask> {
    if (!this.#dispatcher) return super.claim(request);
    const trainer = this.expect(request.stamp);
    const startMs = performance.now();
    const task = await this.#dispatcher.claim(trainer, request);
    this.pace.waitsMs[trainer] += performance.now() - startMs;
    return task;
  }

  async finishBatch({ stamp, pass, cost }: FinishBatchRequest): Promise<SentFinishBatchReply> {
    const trainer = this.expect(stamp);
    this.updater.sumFor(trainer).expectWhole();
    if (this.#dispatcher?.commit(trainer, cost) === false) return { isDiscarded: true };
    const { squares, tableSquares } = await this.#inTurn(() => this.updater.measure(trainer));
    this.#measured.set(trainer, pass);
    return { squares: toBytes(squares), tableSquares };
  }

  /** Without norms, the trainer's gradient is dropped. */
  advance({ stamp, squares, lossScale }: PullRequest): Promise<number[]> {
    const verdict = { trainer: this.expect(stamp), squares: toFloats(squares), ofTables: [] };
    const { trainer } = verdict;
    return this.#inTurn(async () => {
      const pass = this.#measured.get(trainer);
      if (verdict.squares.length === 0) {
        this.#measured.delete(trainer);
        this.updater.drop(trainer);
        return lossScale;
      }
      if (pass === undefined) throw new PreconditionError("the trainer has finished no batch");
      this.updater.expectFit(verdict);
      this.setLossScale(lossScale);
      await this.updater.startBatch({ step: this.step, pass });
      await this.updater.finishBatch(verdict);
      this.step++;
      this.pace.stepped(1, trainer);
      this.#measured.delete(trainer);
      return this.lossScale();
    });
  }

  /** Goes on without a trainer, and refuses whatever it sends later. */
  dismiss(trainer: number): void {
    this.#dismissed.add(trainer);
    this.#dispatcher?.release(trainer);
  }

  protected expect(stamp: Stamp | null): number {
    const trainer = this.rankOf(stamp);
    if (this.#dismissed.has(trainer)) throw new PreconditionError(`the job has gone on without trainer ${trainer}`);
    return trainer;
  }

  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    return this.#turns.run(() => this.current.then(work));
  }
}
