// A shard whose trainers take each step together.

import { setImmediate } from "node:timers/promises";
import type { Device } from "../../compute/index.js";
import { isQuasiNewton } from "../../optimizers/index.js";
import type {
  FinishBatchRequest,
  Join,
  Progress,
  PullRequest,
  PullRowsRequest,
  RequestHeader,
  SentFinishBatchReply,
  SentHeldStateReply,
  SentPullReply,
} from "../../proto/index.js";
import { PeerLostError, PIECE_SIZE, PreconditionError, toBytes, toFloats } from "../../rpc/index.js";
import { Deferred, SerialQueue } from "../../util/index.js";
import { strongestAction } from "../updater.js";
import { ALL_PIECES } from "../wire.js";
import { Barrier } from "./barrier.js";
import { QuasiNewtonShardUpdater } from "./quasi-newton-updater.js";
import { Shard, type ShardContext } from "./shard.js";
import { allocateShard, type ShardState } from "./shard-state.js";
import type { SendRows } from "./table-requests.js";
import { SyncUpdater } from "./updaters.js";

export class SyncShard extends Shard {
  /** Set once the step under way has its whole gradient. */
  #measured?: { progress?: Progress };
  /** Of the last step that has been applied. */
  #last?: { progress?: Progress; squares: Uint8Array };
  /** The number of times that `#batchEnd` has been passed. */
  #sequence = 0;
  /** Resolves when the step under way has been applied. */
  #applied = new Deferred<unknown>();
  /** Resolves when the last step has been applied to the dense weights, which can then go out while the tables take it. */
  #denseApplied?: Promise<unknown>;
  readonly #batchEnd: Barrier<FinishBatchRequest, SentFinishBatchReply>;
  /** Keeps the previews of a step apart from one another, and from the step itself. */
  readonly #optimizerQueue = new SerialQueue();

  static async create(device: Device, leader: Join, context: ShardContext): Promise<SyncShard> {
    return new SyncShard(leader, await allocateShard(device, leader), context);
  }

  private constructor(
    leader: Join,
    state: ShardState,
    private readonly context: ShardContext,
  ) {
    const { trainers } = leader;
    const updater = isQuasiNewton(state.method)
      ? new QuasiNewtonShardUpdater(state, state.method, trainers, context.wait)
      : new SyncUpdater(state, trainers, context.wait);
    super(leader, state, updater, context);
    const measure = async (requests: FinishBatchRequest[]): Promise<SentFinishBatchReply> => {
      const [{ pass, outerStep, fragment }] = requests;
      updater.sumFor().fragment = fragment ?? ALL_PIECES;
      await updater.startBatch({ step: this.step, pass }, outerStep || undefined);
      const { squares, tableSquares } = await updater.measure(0);
      this.#measured = { progress: joinProgress(requests) };
      const action = strongestAction(requests.map(({ requested }) => requested));
      return { action, squares: toBytes(squares), tableSquares };
    };
    this.#batchEnd = new Barrier(trainers, context.wait, this.stats, measure, ({ fragment }, earlier) => {
      if (fragment && !state.mask) throw new PreconditionError("the job's steps are not in fragments");
      if (earlier.length === trainers - 1) updater.sumFor().expectWhole(fragment ?? ALL_PIECES);
    });
  }

  override get overdue(): number[] {
    return [...new Set([...super.overdue, ...this.#batchEnd.overdue])];
  }

  /** For a shard whose generation has failed. */
  async describeHeld(): Promise<SentHeldStateReply> {
    if (!this.hasStarted) return {};
    await this.current;
    // This fails if the device has been lost.
    await this.lossScale();
    const { shard, shards } = this.leader;
    const next = { isMeasured: this.#measured !== undefined, nextProgress: this.#measured?.progress };
    return { shard, shards, step: this.step, ...this.#last, ...next };
  }

  /** Hands the state of a generation that has failed to the next, at the step of its `leader`'s plan. */
  async handOver(leader: Join, context: ShardContext): Promise<SyncShard> {
    const { step, slices, heldSquares } = leader.plan!;
    if (leader.job !== this.leader.job || slices !== this.state.slices) throw new PeerLostError("the job has changed");
    if (this.#measured && step === this.step + 1) this.#apply(step, { squares: heldSquares!, clipAndSkip: [] });
    if (step !== this.step || !this.hasStarted) throw new PeerLostError(`a server no longer holds step ${step}`);
    await Promise.all([this.current, this.saver.idle, this.#optimizerQueue.idle]);
    const next = new SyncShard(leader, this.state, context);
    next.#last = this.#last;
    next.begin();
    return next;
  }

  override async pullRows(request: PullRowsRequest, send: SendRows): Promise<void> {
    const { header, isEarly } = request;
    await this.current;
    if (!isEarly || header?.step !== this.step + 1) return super.pullRows(request, send);
    this.rankOf(header);
    await this.tables.pull(request, header.step, send, this.#applied.promise);
  }

  /** An early pull sends the pieces in the order in which backward finishes them. */
  override async pull(request: PullRequest, send: (reply: SentPullReply) => Promise<void>): Promise<void> {
    if (!request.isEarly) return super.pull(request, send);
    const { weights, wire, pool } = this.state;
    const updater = this.updater as SyncUpdater;
    const pieces = this.piecesFor(request).toReversed();
    await this.current;
    const preview = pieces.length > 0 ? await updater.preview() : undefined;
    const step = request.header!.step - 1;
    if (step !== this.step) this.checkHeader(request.header);
    const [sum, applied] = step === this.step ? [updater.sumFor(), this.#applied.promise] : [undefined, this.current];
    const buffer = wire.createBuffer(PIECE_SIZE);
    await pool.lend(Float32Array, PIECE_SIZE, async (previewed) => {
      for (const piece of pieces) {
        await (preview && sum ? Promise.race([sum.whenSummed(piece.offset), applied]) : applied);
        const isPreviewed = await this.#optimizerQueue.run(async () => {
          // Another generation may have the optimizer by now.
          this.context.check();
          if (step !== this.step) return false;
          await updater.startBatch({ step, pass: request.pass });
          await preview!(piece, previewed);
          return true;
        });
        const values = isPreviewed
          ? previewed.subarray(0, piece.size)
          : await applied.then(() => weights.download(piece));
        await send({ offset: piece.offset, values: wire.encodeWeights(values, buffer) });
      }
    });
  }

  async finishBatch(request: FinishBatchRequest): Promise<SentFinishBatchReply> {
    await this.current;
    return this.#batchEnd.arrive(this.#sequence, this.step, this.checkHeader(request.header), request);
  }

  async advance(request: PullRequest): Promise<number[]> {
    const { header, clipAndSkip } = request;
    // Trainers with an optimizer of their own, and L-BFGS, may advance by several steps at once. Sync SGD advances by one.
    const maxSteps = clipAndSkip.length > 0 || this.updater instanceof QuasiNewtonShardUpdater ? Infinity : 1;
    if (this.#measured && header && header.step > this.step && header.step <= this.step + maxSteps)
      this.#apply(header.step, request);
    this.checkHeader(header);
    await (this.#denseApplied ?? this.current);
    return this.lossScale();
  }

  checkHeader(header: RequestHeader | null): number {
    const trainer = this.rankOf(header);
    if (header!.step === this.step) return trainer;
    throw new PreconditionError(`the call is for step ${header!.step + 1}, but the job is at step ${this.step + 1}`);
  }

  /** Begins to apply the gradient that has been measured, which leads to `step`. */
  #apply(step: number, request: Pick<PullRequest, "squares" | "clipAndSkip">): void {
    // The request's own memory may be reused before the step is over.
    const squares = new Uint8Array(request.squares);
    const norms = { trainer: 0, squares: toFloats(squares), clipAndSkip: request.clipAndSkip };
    this.updater.expectNorms(norms);
    this.stats.stepped(step - this.step);
    this.step = step;
    this.#sequence++;
    this.#last = { ...this.#measured, squares };
    this.#measured = undefined;
    const dense = new Deferred<void>();
    const letWeightsOut = (): Promise<void> => {
      dense.resolve();
      return setImmediate();
    };
    this.current = this.#optimizerQueue.run(() => this.updater.finishBatch(norms, letWeightsOut));
    this.#denseApplied = Promise.race([dense.promise, this.current]);
    this.#denseApplied.catch(() => {});
    this.#applied.resolve(this.current);
    this.#applied = new Deferred();
  }
}

/** Trainer 0's progress with the cost of all, if all have sent theirs. */
function joinProgress(requests: readonly FinishBatchRequest[]): Progress | undefined {
  const all = requests.flatMap(({ progress }) => progress ?? []);
  if (all.length < requests.length) return undefined;
  return { ...all[0], statistics: Buffer.from(all[0].statistics), cost: all.reduce((sum, { cost }) => sum + cost, 0) };
}
