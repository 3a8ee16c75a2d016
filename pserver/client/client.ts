// A trainer's place in a cluster: its connections to all the servers, which succeed or fail as one.

import { DeviceLostError, range } from "../../compute/index.js";
import type { Leave, Notice, Plan, SentPlan, Stamp } from "../../proto/index.js";
import {
  DEFAULT_LEASE_SECONDS,
  Http2Carrier,
  PeerLostError,
  PreconditionError,
  ThreadCarrier,
  toBytes,
  toFloats,
} from "../../rpc/index.js";
import type { Address, Carrier } from "../../rpc/index.js";
import { Deferred, FailureSignal, Phases, waitForPeers, type WaitOptions, withTimeout } from "../../util/index.js";
import type { ProcessGroup } from "../updater.js";
import { Connection } from "./connection.js";

export interface Enrolment extends WaitOptions {
  readonly servers: readonly Address[];
  /** A digest of the job and its data. */
  readonly job: string;
  readonly trainer: number;
  readonly trainers: number;
  /** From trainer 0 only. */
  readonly plan?: SentPlan;
  /** The most that may carry dense vectors, beside this one. */
  readonly threads: number;
  readonly generation?: number;
  readonly leaseSeconds?: number;
  /** For the others to join, if that is not as long as for a step. */
  readonly admissionSeconds?: number;
  /** The generation's, if anything else may set it. */
  readonly failure?: FailureSignal;
  readonly onNotice?: (notice: Notice) => void;
  /** Is given the time that calls take. */
  readonly phases?: Phases;
}

/** How long a trainer that is leaving waits for the servers to take note. */
const FAREWELL_MS = 1500;

export class ParameterClient implements ProcessGroup {
  /** The step that the servers are at. */
  step = 0;
  /** Set when the generation is about to end with its last step in a checkpoint. */
  isSaved = false;
  readonly #carriers: readonly Carrier[];
  readonly connections: readonly Connection[];
  readonly #failure: FailureSignal;
  readonly #over = new Deferred<void>();
  #sums = 0;

  /**
   * Joins the job, waits for all its trainers, does `work` with trainer 0's plan, and leaves. A failure anywhere in the
   * job rejects this at once with its cause, and a failure of `work` is passed on to all the others.
   */
  static async attend<T>(enrolment: Enrolment, work: (client: ParameterClient, plan: Plan) => Promise<T>): Promise<T> {
    const client = new ParameterClient(enrolment);
    let leave: Omit<Leave, "isSaved"> = { failure: "", isLoss: false };
    let plan: Plan | undefined;
    try {
      plan = await client.#admission();
      client.step = plan.step;
      const result = await client.#failure.guard(work(client, plan));
      // Until trainer 0 has saved the model, a loss may still call for another generation.
      if (plan.recovery?.restarts && enrolment.trainer > 0) await client.#failure.guard(client.#over.promise);
      return result;
    } catch (error) {
      // A trainer that was turned away was never part of the job, and must not fail it.
      if (!plan && error instanceof PreconditionError) throw error;
      // A server that has been replaced, or has gone on without this trainer, refuses its calls.
      const cause =
        plan?.recovery?.restarts && error instanceof PreconditionError
          ? new PeerLostError(error.message)
          : (error as Error);
      leave = {
        failure: client.#blame(error as Error),
        isLoss: cause instanceof PeerLostError || cause instanceof DeviceLostError,
      };
      client.#failure.set(cause);
      throw cause;
    } finally {
      await client.#leave({ ...leave, isSaved: client.isSaved });
    }
  }

  private constructor(readonly enrolment: Enrolment) {
    const { servers, job, trainer, trainers, timeoutSeconds, plan = null, generation = 0, leaseSeconds } = enrolment;
    this.#failure = enrolment.failure ?? new FailureSignal();
    const onNotice = (notice: Notice): void => (notice.isOver ? this.#over.resolve() : enrolment.onNotice?.(notice));
    const near = new Http2Carrier();
    const threads = range(Math.min(enrolment.threads, servers.length));
    const others = threads.map(() => new ThreadCarrier());
    // Pings have a thread of their own, so that a trainer which is busy is not taken for one which is lost.
    const control = new ThreadCarrier({
      leaseSeconds: leaseSeconds ?? DEFAULT_LEASE_SECONDS,
      busySeconds: timeoutSeconds,
    });
    this.#carriers = [control, near, ...others];
    this.connections = servers.map((address, shard) => {
      const join = { job, trainer, trainers, shard, shards: servers.length, timeoutSeconds, plan, generation };
      return new Connection(
        address,
        join,
        this.#failure,
        { control, near, far: others[shard % others.length] ?? near },
        onNotice,
        enrolment.phases ?? new Phases(),
      );
    });
  }

  get stamp(): Stamp {
    const { job, trainer, generation = 0 } = this.enrolment;
    return { job, trainer, generation, step: this.step };
  }

  async sum(terms: readonly number[]): Promise<number[]> {
    return (await this.connections[0].call("Sum", { stamp: this.stamp, terms: [...terms], turn: this.#sums++ })).totals;
  }

  /** Has trainer 0 told that this trainer waits for a checkpoint, in order to stop. */
  askToStop(): void {
    this.connections[0].askToStop();
  }

  hand(taker: number, values: Float32Array): Promise<unknown> {
    return this.connections[0].call("Hand", { stamp: this.stamp, taker, values: toBytes(values) });
  }

  async take(giver: number): Promise<Float32Array> {
    return toFloats((await this.connections[0].call("Take", { stamp: this.stamp, giver })).values);
  }

  async #admission(): Promise<Plan> {
    const plans = this.#failure.guard(Promise.all(this.connections.map(({ admitted }) => admitted.promise)));
    const missing = (): string => [...new Set(this.connections.flatMap((connection) => connection.missing))].join(", ");
    const { onWait, timeoutSeconds, admissionSeconds = timeoutSeconds } = this.enrolment;
    return (await waitForPeers(plans, missing, { onWait, timeoutSeconds: admissionSeconds }))[0];
  }

  /** News from elsewhere is passed on as it came; this trainer's own failure gets its name. */
  #blame(error: Error): string {
    return error === this.#failure.error || error instanceof PeerLostError
      ? error.message
      : `trainer ${this.enrolment.trainer} failed: ${error.message}`;
  }

  async #leave(leave: Leave): Promise<void> {
    for (const connection of this.connections) connection.leave(leave);
    const farewell = Promise.all(this.connections.map(({ closed }) => closed.promise));
    await withTimeout(farewell, FAREWELL_MS);
    for (const carrier of this.#carriers) carrier.close();
  }
}
