// `data.follow`: a plan whose every pass is the stream's next segment. Trainer 0 reads the stream and sends the others
// its rows, so all take the same ones in the same order.

import { range } from "../compute/index.js";
import { collectRows, type Dataset, digestOf, type FileSpec, openStream, splitByBytes } from "../data/index.js";
import type { Rows, Segment, SegmentRows, Stream, StreamState } from "../data/index.js";
import { ItemCounts } from "../inference/index.js";
import {
  oneHotAction,
  type ProcessGroup,
  receiveObject,
  sendObject,
  type StepAction,
  strongestCounted,
} from "../pserver/index.js";
import { inBackground, withTimeout } from "../util/index.js";
import {
  type BatchCut,
  type DataPlan,
  type PassPlan,
  sharedPlan,
  type SliceAssignment,
  sliceCapacity,
  stepRowsOf,
} from "./pass-plan.js";
import type { Replica } from "./process.js";

/** Trainers that wait for rows meet this often, to hear of requests to stop or to save. */
const WAIT_MS = 100;
const OUT_OF_ROWS_MS = 30_000;
const MESSAGE_BYTES = 2 ** 24;

export class StreamPlan implements DataPlan {
  readonly capacity: number;
  readonly isSplit = false;
  readonly isStream = true;
  readonly digest: string;
  /** Whether a reader has come to its end. */
  isOver = false;
  /** Whether a checkpoint within this pass could be resumed from. */
  canSaveWithin = true;
  /** The most tokens in any sequence so far. */
  longest: number;
  /** Where the latest pass's rows came from. */
  source = "";
  /** For trainer 0: called with each segment, before its first step, and with the faults of all before it. */
  onSegment?: (segment: Segment, earlierFaults: number) => Promise<void>;
  #pass?: { readonly rows: SegmentRows; readonly plan: PassPlan; readonly counts?: ItemCounts };
  /** The read of the next segment, when it began, and its failure. Only trainer 0 reads the stream. */
  #next?: Promise<{ segment?: Segment }>;
  #askedMs = 0;
  #failure?: Error;

  /** `batch` is that of the run's position. */
  static async open(
    replica: Replica,
    assignment: SliceAssignment,
    group: ProcessGroup,
    batch: number,
  ): Promise<StreamPlan> {
    const { job, data, network, initial, rank } = replica;
    const state = initial.stream ?? { files: [], faults: 0 };
    const context = { spec: job as FileSpec, encoding: data.encoding, constraints: network.constraints };
    const plan = new StreamPlan(
      replica,
      assignment,
      group,
      rank === 0 ? await openStream(context, state, batch > 0) : undefined,
    );
    replica.onClose(() => plan.#close());
    return plan;
  }

  private constructor(
    private readonly replica: Replica,
    private readonly assignment: SliceAssignment,
    private readonly group: ProcessGroup,
    private readonly stream?: Stream,
  ) {
    const { job, data, network, initial } = replica;
    this.capacity = sliceCapacity(Infinity, stepRowsOf(job), assignment.slices, network.retrieval?.groupRows);
    this.digest = data.digest;
    this.longest = initial.longest ?? data.train.longest;
  }

  /** Whether there is no pass under way. */
  get isWaiting(): boolean {
    return this.#pass === undefined;
  }

  get rows(): number {
    return this.#pass?.plan.rows ?? 0;
  }

  get batches(): number {
    return this.#pass?.plan.batches ?? 0;
  }

  get dataset(): Dataset {
    return this.#pass!.rows.dataset;
  }

  /** For trainer 0. */
  get state(): StreamState {
    return this.stream!.state;
  }

  /** For trainer 0: whether it has waited long for the next segment. */
  get isOutOfRows(): boolean {
    return performance.now() - this.#askedMs > OUT_OF_ROWS_MS && this.#next !== undefined;
  }

  get hasFailed(): boolean {
    return this.#failure !== undefined;
  }

  /** For a retrieval cost: an item's share of this pass's rows. */
  readonly shareOf = (item: number): number => this.#pass!.counts!.shareOf(item);

  cut(batch: number): BatchCut {
    return this.#pass!.plan.cut(batch);
  }

  /**
   * For all trainers together: waits a moment for rows, and returns the action that they have agreed on. If there is
   * none to take first, and rows have come, a pass begins. A stream that fails has the run saved before it throws.
   */
  async wait(requested: StepAction): Promise<StepAction> {
    if (this.#failure) throw this.#failure;
    const isReady = await this.#poll();
    const own = this.#failure ? "CHECKPOINT" : requested;
    const [ready, ...requests] = await this.group.allReduce([Number(isReady), ...oneHotAction(own)]);
    const action = strongestCounted(requests);
    if (action === "CONTINUE" && ready) await this.#begin(await (this.stream ? this.#send() : this.#receive()));
    return action;
  }

  async endPass(): Promise<void> {
    const pass = this.#pass;
    this.#pass = undefined;
    await pass?.rows.close();
  }

  async #poll(): Promise<boolean> {
    if (!this.stream) return false;
    if (!this.#next) {
      this.#askedMs = performance.now();
      this.#next = inBackground(this.stream.next().then((segment) => ({ segment })));
    }
    return (await withTimeout(this.#next, WAIT_MS).catch((error: Error) => void (this.#failure = error))) !== undefined;
  }

  async #send(): Promise<SegmentRows | undefined> {
    const { segment } = await this.#next!;
    this.#next = undefined;
    const { rows } = segment ?? {};
    const others = range(this.assignment.trainers).slice(1);
    const broadcast = (value: unknown): Promise<void> => sendObject(this.group, others, value);
    this.isOver = !segment;
    this.canSaveWithin = this.stream!.canReread;
    this.source = segment?.name ?? this.source;
    const header: Header = {
      source: this.source,
      isOver: this.isOver,
      canSaveWithin: this.canSaveWithin,
      isInMemory: rows?.isInMemory,
      digest: rows && digestOf(rows.dataset),
    };
    await broadcast(header);
    for await (const piece of rows && others.length > 0 ? rows.dataset.pieces() : [])
      for (const part of splitByBytes(piece, MESSAGE_BYTES)) await broadcast(part);
    await broadcast(undefined);
    if (!segment) return undefined;
    await this.onSegment?.(segment, this.stream!.faults);
    segment.commit();
    return rows;
  }

  async #receive(): Promise<SegmentRows | undefined> {
    const { group } = this;
    const header = await receiveObject<Header>(group, 0);
    this.source = header.source;
    this.isOver = header.isOver;
    this.canSaveWithin = header.canSaveWithin;
    async function* pieces(): AsyncGenerator<Rows> {
      for (let piece; (piece = await receiveObject<Rows | undefined>(group, 0));) yield piece;
    }
    const rows = await collectRows((this.replica.job as FileSpec).data, pieces(), header.isInMemory);
    if (rows && digestOf(rows.dataset) !== header.digest)
      throw new Error("the rows that trainer 0 has sent are not those that it holds");
    return rows;
  }

  async #begin(rows?: SegmentRows): Promise<void> {
    if (!rows) return;
    const { job, network } = this.replica;
    const { dataset } = rows;
    const plan = sharedPlan(dataset.count, stepRowsOf(job), this.assignment, network.retrieval?.groupRows);
    this.#pass = { rows, plan, counts: network.retrieval && (await ItemCounts.of(network, dataset.pieces())) };
    this.longest = Math.max(this.longest, dataset.longest);
  }

  async #close(): Promise<void> {
    this.stream?.close();
    this.#next?.then(({ segment }) => segment?.rows?.close()).catch(() => {});
    await this.endPass();
  }
}

/** What trainer 0 says of a segment, before its rows. */
interface Header {
  readonly source: string;
  readonly isOver: boolean;
  readonly canSaveWithin: boolean;
  readonly isInMemory?: boolean;
  readonly digest?: string;
}
