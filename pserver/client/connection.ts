// A trainer's link to one server: its membership there, and the calls of a step.

import { services } from "../../proto/index.js";
import type {
  Join,
  Leave,
  Notice,
  ParameterServerDefinition,
  Plan,
  SentJoin,
  SentPresence,
} from "../../proto/index.js";
import { complete, errorFrom, formatAddress, open } from "../../rpc/index.js";
import type { Address, Carrier, Method, Stream } from "../../rpc/index.js";
import { Deferred, type FailureSignal, type Phases } from "../../util/index.js";
import { nameTrainers } from "../server/membership.js";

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
  #membership?: Stream<SentPresence, Notice>;

  /** `control` carries the membership, `near` calls on this thread, and `far` those that stream a dense vector. */
  constructor(
    private readonly address: Address,
    private readonly join: Omit<Join, "plan"> & Pick<SentJoin, "plan">,
    private readonly failure: FailureSignal,
    private readonly carriers: { control: Carrier; near: Carrier; far: Carrier },
    private readonly onNotice: (notice: Notice) => void,
    private readonly phases: Phases,
  ) {
    this.#name = `pserver ${join.shard} at ${formatAddress(address)}`;
    this.missing = [this.#name];
    void this.#attend();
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

  /** Has trainer 0 told that this trainer waits for a checkpoint, in order to stop. */
  askToStop(): void {
    void this.#membership?.write({ isStopping: true });
  }

  /** Tells the server that this trainer is done, or why the job has failed. `closed` follows. */
  leave(leave: Leave): void {
    if (this.#membership) void this.#membership.write({ leave });
    else this.closed.resolve();
  }

  async #attend(): Promise<void> {
    const { control } = this.carriers;
    try {
      await control.reach(this.address);
      const membership = open(control, this.address, services().ParameterServer.Attend);
      this.#membership = membership;
      void membership.write({ join: this.join });
      for (let notice; (notice = await membership.read());) {
        this.missing = notice.missing.map((rank) => nameTrainers([rank]));
        if (notice.plan) this.admitted.resolve(notice.plan);
        this.onNotice(notice);
      }
    } catch (error) {
      this.failure.set(errorFrom(this.#name, error));
    } finally {
      this.#membership = undefined;
      this.closed.resolve();
    }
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
