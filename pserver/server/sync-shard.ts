// A shard whose trainers take each step together.

import { setImmediate } from "node:timers/promises";
import type { Device } from "../../compute/index.js";
import { isQuasiNewton } from "../../optimizers/index.js";
import type {
  FinishBatchRequest,
  Join,
  RecoveryState,
  PullRequest,
  PullRowsRequest,
  RequestHeader,
  SentFinishBatchReply,
  SentHeldStateReply,
  SentPullReply,
  SentPullRowsReply,
} from "../../proto/index.js";
import { PeerLostError, PreconditionError, type Replies, toFloats } from "../../rpc/index.js";
import { asBytes, Deferred, inBackground, SerialQueue, type Span } from "../../util/index.js";
import { ALL_PIECES } from "../pieces.js";
import { strongestAction } from "../process-group.js";
import { Barrier } from "./barrier.js";
import { QuasiNewtonShardUpdater } from "./quasi-newton-updater.js";
import { Shard, type ShardContext } from "./shard.js";
import { allocateShard, type ShardState } from "./shard-state.js";
import { TensorReplies } from "./tensor-replies.js";
import { SyncUpdater } from "./updaters.js";

export class SyncShard extends Shard {
  protected readonly sendsWeightsInPlace = true;
  /** Set once the step under way has its whole gradient. */
  #pendingStep?: { recoveryState?: RecoveryState };
  /** The recovery state and the norms of the last step that has been applied. */
  #last?: { recoveryState?: RecoveryState; squaredNorms: Uint8Array };
  /** The number of times that `#batchEnd` has been passed. */
  #sequence = 0;
  /** Resolves when the step under way has been applied. */
  #applied = new Deferred<unknown>();
  /** Resolves when the last step has been applied to the dense weights, which can then go out while the tables take it. */
  #denseApplied?: Promise<unknown>;
  readonly #batchEnd: Barrier<FinishBatchRequest, SentFinishBatchReply>;
  /** Keeps the speculative updates of a step apart from one another, and from the step itself. */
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
    const computeNorms = async (requests: FinishBatchRequest[]): Promise<SentFinishBatchReply> => {
      const [{ pass, plateaus, outerStep, fragment }] = requests;
      updater.sumFor().fragment = fragment ?? ALL_PIECES;
      await updater.startBatch({ step: this.step, pass, plateaus }, outerStep || undefined);
      const { squaredNorms, tableSquares } = await updater.computeSquaredNorms(0);
      this.#pendingStep = { recoveryState: joinRecoveryStates(requests) };
      const action = strongestAction(requests.map(({ requested }) => requested));
      return { action, squaredNorms: asBytes(squaredNorms), tableSquares };
    };
    this.#batchEnd = new Barrier(trainers, context.wait, this.stats, computeNorms, ({ fragment }, earlier) => {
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
    await this.weightsReady;
    // This fails if the device has been lost.
    await this.state.lossScale.read();
    const { shard, shards } = this.leader;
    const next = {
      hasNextGradient: this.#pendingStep !== undefined,
      nextRecoveryState: this.#pendingStep?.recoveryState,
    };
    return { shard, shards, step: this.step, ...this.#last, ...next };
  }

  /** Hands the state of a generation that has failed to the next, at the step of its `leader`'s plan. */
  async handOver(leader: Join, context: ShardContext): Promise<SyncShard> {
    const { step, slices, heldSquaredNorms } = leader.plan!;
    if (leader.job !== this.leader.job || slices !== this.state.slices) throw new PeerLostError("the job has changed");
    if (this.#pendingStep && step === this.step + 1)
      this.#apply(step, { squaredNorms: heldSquaredNorms!, scaleAndProceed: [] });
    if (step !== this.step || !this.hasStarted) throw new PeerLostError(`a server no longer holds step ${step}`);
    await Promise.all([this.weightsReady, this.writer.idle, this.#optimizerQueue.idle, this.updater.sumFor(0).idle]);
    const next = new SyncShard(leader, this.state, context);
    next.#last = this.#last;
    next.begin();
    return next;
  }

  override async pullRows(request: PullRowsRequest, call: Replies<SentPullRowsReply>): Promise<void> {
    const { header, isEarly } = request;
    await this.weightsReady;
    if (!isEarly || header?.step !== this.step + 1) return super.pullRows(request, call);
    this.rankOf(header);
    await this.tables.pull(request, header.step, call, this.#applied.promise);
  }

  /** An early pull sends the pieces in the order in which backward finishes them. */
  override async pull(request: PullRequest, call: Replies<SentPullReply>): Promise<void> {
    if (!request.isEarly) return super.pull(request, call);
    const { weights, wire, pool } = this.state;
    const updater = this.updater as SyncUpdater;
    const pieces = this.piecesFor(request).toReversed();
    await this.weightsReady;
    const speculativeStep = pieces.length > 0 ? await updater.speculativeStep() : undefined;
    const step = request.header!.step - 1;
    if (step !== this.step) this.checkHeader(request.header);
    const [sum, applied] =
      step === this.step ? [updater.sumFor(), this.#applied.promise] : [undefined, this.weightsReady];
    const speculate = (piece: Span, into: Float32Array): Promise<boolean> =>
      this.#optimizerQueue.run(async () => {
        // Another generation may have the optimizer by now.
        this.context.check();
        if (step !== this.step) return false;
        await updater.startBatch({ step, pass: request.pass, plateaus: request.plateaus });
        await speculativeStep!(piece, into);
        return true;
      });
    const replies = new TensorReplies(call, wire, pool);
    for (const piece of pieces) {
      await (speculativeStep && sum ? Promise.race([sum.whenSummed(piece.offset), applied]) : applied);
      await replies.sendFilled({ offset: piece.offset }, piece.size, async (into) => {
        if (!(await speculate(piece, into))) into.set(await applied.then(() => weights.download(piece)));
      });
    }
    await replies.finish();
  }

  async finishBatch(request: FinishBatchRequest): Promise<SentFinishBatchReply> {
    await this.weightsReady;
    return this.#batchEnd.arrive(this.#sequence, this.step, this.checkHeader(request.header), request);
  }

  async advance(request: PullRequest): Promise<number[]> {
    const { header, scaleAndProceed } = request;
    // Trainers with an optimizer of their own may advance by several steps at once.
    const maxSteps = scaleAndProceed.length > 0 ? Infinity : this.updater.maxStepsPerUpdate;
    if (this.#pendingStep && header && header.step > this.step && header.step <= this.step + maxSteps)
      this.#apply(header.step, request);
    this.checkHeader(header);
    await (this.#denseApplied ?? this.weightsReady);
    return this.state.lossScale.read();
  }

  checkHeader(header: RequestHeader | null): number {
    const trainer = this.rankOf(header);
    if (header!.step === this.step) return trainer;
    throw new PreconditionError(`the call is for step ${header!.step + 1}, but the job is at step ${this.step + 1}`);
  }

  /** Begins to apply the pending step's gradient, which leads to `step`. */
  #apply(step: number, request: Pick<PullRequest, "squaredNorms" | "scaleAndProceed">): void {
    // The request's own memory may be reused before the step is over.
    const squaredNorms = new Uint8Array(request.squaredNorms);
    const norms = { trainer: 0, squaredNorms: toFloats(squaredNorms), scaleAndProceed: request.scaleAndProceed };
    this.updater.expectNorms(norms);
    this.stats.stepped(step - this.step);
    this.step = step;
    this.#sequence++;
    this.#last = { ...this.#pendingStep, squaredNorms };
    this.#pendingStep = undefined;
    const dense = new Deferred<void>();
    const onDenseApplied = (): Promise<void> => {
      dense.resolve();
      return setImmediate();
    };
    this.weightsReady = this.#optimizerQueue.run(() => this.updater.finishBatch(norms, onDenseApplied));
    this.#denseApplied = inBackground(Promise.race([dense.promise, this.weightsReady]));
    this.#applied.resolve(this.weightsReady);
    this.#applied = new Deferred();
  }
}

/** Trainer 0's state with the cost of all, if all have sent theirs. */
function joinRecoveryStates(requests: readonly FinishBatchRequest[]): RecoveryState | undefined {
  const all = requests.flatMap(({ recoveryState }) => recoveryState ?? []);
  if (all.length < requests.length) return undefined;
  return { ...all[0], statistics: Buffer.from(all[0].statistics), cost: all.reduce((sum, { cost }) => sum + cost, 0) };
}
