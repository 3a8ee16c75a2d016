// One server's part of a running job: the step that it is at, and the order in which calls may move it on.

import type { Device } from "../compute/index.js";
import { optimizerSchema, ParameterLayout, piecesOf, type Span } from "../optimizers/index.js";
import { tableShapeSchema, treatmentSchema } from "../optimizers/index.js";
import type { FinishBatchReply, FinishBatchRequest, Join, Plan, PullReply, Stamp, SumRequest } from "../proto/index.js";
import { PIECE_SIZE, Refusal, toBytes } from "../rpc/index.js";
import { Barrier } from "./barrier.js";
import { type GradientPiece, SyncUpdater } from "./sync-updater.js";
import { TableRequests } from "./table-requests.js";
import { intents, type StatePiece } from "./updater.js";
import { Deferred, type Patience } from "./waiting.js";

export class Shard {
  /** The steps applied so far, or being applied. */
  #step: number;
  #phase: "loading" | "gathering" | "measured" = "loading";
  readonly #started = new Deferred<void>();
  /** Resolves when the weights are those that `#step` starts from. */
  #current: Promise<void> = this.#started.promise;
  readonly #batchEnd: Barrier<FinishBatchRequest, FinishBatchReply>;
  readonly #tables: TableRequests;
  readonly #sum: Barrier<number[], number[]>;

  static async create(device: Device, chief: Join, plan: Plan, patience: Patience): Promise<Shard> {
    const layout = new ParameterLayout(
      plan.parameters.map((parameter) => ({
        ...parameter,
        treatment: treatmentSchema.parse(JSON.parse(parameter.treatment || "{}")),
      })),
      plan.tables.map((table) => tableShapeSchema.parse(JSON.parse(table))),
    );
    const updater = await SyncUpdater.create(device, {
      layout,
      span: layout.shard(chief.shard, chief.shards),
      optimizer: optimizerSchema.parse(JSON.parse(plan.optimizer)),
      shard: { index: chief.shard, count: chief.shards },
      seed: plan.seed,
      earlierSteps: plan.earlierSteps,
      precision: plan.mixedPrecision ? "mixed" : "f32",
      slices: plan.slices,
    });
    return new Shard(device, chief, plan.step, updater, patience);
  }

  private constructor(
    private readonly device: Device,
    private readonly chief: Join,
    step: number,
    private readonly updater: SyncUpdater,
    patience: Patience,
  ) {
    this.#step = step;
    this.#tables = new TableRequests(updater.tables, updater.plan.shard);
    this.#sum = new Barrier(chief.trainers, patience, (lists) => {
      if (lists.some(({ length }) => length !== lists[0].length))
        throw new Error("the trainers gave lists of different lengths to sum");
      return lists.reduce((totals, list) => totals.map((total, i) => total + list[i]));
    });
    this.#batchEnd = new Barrier(chief.trainers, patience, async (requests) => {
      await updater.startBatch({ step: this.#step, pass: requests[0].pass });
      const squares = toBytes(await updater.measure());
      this.#phase = "measured";
      const intent = intents.findLast((strongest) => requests.some(({ wish }) => wish === strongest))!;
      return { intent, squares, tableSquares: updater.measureTables() };
    });
  }

  get hasStarted(): boolean {
    return this.#phase !== "loading";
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
    await this.#current;
    this.#expect(stamp);
    return this.#tables;
  }

  start(stamp: Stamp | null, lossScale: readonly number[]): void {
    this.#expect(stamp);
    if (this.hasStarted) return;
    const { state } = this.updater.lossScale;
    if (lossScale.length !== state.size) throw new Refusal(`a loss scale has ${state.size} numbers`);
    this.device.write(state, Float32Array.from(lossScale));
    this.#phase = "gathering";
    this.#started.resolve();
  }

  async read(stamp: Stamp | null, vector: string, span: Span): Promise<Float32Array> {
    this.#expect(stamp);
    await this.#current;
    return this.updater.read(vector, span);
  }

  async push(stamp: Stamp | null, gradient: GradientPiece): Promise<void> {
    await this.#current;
    this.#expect(stamp);
    await this.updater.update(gradient);
  }

  async finishBatch(request: FinishBatchRequest): Promise<FinishBatchReply> {
    await this.#current;
    return this.#batchEnd.arrive(this.#step, this.#step, this.#expect(request.stamp), request);
  }

  /** Applies the step before the stamped one, unless another trainer's call has. Resolves when that is done. */
  advance(stamp: Stamp | null, squares: Float32Array): Promise<void> {
    if (this.#phase === "measured" && stamp?.step === this.#step + 1) {
      this.#expect({ ...stamp, step: this.#step });
      if (squares.length !== this.updater.plan.layout.parts)
        throw new Refusal("a norm is needed for every block and table");
      this.#step++;
      this.#phase = "gathering";
      this.#current = this.updater.finishBatch(squares);
    }
    this.#expect(stamp);
    return this.#current;
  }

  async *weights(): AsyncGenerator<PullReply> {
    yield { lossScale: { state: [...(await this.device.read(this.updater.lossScale.state))] } };
    for (const span of piecesOf(this.updater.plan.span, PIECE_SIZE)) {
      yield { piece: { offset: span.offset, values: toBytes(await this.updater.read("weight", span)) } };
    }
  }

  sum({ stamp, values, turn }: SumRequest): Promise<number[]> {
    return this.#sum.arrive(turn, this.#step, this.#expect(stamp), values);
  }

  cancel(error: Error): void {
    this.#batchEnd.cancel(error);
    this.#sum.cancel(error);
  }

  #expectLoading(stamp: Stamp | null): void {
    this.#expect(stamp);
    if (this.hasStarted) throw new Refusal("training has started");
  }

  /** Returns the rank of a trainer of this job that is at this step. */
  #expect(stamp: Stamp | null): number {
    if (stamp?.job !== this.chief.job || stamp.trainer >= this.chief.trainers)
      throw new Refusal("the call is from another job");
    if (stamp.step !== this.#step)
      throw new Refusal(`the call is for step ${stamp.step + 1}, but the job is at step ${this.#step + 1}`);
    return stamp.trainer;
  }
}
