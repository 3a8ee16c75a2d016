// A trainer's place in a cluster: its connections to all the servers, which succeed or fail as one.

import type { Plan, SentPlan, Stamp } from "../proto/index.js";
import { range } from "../compute/index.js";
import {
  type Address,
  awaitOthers,
  type Carrier,
  Failure,
  Http2Carrier,
  type Patience,
  Refusal,
} from "../rpc/index.js";
import { ThreadCarrier, toBytes, toFloats, within } from "../rpc/index.js";
import { Connection } from "./connection.js";
import type { Team } from "./updater.js";

export interface Enrolment extends Patience {
  readonly servers: readonly Address[];
  /** A digest of the job and its data. */
  readonly job: string;
  readonly trainer: number;
  readonly trainers: number;
  /** From trainer 0 only. */
  readonly plan?: SentPlan;
  /** The most that may carry dense vectors, beside this one. */
  readonly threads: number;
}

/** How long a trainer that is leaving waits for the servers to take note. */
const FAREWELL_MS = 1500;

export class ParameterClient implements Team {
  /** The step that the servers are at. */
  step = 0;
  readonly #carriers: readonly Carrier[];
  readonly connections: readonly Connection[];
  readonly #failure = new Failure();
  #sums = 0;

  /**
   * Joins the job, waits for all its trainers, does `work` with trainer 0's plan, and leaves. A failure anywhere in the
   * job rejects this at once with its cause, and a failure of `work` is passed on to all the others.
   */
  static async attend<T>(enrolment: Enrolment, work: (client: ParameterClient, plan: Plan) => Promise<T>): Promise<T> {
    const client = new ParameterClient(enrolment);
    let failure = "";
    let isAdmitted = false;
    try {
      const plan = await client.#admission();
      [isAdmitted, client.step] = [true, plan.step];
      return await client.#failure.guard(work(client, plan));
    } catch (error) {
      // A trainer that was turned away was never part of the job, and must not fail it.
      if (isAdmitted || !(error instanceof Refusal)) failure = client.#blame(error as Error);
      throw error;
    } finally {
      await client.#leave(failure);
    }
  }

  private constructor(readonly enrolment: Enrolment) {
    const { servers, job, trainer, trainers, timeoutSeconds, plan = null } = enrolment;
    const [near, threads] = [new Http2Carrier(), range(Math.min(enrolment.threads, servers.length))];
    const others = threads.map(() => new ThreadCarrier());
    this.#carriers = [near, ...others];
    this.connections = servers.map((address, shard) => {
      const join = { job, trainer, trainers, shard, shards: servers.length, timeoutSeconds, plan };
      return new Connection(address, join, this.#failure, { near, far: others[shard % others.length] ?? near });
    });
  }

  get stamp(): Stamp {
    return { job: this.enrolment.job, trainer: this.enrolment.trainer, step: this.step };
  }

  async sum(terms: readonly number[]): Promise<number[]> {
    return (await this.connections[0].call("Sum", { stamp: this.stamp, terms: [...terms], turn: this.#sums++ })).totals;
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
    return (await awaitOthers(plans, missing, this.enrolment))[0];
  }

  /** News from elsewhere is passed on as it came; this trainer's own failure gets its name. */
  #blame(error: Error): string {
    return error === this.#failure.error ? error.message : `trainer ${this.enrolment.trainer} failed: ${error.message}`;
  }

  async #leave(failure: string): Promise<void> {
    for (const connection of this.connections) connection.leave(failure);
    const farewell = Promise.all(this.connections.map(({ closed }) => closed.promise));
    await within(FAREWELL_MS, farewell);
    for (const connection of this.connections) connection.close();
    for (const carrier of this.#carriers) carrier.close();
  }
}
