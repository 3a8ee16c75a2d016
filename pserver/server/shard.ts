// One server's part of a running job: the calls that are the same however it takes its steps.

import type { Span } from "../../optimizers/index.js";
import type {
  ClaimRequest,
  FinishBatchRequest,
  HandRequest,
  Join,
  OperateRequest,
  PullRequest,
  PushRequest,
  PushRowsRequest,
  SentFinishBatchReply,
  SentPullReply,
  SentTask,
  Stamp,
  SumRequest,
  TakeRequest,
} from "../../proto/index.js";
import { PIECE_SIZE, PreconditionError } from "../../rpc/index.js";
import { Deferred } from "../../util/index.js";
import type { Usage } from "../tables.js";
import type { StatePiece } from "../updater.js";
import { piecesIn } from "../wire.js";
import { Barrier, type Wait } from "./barrier.js";
import { HistoryUpdater } from "./history-updater.js";
import { Pace } from "./pace.js";
import type { ShardUpdater } from "./shard-updater.js";
import { TableRequests } from "./table-requests.js";

export abstract class Shard {
  /** The steps applied so far, or being applied. */
  step: number;
  hasStarted = false;
  readonly pace: Pace;
  readonly #started = new Deferred<void>();
  /** Resolves when the weights are those that `step` starts from. */
  protected current: Promise<unknown> = this.#started.promise;
  readonly #tables: TableRequests;
  readonly #sum: Barrier<number[], number[]>;
  /** By giver and taker. */
  readonly #parcels = new Map<string, { values: Deferred<Uint8Array>; taken: Deferred<void> }>();

  protected constructor(
    protected readonly chief: Join,
    protected readonly updater: ShardUpdater,
    private readonly wait: Wait,
  ) {
    this.step = chief.plan!.step;
    this.pace = new Pace(chief.trainers);
    this.#tables = new TableRequests(updater.holdings.tables, { index: chief.shard, count: chief.shards });
    this.#sum = new Barrier(
      chief.trainers,
      wait,
      this.pace,
      (lists) => lists.reduce((totals, list) => totals.map((total, i) => total + list[i])),
      ({ length }, earlier) => {
        const [first] = earlier.values();
        if (first && first.length !== length)
          throw new PreconditionError(`expected ${first.length} terms, found ${length}`);
      },
    );
  }

  /** The trainers that are keeping the others waiting. */
  get overdue(): number[] {
    return this.#sum.overdue;
  }

  usageOf(store: string): Promise<Usage> {
    return this.#tables.usage(store);
  }

  abstract finishBatch(request: FinishBatchRequest): Promise<SentFinishBatchReply>;
  /** Applies the step that has been finished, unless an earlier call has. Resolves after that, with the loss scale. */
  abstract advance(request: PullRequest): Promise<number[]>;

  claim(_request: ClaimRequest): Promise<SentTask> {
    throw new PreconditionError("only the first server of an asynchronous job has tasks");
  }

  write(stamp: Stamp | null, piece: StatePiece): void {
    this.#expectLoading(stamp);
    this.updater.write(piece);
  }

  tablesToLoad(stamp: Stamp | null): TableRequests {
    this.#expectLoading(stamp);
    return this.#tables;
  }

  /** Resolves when they are those that the stamped step starts from. */
  async tablesAt(stamp: Stamp | null): Promise<TableRequests> {
    await this.current;
    this.expect(stamp);
    return this.#tables;
  }

  start(stamp: Stamp | null, lossScale: readonly number[]): void {
    this.expect(stamp);
    if (this.hasStarted) return;
    this.setLossScale(lossScale);
    this.hasStarted = true;
    this.pace.start();
    this.#started.resolve();
  }

  async read(stamp: Stamp | null, vector: string, span: Span): Promise<Float32Array> {
    this.expect(stamp);
    await this.current;
    return this.updater.read(vector, span);
  }

  async push(request: PushRequest): Promise<void> {
    await this.current;
    const trainer = this.expect(request.stamp);
    await this.updater.update({ ...request, trainer, onWaited: (ms) => (this.pace.waitsMs[trainer] += ms) });
  }

  async pushRows(request: PushRowsRequest): Promise<void> {
    (await this.tablesAt(request.stamp)).push(request, this.updater.sumFor(request.stamp!.trainer).tables);
  }

  /** Each piece is good until the next is asked for. */
  async *weights(): AsyncGenerator<SentPullReply> {
    const { span, weights, wire } = this.updater.holdings;
    const room = wire.room(Math.min(span.size, PIECE_SIZE));
    for (const piece of piecesIn(span))
      yield { offset: piece.offset, values: wire.encodeWeights(await weights.download(piece), room) };
  }

  async operate({ stamp, turn, operations }: OperateRequest): Promise<number[][]> {
    await this.current;
    if (this.expect(stamp) === 0 && this.updater instanceof HistoryUpdater)
      return this.updater.operate(turn, operations);
    throw new PreconditionError("only trainer 0 of a job with lbfgs or owlqn may operate");
  }

  sum({ stamp, terms, turn }: SumRequest): Promise<number[]> {
    return this.#sum.arrive(turn, this.step, this.expect(stamp), terms);
  }

  hand({ stamp, taker, values }: HandRequest): Promise<void> {
    const parcel = this.#parcel(this.expect(stamp), taker);
    parcel.values.resolve(values);
    return this.wait(parcel.taken.promise, () => `trainer ${taker}`);
  }

  async take({ stamp, giver }: TakeRequest): Promise<Uint8Array> {
    const taker = this.expect(stamp);
    const parcel = this.#parcel(giver, taker);
    const values = await this.wait(parcel.values.promise, () => `trainer ${giver}`);
    this.#parcels.delete(`${giver} ${taker}`);
    parcel.taken.resolve();
    return values;
  }

  /** Returns the rank of a trainer of this job. */
  rankOf(stamp: Stamp | null): number {
    if (stamp?.job !== this.chief.job || stamp.trainer >= this.chief.trainers)
      throw new PreconditionError("the call is from another job");
    return stamp.trainer;
  }

  /** As `rankOf`, for a call that the job can take now. */
  protected abstract expect(stamp: Stamp | null): number;

  protected async lossScale(): Promise<number[]> {
    const { device, lossScale } = this.updater.holdings;
    return [...(await device.read(lossScale.state))];
  }

  protected setLossScale(values: readonly number[]): void {
    const { device, lossScale } = this.updater.holdings;
    if (values.length !== lossScale.state.size)
      throw new PreconditionError(`a loss scale has ${lossScale.state.size} numbers`);
    device.write(lossScale.state, Float32Array.from(values));
  }

  #parcel(giver: number, taker: number): { values: Deferred<Uint8Array>; taken: Deferred<void> } {
    if (Math.max(giver, taker) >= this.chief.trainers) throw new PreconditionError("the job has no such trainer");
    if (giver === taker) throw new PreconditionError("a trainer cannot hand values to itself");
    const key = `${giver} ${taker}`;
    if (!this.#parcels.has(key)) this.#parcels.set(key, { values: new Deferred(), taken: new Deferred() });
    return this.#parcels.get(key)!;
  }

  #expectLoading(stamp: Stamp | null): void {
    this.expect(stamp);
    if (this.hasStarted) throw new PreconditionError("training has started");
  }
}
