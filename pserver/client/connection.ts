// A trainer's link to one server: its membership stream, and the calls of a step.

import { services } from "../../proto/index.js";
import type {
  JobPlan,
  Leave,
  MembershipUpdate,
  ParameterServerDefinition,
  RequestHeader,
  SentJoin,
  SentMembershipRequest,
} from "../../proto/index.js";
import { errorFrom, formatAddress, openStream, runCall, unaryCall } from "../../rpc/index.js";
import type { Address, Method, Receiver, Stream, Transport } from "../../rpc/index.js";
import { Deferred, type FailureSignal, formatRanks, type Phase, type Phases } from "../../util/index.js";

export type Name = keyof ParameterServerDefinition;
export type Request<N extends Name> = Parameters<ParameterServerDefinition[N]["requestSerialize"]>[0];
export type Reply<N extends Name> = ReturnType<ParameterServerDefinition[N]["responseDeserialize"]>;
export type Requests<N extends Name> = Iterable<Request<N>> | AsyncIterable<Request<N>>;

/** A call's deadline falls this long after the server's own, whose error can name who was missing. */
const GRACE_SECONDS = 10;

/** A call's time is the wire's, unless it waits for the other trainers or goes on beside training. */
const PHASES: Partial<Record<Name, Phase>> = {
  FinishBatch: "waiting",
  AllReduce: "waiting",
  Claim: "waiting",
  SaveShard: "host",
};

/** Fewer bytes than this do not repay the way through network threads. */
const MIN_THREADED_BYTES = 1 << 18;

/** What all of a trainer's connections share. */
interface ClientContext {
  readonly failure: FailureSignal;
  /** Accounts for a call's time. */
  readonly during: Phases["during"];
  readonly header: () => RequestHeader;
  readonly onUpdate: (update: MembershipUpdate) => void;
}

/** What the calls about tables need of a link to a server. */
export type ServerCalls = Pick<Connection, "name" | "header" | "timeoutSeconds" | "lanes" | "call" | "stream">;

export class Connection {
  /** Resolves once every trainer has joined this server. */
  readonly joined = new Deferred<JobPlan>();
  /** The processes that keep `joined` from resolving. */
  missing: string[];
  /** The server, in errors. */
  readonly name: string;
  readonly #closed: Promise<void>;
  /** The server's ports for large transfers. */
  #wirePorts: readonly number[] = [];
  #transfers = 0;
  #membership?: Stream<SentMembershipRequest, MembershipUpdate>;

  /** `control` carries the membership stream, `unary` the other calls, and those of `bulk` large transfers, in turn. */
  constructor(
    private readonly address: Address,
    private readonly join: SentJoin & { shard: number; timeoutSeconds: number },
    private readonly transports: { control: Transport; unary: Transport; bulk: readonly (() => Transport)[] },
    private readonly context: ClientContext,
  ) {
    this.name = `pserver ${join.shard} at ${formatAddress(address)}`;
    this.missing = [this.name];
    this.#closed = this.#runMembership();
  }

  get header(): RequestHeader {
    return this.context.header();
  }

  get timeoutSeconds(): number {
    return this.join.timeoutSeconds;
  }

  /** How many calls at once move the most bytes. */
  get lanes(): number {
    return Math.max(1, Math.min(this.transports.bulk.length, this.#wirePorts.length));
  }

  /** Makes a unary call, whose request gets the header of the current step. */
  call<N extends Name>(name: N, request: Request<N>): Promise<Reply<N>> {
    const whole = { header: this.header, ...request };
    return this.#run(name, 0, (stream) => unaryCall(stream, this.timeoutSeconds + GRACE_SECONDS, whole));
  }

  /**
   * Makes a streaming call of about `bytes`, which may take as long as some number of the job's `timeouts`. A request's shared memory must
   * not change until it ends. A reply's bytes are valid until the receiver returns.
   */
  stream<N extends Name>(
    name: N,
    requests: Requests<N>,
    receiver: Receiver<Reply<N>> = () => {},
    { bytes = 0, timeouts = 1 } = {},
  ): Promise<void> {
    const seconds = timeouts * this.timeoutSeconds + GRACE_SECONDS;
    return this.#run(name, bytes, (stream) => runCall(stream, seconds, requests, receiver));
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

  /** Opens a call of about `bytes` for `use`, accounts for its time, and fails the job if it fails. */
  async #run<N extends Name, Result>(
    name: N,
    bytes: number,
    use: (stream: Stream<Request<N>, Reply<N>>) => Promise<Result>,
  ): Promise<Result> {
    const [transport, address] = bytes < MIN_THREADED_BYTES ? [this.transports.unary, this.address] : this.#nextLane();
    const { failure, during } = this.context;
    const method = services().ParameterServer[name] as Method<Request<N>, Reply<N>>;
    const done = during(PHASES[name] ?? "wire", () => use(openStream(transport, address, method)));
    return failure.guard(done.catch((error: unknown) => Promise.reject(failure.set(errorFrom(this.name, error)))));
  }

  #nextLane(): [Transport, Address] {
    const { address, transports, join } = this;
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
      this.context.failure.set(errorFrom(this.name, error));
    } finally {
      this.#membership = undefined;
    }
  }
}
