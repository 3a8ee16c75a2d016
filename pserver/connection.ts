// A trainer's link to one server: its membership there, and the calls of a step.

import type { CallOptions, ClientDuplexStream } from "@grpc/grpc-js";
import type { Span } from "../optimizers/index.js";
import { type Join, parameterServer, type ParameterServerClient, type Plan, type Presence } from "../proto/index.js";
import type {
  CountRowsReply,
  CountRowsRequest,
  FinishBatchReply,
  ListRowsReply,
  ListRowsRequest,
} from "../proto/index.js";
import type { PullRowsReply, PullRowsRequest, PushRowsRequest, WriteRowsRequest } from "../proto/index.js";
import type { ReceivedNotice, ReceivedPullReply, Stamp, SumRequest } from "../proto/index.js";
import { type Address, connect, errorFrom, formatAddress, replyTo, send, toBytes, toFloats } from "../rpc/index.js";
import type { Intent, StatePiece } from "./updater.js";
import { Deferred, type Failure, nameTrainers } from "./waiting.js";

/** A call's deadline falls this long after the server's own, whose error can name who was missing. */
const GRACE_SECONDS = 10;

export class Connection {
  /** Resolves once every trainer has joined this server. */
  readonly admitted = new Deferred<Plan>();
  /** Resolves when the server has closed the membership, for any reason. */
  readonly closed = new Deferred<void>();
  /** Who keeps `admitted` from resolving. */
  missing: string[];
  readonly #name: string;
  readonly #client: ParameterServerClient;
  #membership?: ClientDuplexStream<Presence, ReceivedNotice>;

  constructor(
    address: Address,
    private readonly join: Join,
    private readonly failure: Failure,
  ) {
    this.#name = `pserver ${join.shard} at ${formatAddress(address)}`;
    this.missing = [this.#name];
    this.#client = connect(address, parameterServer()) as ParameterServerClient;
    this.#client.waitForReady(Infinity, (unreachable) => (unreachable ? undefined : this.#attend()));
  }

  write(stamp: Stamp, { vector, offset, values }: StatePiece): Promise<unknown> {
    const request = { stamp, vector, piece: { offset, values: toBytes(values) } };
    return this.#call(replyTo((done) => this.#client.write(request, this.#options, done)));
  }

  start(stamp: Stamp, lossScale: Float32Array): Promise<unknown> {
    return this.#call(replyTo((done) => this.#client.start({ stamp, lossScale: [...lossScale] }, this.#options, done)));
  }

  async read(stamp: Stamp, vector: string, span: Span): Promise<Float32Array> {
    const reply = replyTo<{ values: Buffer }>((done) =>
      this.#client.read({ stamp, vector, ...span }, this.#options, done),
    );
    return toFloats((await this.#call(reply)).values);
  }

  push(
    stamp: Stamp,
    slice: number,
    spans: Iterable<Span>,
    read: (span: Span) => Promise<Float32Array>,
  ): Promise<unknown> {
    async function* requests(): AsyncGenerator<unknown> {
      for (const span of spans)
        yield { stamp, slice, piece: { offset: span.offset, values: toBytes(await read(span)) } };
    }
    return this.#call(replyTo((done) => send(this.#client.push(this.#options, done), requests()).catch(done)));
  }

  finishBatch(stamp: Stamp, pass: number, wish: Intent): Promise<FinishBatchReply> {
    return this.#call(replyTo((done) => this.#client.finishBatch({ stamp, pass, wish }, this.#options, done)));
  }

  pull(stamp: Stamp, squares: Float32Array, receive: (reply: ReceivedPullReply) => void): Promise<void> {
    return this.#call(this.#client.pull({ stamp, squares: toBytes(squares) }, this.#options).forEach(receive));
  }

  pullRows(request: Partial<PullRowsRequest>): Promise<PullRowsReply> {
    return this.#call(replyTo((done) => this.#client.pullRows(request, this.#options, done)));
  }

  pushRows(request: PushRowsRequest): Promise<unknown> {
    return this.#call(replyTo((done) => this.#client.pushRows(request, this.#options, done)));
  }

  writeRows(request: WriteRowsRequest): Promise<unknown> {
    return this.#call(replyTo((done) => this.#client.writeRows(request, this.#options, done)));
  }

  listRows(request: ListRowsRequest): Promise<ListRowsReply> {
    return this.#call(replyTo((done) => this.#client.listRows(request, this.#options, done)));
  }

  countRows(request: CountRowsRequest): Promise<CountRowsReply> {
    return this.#call(replyTo((done) => this.#client.countRows(request, this.#options, done)));
  }

  async sum(request: SumRequest): Promise<number[]> {
    const reply = replyTo<{ totals: number[] }>((done) => this.#client.sum(request, this.#options, done));
    return (await this.#call(reply)).totals;
  }

  /** Tells the server that this trainer is done, or why the job has failed. `closed` follows. */
  leave(failure: string): void {
    if (this.#membership) this.#membership.write({ leave: { failure } });
    else this.closed.resolve();
  }

  close(): void {
    this.#membership?.cancel();
    this.#client.close();
  }

  get #options(): CallOptions {
    return { deadline: Date.now() + (this.join.timeoutSeconds + GRACE_SECONDS) * 1000 };
  }

  #attend(): void {
    const membership = (this.#membership = this.#client.attend());
    membership.write({ join: this.join });
    membership.on("data", ({ missing, plan }: ReceivedNotice) => {
      this.missing = missing.map((rank) => nameTrainers([rank]));
      if (plan) this.admitted.resolve(plan);
    });
    membership.on("error", (error) => this.failure.set(errorFrom(this.#name, error)));
    membership.on("status", () => {
      this.#membership = undefined;
      this.closed.resolve();
    });
  }

  #call<Reply>(reply: Promise<Reply>): Promise<Reply> {
    return this.failure.guard(
      reply.catch((error: unknown) => Promise.reject(this.failure.set(errorFrom(this.#name, error)))),
    );
  }
}
