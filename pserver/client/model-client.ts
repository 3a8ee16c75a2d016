// A served model's links to the servers that hold its tables. They drop the rows when it closes, or its process ends.

import { randomUUID } from "node:crypto";
import type { Device } from "../../compute/index.js";
import type { StoreShape, TableConfig } from "../../optimizers/index.js";
import { type RequestHeader, type SentHoldTablesRequest, services } from "../../proto/index.js";
import {
  Code,
  DEFAULT_LEASE_SECONDS,
  errorFrom,
  Http2Transport,
  openStream,
  PeerLostError,
  ThreadTransport,
} from "../../rpc/index.js";
import type { Address, Status, Transport } from "../../rpc/index.js";
import { FailureSignal, inBackground, undoOnFailure, withTimeout } from "../../util/index.js";
import { RemoteTables } from "./remote-tables.js";
import { ServerCalls } from "./server-calls.js";

/** For a server that answers heartbeats, but not a call. */
const CALL_SECONDS = 60;

class ModelConnection extends ServerCalls {
  readonly lanes = 1;
  readonly timeoutSeconds = CALL_SECONDS;

  constructor(
    address: Address,
    shard: number,
    readonly header: RequestHeader,
    private readonly transport: Transport,
    failure: FailureSignal,
  ) {
    super(address, shard, failure);
  }

  /** Resolves once the server has allocated its shard. From then on, its loss is the model's failure. */
  async hold(control: Transport, request: SentHoldTablesRequest): Promise<void> {
    const stream = openStream(control, this.address, services().ParameterServer.HoldTables);
    const closed: Status = { code: Code.UNAVAILABLE, details: "it has dropped the tables" };
    void stream.write({ ...request, shard: this.shard });
    const late = (): Error => new PeerLostError(`${this.name} did not answer in time`);
    await withTimeout(stream.read(), 1000 * CALL_SECONDS, late).catch((error: Error & Partial<Status>) => {
      if (error.code !== Code.UNAVAILABLE) throw errorFrom(this.name, error);
      throw new PeerLostError(`${this.name} is unreachable (${error.details})`);
    });
    const fail = (cause: unknown): Error => this.failure.set(errorFrom(this.name, cause));
    void stream.read().then(() => fail(closed), fail);
  }

  protected deadlineSeconds(): number {
    return CALL_SECONDS;
  }

  protected route(): [Transport, Address] {
    return [this.transport, this.address];
  }
}

/** After one call has failed, or one server is lost, all calls fail with that cause. */
export class ModelClient {
  readonly tables: RemoteTables;
  readonly #failure = new FailureSignal();
  readonly #calls = new Http2Transport();
  /** Heartbeats have a thread of their own, so that a model which is busy is not taken for one which is lost. */
  readonly #control = new ThreadTransport({ leaseSeconds: DEFAULT_LEASE_SECONDS });
  readonly #connections: readonly ModelConnection[];

  /** Resolves with empty tables. It does not wait for a server that has yet to start. */
  static async open(
    addresses: readonly Address[],
    tables: readonly TableConfig[],
    device: Device,
  ): Promise<ModelClient> {
    const model = randomUUID();
    const shapes = tables.map(({ name, size, rows, capacity }) => ({ name, size, rows, capacity }));
    const stores = shapes.map(({ size, ...store }) => ({ ...store, vectors: new Map([["weight", size]]) }));
    const client = new ModelClient(addresses, model, stores, device);
    const request = { model, shards: addresses.length, tables: shapes.map((shape) => JSON.stringify(shape)) };
    const holding = client.#connections.map((connection) => connection.hold(client.#control, request));
    await undoOnFailure(Promise.all(holding), () => client.close());
    return client;
  }

  private constructor(addresses: readonly Address[], model: string, stores: readonly StoreShape[], device: Device) {
    const header = { job: model, trainer: 0, step: 0, generation: 0 };
    this.#connections = addresses.map(
      (address, shard) => new ModelConnection(address, shard, header, this.#calls, this.#failure),
    );
    this.tables = new RemoteTables(this.#connections, stores, device, "f32");
  }

  get error(): Error | undefined {
    return this.#failure.error;
  }

  /** Rejects with the first failure, and never resolves. */
  failed(): Promise<never> {
    return inBackground(this.#failure.guard(new Promise<never>(() => {})));
  }

  close(): void {
    this.#failure.set(new Error("the model has left its servers"));
    this.#calls.close();
    this.#control.close();
  }
}
