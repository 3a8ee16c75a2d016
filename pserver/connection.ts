// A trainer's link to one server: its membership there, and the calls of a step.

import type { ClientDuplexStream } from "@grpc/grpc-js";
import {
  type Join,
  type Leave,
  type Notice,
  type ParameterServerClient,
  type ParameterServerDefinition,
} from "../proto/index.js";
import { type Plan, type SentJoin, type SentPresence, services } from "../proto/index.js";
import { type Address, type Carrier, complete, connect, Deferred, errorFrom, type Failure } from "../rpc/index.js";
import { formatAddress, type Method, open, whenReady } from "../rpc/index.js";
import { nameTrainers } from "./membership.js";
import type { Phases } from "./phases.js";

type Name = keyof ParameterServerDefinition;
type Request<N extends Name> = Parameters<ParameterServerDefinition[N]["requestSerialize"]>[0];
type Reply<N extends Name> = ReturnType<ParameterServerDefinition[N]["responseDeserialize"]>;

/** A call's deadline falls this long after the server's own, whose error can name who was missing. */
const GRACE_SECONDS = 10;

/** The calls that carry little, and that a server answers when the other trainers have caught up. */
const BARRIERS: readonly Name[] = ["FinishBatch", "Sum", "Claim"];

export class Connection {
  /** Resolves once every trainer has joined this server. */
  readonly admitted = new Deferred<Plan>();
  /** Resolves when the server has closed the membership, for any reason. */
  readonly closed = new Deferred<void>();
  /** Who keeps `admitted` from resolving. */
  missing: string[];
  readonly #name: string;
  readonly #client: ParameterServerClient;
  #membership?: ClientDuplexStream<SentPresence, Notice>;

  /** `near` carries calls on this thread, and `far` those that stream a dense vector. */
  constructor(
    private readonly address: Address,
    private readonly join: Omit<Join, "plan"> & Pick<SentJoin, "plan">,
    private readonly failure: Failure,
    private readonly carriers: { near: Carrier; far: Carrier },
    private readonly watch: { leaseSeconds?: number; onNotice(notice: Notice): void },
    private readonly phases: Phases,
  ) {
    this.#name = `pserver ${join.shard} at ${formatAddress(address)}`;
    this.missing = [this.#name];
    this.#client = connect(address, services().ParameterServer, watch) as ParameterServerClient;
    whenReady(this.#client, address, this.#attend.bind(this), (status) => failure.set(errorFrom(this.#name, status)));
  }

  async call<N extends Name>(name: N, request: Request<N>): Promise<Reply<N>> {
    let only: Reply<N> | undefined;
    await this.#complete(this.carriers.near, name, [request], (reply) => (only = reply));
    return only!;
  }

  /** A reply's bytes are good until `receive` returns. */
  stream<N extends Name>(
    name: N,
    requests: Iterable<Request<N>> | AsyncIterable<Request<N>>,
    receive: (reply: Reply<N>) => void = () => {},
  ): Promise<void> {
    return this.#complete(this.carriers.far, name, requests, receive);
  }

  /** Tells the server that this trainer is done, or why the job has failed. `closed` follows. */
  leave(leave: Leave): void {
    if (this.#membership) this.#membership.write({ leave });
    else this.closed.resolve();
  }

  close(): void {
    this.#membership?.cancel();
    this.#client.close();
  }

  #attend(): void {
    const membership = (this.#membership = this.#client.attend());
    membership.write({ join: this.join });
    membership.on("data", (notice: Notice) => {
      this.missing = notice.missing.map((rank) => nameTrainers([rank]));
      if (notice.plan) this.admitted.resolve(notice.plan);
      this.watch.onNotice(notice);
    });
    membership.on("error", (error) => this.failure.set(errorFrom(this.#name, error)));
    membership.on("status", () => {
      this.#membership = undefined;
      this.closed.resolve();
    });
  }

  #complete<N extends Name>(
    carrier: Carrier,
    name: N,
    requests: Iterable<Request<N>> | AsyncIterable<Request<N>>,
    receive: (reply: Reply<N>) => void,
  ): Promise<void> {
    const done = this.phases.during(BARRIERS.includes(name) ? "waiting" : "wire", () => {
      const stream = open(carrier, this.address, services().ParameterServer[name] as Method<Request<N>, Reply<N>>);
      return complete(stream, this.join.timeoutSeconds + GRACE_SECONDS, requests, receive);
    });
    return this.failure.guard(
      done.catch((error: unknown) => Promise.reject(this.failure.set(errorFrom(this.#name, error)))),
    );
  }
}
