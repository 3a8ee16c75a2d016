// A trainer's link to one server: its membership stream, and the calls of a step.

import { services } from "../../proto/index.js";
import type {
  JobPlan,
  Leave,
  MembershipUpdate,
  RequestHeader,
  SentJoin,
  SentMembershipRequest,
} from "../../proto/index.js";
import { errorFrom, openStream } from "../../rpc/index.js";
import type { Address, Stream, Transport } from "../../rpc/index.js";
import { Deferred, type FailureSignal, formatRanks, type Phase, type Phases } from "../../util/index.js";
import { type Name, ServerCalls } from "./server-calls.js";

/** A call's deadline falls this long after the server's own, whose error can name who was missing. */
const GRACE_SECONDS = 10;

/** A call's time is the wire's, unless it waits for the other trainers or goes on beside training. */
const PHASES: Partial<Record<Name, Phase>> = {
  FinishBatch: "waiting",
  AllReduce: "waiting",
  Claim: "waiting",
  SaveShard: "host",
};

/**
 * The way through network threads adds to a call's latency. That pays once a trainer has this many bytes to exchange
 * with all the servers, or a server with all the trainers.
 */
const MIN_THREADED_BYTES = 1 << 22;

/** What all of a trainer's connections share. */
interface ClientContext {
  readonly failure: FailureSignal;
  /** Accounts for a call's time. */
  readonly during: Phases["during"];
  readonly header: () => RequestHeader;
  readonly onUpdate: (update: MembershipUpdate) => void;
}

export class Connection extends ServerCalls {
  /** Resolves once every trainer has joined this server. */
  readonly joined = new Deferred<JobPlan>();
  /** The processes that keep `joined` from resolving. */
  missing: string[];
  readonly #closed: Promise<void>;
  /** The server's ports for large transfers. */
  #wirePorts: readonly number[] = [];
  #transfers = 0;
  #membership?: Stream<SentMembershipRequest, MembershipUpdate>;

  /** `control` carries the membership stream, `unary` the other calls, and those of `bulk` large transfers, in turn. */
  constructor(
    address: Address,
    private readonly join: SentJoin & { shard: number; timeoutSeconds: number },
    private readonly transports: { control: Transport; unary: Transport; bulk: readonly (() => Transport)[] },
    private readonly context: ClientContext,
  ) {
    super(address, join.shard, context.failure);
    this.missing = [this.name];
    this.#closed = this.#runMembership();
  }

  get header(): RequestHeader {
    return this.context.header();
  }

  get timeoutSeconds(): number {
    return this.join.timeoutSeconds;
  }

  get lanes(): number {
    return Math.max(1, Math.min(this.transports.bulk.length, this.#wirePorts.length));
  }

  requestStop(): void {
    void this.#membership?.write({ isStopping: true });
  }

  /** Tells the server that this trainer is done, or why the job has failed. Resolves when it has closed the stream. */
  async leave(leave: Partial<Leave>): Promise<void> {
    if (!this.#membership) return;
    void this.#membership.write({ leave });
    await this.#closed;
  }

  protected deadlineSeconds(timeouts: number): number {
    return timeouts * this.timeoutSeconds + GRACE_SECONDS;
  }

  protected override timed<Result>(name: Name, call: () => Promise<Result>): Promise<Result> {
    return this.context.during(PHASES[name] ?? "wire", call);
  }

  protected route(bytes: number): [Transport, Address] {
    const { address, transports, join } = this;
    if (bytes * Math.max(join.shards!, join.trainers!) < MIN_THREADED_BYTES) return [transports.unary, address];
    const lane = this.#transfers++ % this.lanes;
    // Trainers spread their connections over the server's threads.
    const port = this.#wirePorts.at((join.trainer! * this.lanes + lane) % this.#wirePorts.length) ?? address.port;
    return [transports.bulk[lane](), { ...address, port }];
  }

  async #runMembership(): Promise<void> {
    const { control } = this.transports;
    try {
      await control.waitForReady(this.address);
      const membership = openStream(control, this.address, services().ParameterServer.Connect);
      this.#membership = membership;
      void membership.write({ join: this.join });
      for (let update; (update = await membership.read());) {
        this.missing = update.missing.map((rank) => formatRanks([rank]));
        this.#wirePorts = update.wirePorts;
        if (update.plan) this.joined.resolve(update.plan);
        this.context.onUpdate(update);
      }
    } catch (error) {
      this.failure.set(errorFrom(this.name, error));
    } finally {
      this.#membership = undefined;
    }
  }
}
