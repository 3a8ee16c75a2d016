// A trainer's place in a cluster: its connections to all the servers, which succeed or fail as one.

import { setTimeout } from "node:timers/promises";
import type { Plan } from "../proto/index.js";
import { type Address, Refusal } from "../rpc/index.js";
import { Connection } from "./connection.js";
import { awaitOthers, Failure, type Patience } from "./waiting.js";

export interface Enrolment extends Patience {
  readonly servers: readonly Address[];
  /** A digest of the job and its data. */
  readonly job: string;
  readonly trainer: number;
  readonly trainers: number;
  /** From trainer 0 only. */
  readonly plan?: Plan;
}

/** How long a trainer that is leaving waits for the servers to take note. */
const FAREWELL_MS = 1500;

export class ParameterClient {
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
      isAdmitted = true;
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
    this.connections = servers.map((address, shard) => {
      const join = { job, trainer, trainers, shard, shards: servers.length, timeoutSeconds, plan };
      return new Connection(address, join, this.#failure);
    });
  }

  /** The sums of a list of numbers from every trainer. All must make the same calls, at the same steps. */
  sum(step: number, values: readonly number[]): Promise<number[]> {
    const { job, trainer } = this.enrolment;
    return this.connections[0].sum({ stamp: { job, trainer, step }, values: [...values], turn: this.#sums++ });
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
    await Promise.race([farewell, setTimeout(FAREWELL_MS, undefined, { ref: false })]);
    for (const connection of this.connections) connection.close();
  }
}
