// One server's part of a running job: the calls that synchronous and asynchronous jobs have in common.

import { copyTensors, type TensorSource } from "../../files/index.js";
import type {
  ClaimRequest,
  FinishBatchRequest,
  Join,
  PullRequest,
  PullRowsRequest,
  PushRequest,
  PushRowsRequest,
  RequestHeader,
  SaveShardRequest,
  SentFinishBatchReply,
  SentPullReply,
  SentPullRowsReply,
  SentSaveShardReply,
  SentTask,
  VectorOpsRequest,
} from "../../proto/index.js";
import { type Offload, PreconditionError, type Replies } from "../../rpc/index.js";
import { asBytes, copyInto, Deferred, type Span } from "../../util/index.js";
import { alignedPieces, ALL_PIECES, isInFragment } from "../pieces.js";
import { denseTensorName } from "../shard-files.js";
import type { Usage } from "../tables.js";
import type { StatePiece } from "../updater.js";
import type { Wait } from "./barrier.js";
import { GroupRelay } from "./group-relay.js";
import type { ShardState } from "./shard-state.js";
import { StepStats } from "./step-stats.js";
import { TableRequests } from "./table-requests.js";
import { ShardWriter } from "./shard-writer.js";
import { TensorReplies } from "./tensor-replies.js";
import type { ShardUpdater } from "./updaters.js";

/** What a shard has of its generation. */
export interface ShardContext {
  readonly wait: Wait;
  /** Throws if the generation has failed. */
  readonly check: () => void;
  /** The run's folder, if the server has been given it. */
  readonly folder?: string;
}

export abstract class Shard {
  /** The steps applied so far, or being applied. */
  step: number;
  hasStarted = false;
  readonly stats: StepStats;
  readonly group: GroupRelay;
  readonly #started = new Deferred<void>();
  /** Resolves when the weights are those that `step` starts from. */
  protected weightsReady: Promise<unknown> = this.#started.promise;
  /** This is safe if no step can be applied while a pull is under way. */
  protected abstract readonly sendsWeightsInPlace: boolean;
  protected readonly tables: TableRequests;
  protected readonly writer: ShardWriter;

  protected constructor(
    readonly leader: Join,
    protected readonly state: ShardState,
    protected readonly updater: ShardUpdater,
    { wait, check, folder }: ShardContext,
  ) {
    this.step = leader.plan!.step;
    this.stats = new StepStats(leader.trainers);
    this.tables = new TableRequests(state.tables, { index: leader.shard, count: leader.shards }, state.wire);
    this.writer = new ShardWriter(state.tables, leader.shard, folder, check);
    this.group = new GroupRelay(leader.trainers, wait, this.stats);
  }

  /** The trainers that are keeping the others waiting. */
  get overdue(): number[] {
    return this.group.allReduce.overdue;
  }

  readUsage(store: string): Promise<Usage> {
    return this.tables.usage(store);
  }

  abstract finishBatch(request: FinishBatchRequest): Promise<SentFinishBatchReply>;
  /** Applies the step that has been finished, unless an earlier call has. Resolves after that, with the loss scale. */
  abstract advance(request: PullRequest): Promise<number[]>;

  claim(_request: ClaimRequest): Promise<SentTask> {
    throw new PreconditionError("only the first server of an asynchronous job has tasks");
  }

  /** Present if the job can go on without a trainer. Whatever that trainer sends later is refused. */
  removeTrainer?(trainer: number): void;

  write(header: RequestHeader | null, piece: StatePiece): void {
    this.#expectLoading(header);
    this.updater.write(piece);
  }

  tablesToLoad(header: RequestHeader | null): TableRequests {
    this.#expectLoading(header);
    return this.tables;
  }

  /** Resolves when the tables are those that the header's step starts from. */
  async tablesAt(header: RequestHeader | null): Promise<TableRequests> {
    await this.weightsReady;
    this.checkHeader(header);
    return this.tables;
  }

  start(header: RequestHeader | null, lossScale: readonly number[]): void {
    this.checkHeader(header);
    if (this.hasStarted) return;
    this.state.lossScale.write(lossScale);
    this.begin();
  }

  async read(header: RequestHeader | null, vector: string, span: Span): Promise<Float32Array> {
    this.checkHeader(header);
    await this.weightsReady;
    return this.updater.read(vector, span);
  }

  async push(request: PushRequest, offload: Offload): Promise<void> {
    await this.weightsReady;
    const trainer = this.checkHeader(request.header);
    const onWaited = (ms: number): number => (this.stats.waitsMs[trainer] += ms);
    await this.updater.update({ ...request, trainer, offload, onWaited });
  }

  async pullRows(request: PullRowsRequest, call: Replies<SentPullRowsReply>): Promise<void> {
    await (await this.tablesAt(request.header)).pull(request, this.step, call);
  }

  async pushRows(request: PushRowsRequest, offload: Offload): Promise<void> {
    const tables = await this.tablesAt(request.header);
    await tables.push(request, this.updater.sumFor(request.header!.trainer), offload);
  }

  async saveShard(request: SaveShardRequest): Promise<SentSaveShardReply> {
    const { header, lock, tag } = request;
    const { writer } = this;
    if (this.rankOf(header) !== 0) throw new PreconditionError("only trainer 0 may save the shard");
    if (!tag) return { canSave: await writer.canSave(lock) };
    const progress = await writer.poll(tag);
    if (progress) return progress;
    await this.tablesAt(header);
    const dense = [...new Set(request.vectors)].map((vector) => this.#denseTensor(vector));
    await writer.begin(request, header!.step, () => copyTensors(dense));
    return { canSave: true };
  }

  /** Applies any step that the request finishes, and sends the weights, first layers first. */
  async pull(request: PullRequest, call: Replies<SentPullReply>): Promise<void> {
    if (request.isEarly) throw new PreconditionError("only a synchronous job's weights may be pulled early");
    const { device, optimizer, weights, wire, pool } = this.state;
    const lossScale = await this.advance(request);
    const [, isTaken] = await device.read(optimizer.scaleAndProceed);
    await call.write({ lossScale, isSkipped: isTaken === 0 });
    const replies = new TensorReplies(call, wire, pool);
    for (const piece of request.omitsWeights ? [] : this.piecesFor(request)) {
      const reply = { offset: piece.offset };
      const values = await weights.download(piece);
      if (this.sendsWeightsInPlace) await replies.send(reply, values);
      else await replies.sendFilled(reply, piece.size, async (copy) => copyInto(asBytes(copy), asBytes(values)));
    }
    await replies.finish();
  }

  async runVectorOps({ header, sequence, operations }: VectorOpsRequest): Promise<number[][]> {
    await this.weightsReady;
    if (this.checkHeader(header) === 0 && this.updater.runVectorOps)
      return this.updater.runVectorOps(sequence, operations);
    throw new PreconditionError("only trainer 0 of a job with lbfgs or owlqn may run vector operations");
  }

  /** Returns the rank of a trainer of this job. */
  rankOf(header: RequestHeader | null): number {
    if (header?.job !== this.leader.job || header.trainer >= this.leader.trainers)
      throw new PreconditionError("the call is from another job");
    return header.trainer;
  }

  /** Returns the caller's rank, or refuses a call that the job cannot take now. */
  abstract checkHeader(header: RequestHeader | null): number;

  protected begin(): void {
    this.hasStarted = true;
    this.stats.start();
    this.#started.resolve();
  }

  protected piecesFor({ fragment }: PullRequest): Span[] {
    return alignedPieces(this.state.span).filter(({ offset }) => isInFragment(offset, fragment ?? ALL_PIECES));
  }

  #denseTensor(vector: string): TensorSource {
    const { state, updater } = this;
    return {
      name: denseTensorName(vector),
      shape: [state.span.size],
      async *chunks() {
        for (const piece of alignedPieces(state.span)) yield await updater.read(vector, piece);
      },
    };
  }

  #expectLoading(header: RequestHeader | null): void {
    this.checkHeader(header);
    if (this.hasStarted) throw new PreconditionError("training has started");
  }
}
