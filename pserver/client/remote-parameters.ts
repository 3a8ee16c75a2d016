// The dense parameters on a job's servers, as one vector: each call goes to the shards that it concerns.

import { range } from "../../compute/index.js";
import { type Clock, EXPONENTS, squaredNormOf, storesOf, UNSCALED } from "../../optimizers/index.js";
import type { BlockVector, HostView, Operation, OptimizerOptions, ParameterLayout } from "../../optimizers/index.js";
import type { PullReply, SentFinishBatchRequest, SentPullRequest, SentPushRequest } from "../../proto/index.js";
import { PIECE_SIZE, toFloats } from "../../rpc/index.js";
import {
  asBytes,
  Deferred,
  inBackground,
  joinArrays,
  overlap,
  piecesOf,
  type Span,
  subarrayOf,
} from "../../util/index.js";
import { alignedPieces, ALL_PIECES, type Fragment, isInFragment } from "../pieces.js";
import { type OrderedGradient, gradientLookups } from "../table-gradients.js";
import type { StepAction } from "../process-group.js";
import type { StatePiece, TrainableStep } from "../updater.js";
import { widthOfWire, type WireType } from "../wire.js";
import type { ParameterClient } from "./client.js";
import type { Connection } from "./connection.js";
import { createDenseTransfer, type DenseTransfer } from "./dense-transfer.js";
import { RemoteTables } from "./remote-tables.js";

/** An upload, in progress, of one slice's dense gradient. */
export interface Push {
  /** Sends one of the layout's buckets, which must be finished. They come in order. */
  offer(bucket: number): void;
  /** Sends the rest, and resolves when the servers have all of it. */
  finish(): Promise<unknown>;
}

export interface GradientNorms {
  readonly action: StepAction;
  readonly isDiscarded: boolean;
  /** The squared norms of the blocks that were pushed, and of the tables. */
  readonly blockSquaredNorms: Float32Array;
  readonly tableSquares: Float32Array;
}

type PullOptions = Omit<SentPullRequest, "header" | "fragment"> & { readonly fragment?: Fragment };

/** The loss scale after the last step, and whether that step was skipped. */
export interface StepOutcome {
  readonly lossScale: number[];
  readonly isSkipped: boolean;
}

export class RemoteParameters {
  readonly #shards: readonly { server: Connection; span: Span }[];
  /** The bytes of a value on the wire. */
  readonly #width: number;
  #vectorOps = 0;

  /** `layout` has the dense parameters that the servers hold, and `weights` takes those that they send. */
  static async create(
    client: ParameterClient,
    layout: ParameterLayout,
    weights: BlockVector,
    { optimizer, wire }: { optimizer: OptimizerOptions; wire: WireType },
  ): Promise<RemoteParameters> {
    const { device } = weights;
    const stores = layout.tables.flatMap((table) => storesOf(table, optimizer));
    const tables = new RemoteTables(client.connections, stores, device, wire);
    return new RemoteParameters(
      client,
      layout,
      wire,
      await createDenseTransfer(device, weights, layout.size, wire),
      tables,
    );
  }

  private constructor(
    readonly client: ParameterClient,
    private readonly layout: ParameterLayout,
    wire: WireType,
    private readonly dense: DenseTransfer,
    readonly tables: RemoteTables,
  ) {
    this.#width = widthOfWire(wire);
    this.#shards = client.connections.map((server, i, all) => ({ server, span: layout.shard(i, all.length) }));
  }

  get rankState(): DenseTransfer["rankState"] {
    return this.dense.rankState;
  }

  async write({ vector, offset, values }: StatePiece): Promise<void> {
    await this.#across({ offset, size: values.length }, (server, part) => {
      const own = values.subarray(part.offset - offset, part.offset - offset + part.size);
      return server.call("Write", { vector, offset: part.offset, values: asBytes(own) });
    });
  }

  /** Tells the servers that their first state is complete. */
  async start(lossScale = UNSCALED): Promise<void> {
    const request = { lossScale: [...lossScale] };
    await Promise.all(this.#shards.map(({ server }) => server.call("Start", request)));
  }

  async read(vector: string, span: Span): Promise<Float32Array> {
    const replies = await this.#across(span, (server, part) => server.call("Read", { vector, ...part }));
    return joinArrays(replies.map(({ values }) => toFloats(values)));
  }

  /** Copies one of the servers' vectors, in f32 whatever the wire. */
  async copy(vector: string, to: BlockVector): Promise<void> {
    for (const piece of piecesOf({ offset: 0, size: this.layout.size }, PIECE_SIZE))
      to.write(piece.offset, await this.read(vector, piece));
  }

  push(slice: number, gradients: HostView, fragment = ALL_PIECES): Push {
    const { buckets } = this.layout;
    const { header } = this.#shards[0].server;
    const width = this.#width;
    // A bucket is read at once, unless only some of its pieces are wanted.
    const partsOf = (bucket: Span): Span[] =>
      fragment.count === 1 ? [bucket] : alignedPieces(bucket).filter(({ offset }) => isInFragment(offset, fragment));
    const reads = buckets.map((bucket) => partsOf(bucket).map((span) => ({ span, bytes: new Deferred<Uint8Array>() })));
    const piecesFor = (shard: Span): (Span & { read: (typeof reads)[0][0] })[] =>
      reads.flat().flatMap((read) => alignedPieces(overlap(read.span, shard)).map((piece) => ({ ...piece, read })));
    async function* requests(pieces: ReturnType<typeof piecesFor>): AsyncGenerator<SentPushRequest> {
      for (const { offset, size, read } of pieces) {
        const values = subarrayOf(await read.bytes.promise, width, { offset: offset - read.span.offset, size });
        yield { header, slice, offset, values: asBytes(values) };
      }
    }
    const calls = this.#shards.flatMap(({ server, span }) => {
      const pieces = piecesFor(span);
      const lanes = this.#lanesFor(server, span);
      return range(Math.min(lanes, pieces.length)).map((lane) => {
        const own = pieces.filter((_, i) => i % lanes === lane);
        return server.stream("Push", requests(own), undefined, { bytes: span.size * width });
      });
    });
    const sent = inBackground(Promise.all(calls));
    let offered = 0;
    const offer = (last: number): void => {
      for (; offered <= last; offered++)
        for (const { span, bytes } of reads[offered]) bytes.resolve(this.dense.download(gradients, span));
    };
    const finish = (): Promise<unknown> => {
      offer(buckets.length - 1);
      return sent;
    };
    return { offer, finish };
  }

  /** Pushes the tables' gradients that a slice has just left on the device. */
  pushLookups(step: TrainableStep, slice: number): Promise<unknown> {
    return Promise.all(
      gradientLookups(step, slice).map(({ lookup, sumOrder }) => this.tables.pushLookup(lookup, sumOrder)),
    );
  }

  pushRows(gradients: readonly OrderedGradient[]): Promise<unknown> {
    return Promise.all(gradients.map(({ table, sumOrder, gradient }) => this.tables.push(table, sumOrder, gradient)));
  }

  async finishBatch(request: Omit<SentFinishBatchRequest, "header">): Promise<GradientNorms> {
    const replies = await this.client.finishBatch(request);
    const { action, isDiscarded } = replies[0];
    const tableSums = replies.map((reply) => reply.tableSquares);
    return {
      action,
      isDiscarded,
      blockSquaredNorms: joinArrays(replies.map(({ squaredNorms }) => toFloats(squaredNorms))),
      tableSquares: Float32Array.from(this.layout.tables, (_, i) =>
        squaredNormOf(tableSums.map((sums) => sums.slice(i * EXPONENTS))),
      ),
    };
  }

  /** Moves the servers on to `step`, and takes their weights unless the request omits them. */
  pull(request: PullOptions = {}, step = this.client.step): Promise<StepOutcome> {
    this.client.advanceTo(step);
    return this.#pull(request, step);
  }

  /** Pulls each piece's next weights as soon as its gradient is summed. If the step is then skipped, they must be pulled again. */
  pullEarly({ pass, plateaus }: Clock): Promise<unknown> {
    return inBackground(this.#pull({ isEarly: true, pass, plateaus }, this.client.step + 1));
  }

  /** Runs operations on the servers' L-BFGS vectors, and adds up each one's results in the order of the blocks. */
  async runVectorOps(operations: readonly Operation[]): Promise<number[]> {
    const request = { sequence: this.#vectorOps++, operations: [...operations] };
    const replies = await Promise.all(this.#shards.map(({ server }) => server.call("RunVectorOps", request)));
    return operations.map((_, i) => replies.flatMap(({ results }) => results[i].blocks).reduce((a, b) => a + b, 0));
  }

  async #pull({ fragment = ALL_PIECES, ...request }: PullOptions, step: number): Promise<StepOutcome> {
    let outcome: StepOutcome = { lossScale: [], isSkipped: false };
    const receive = ({ lossScale, isSkipped, offset, values }: PullReply): void => {
      if (lossScale.length > 0) outcome = { lossScale, isSkipped };
      else this.dense.upload(offset, values);
    };
    const pulls = this.#shards.flatMap(({ server, span }) => {
      const [lanes, bytes] = request.omitsWeights ? [1, 0] : [this.#lanesFor(server, span), span.size * this.#width];
      return range(lanes).map((lane) => {
        const share = { index: fragment.index + lane * fragment.count, count: lanes * fragment.count };
        const own = { ...request, header: { ...server.header, step }, fragment: share };
        // An early pull may last until the step is over, which takes a push and a barrier.
        return server.stream("Pull", [own], receive, { bytes, timeouts: request.isEarly ? 3 : 1 });
      });
    });
    await Promise.all(pulls);
    return outcome;
  }

  /** The calls that a shard's transfer is shared among. Each should have a few pieces. */
  #lanesFor(server: Connection, { size }: Span): number {
    return Math.max(1, Math.min(server.lanes, Math.floor(size / (2 * PIECE_SIZE))));
  }

  /** Calls each server that owns part of `span`, all at once. */
  #across<T>(span: Span, call: (server: Connection, part: Span) => Promise<T>): Promise<T[]> {
    const parts = this.#shards.map(({ server, span: owned }) => ({ server, part: overlap(span, owned) }));
    return Promise.all(parts.filter(({ part }) => part.size > 0).map(({ server, part }) => call(server, part)));
  }
}
