// A trainer's membership of a job: its connections to all the servers, which succeed or fail as one.

import { range } from "../../compute/index.js";
import type { FinishBatchReply, Leave, MembershipUpdate, SentFinishBatchRequest } from "../../proto/index.js";
import {
  DEFAULT_LEASE_SECONDS,
  Http2Transport,
  PeerLostError,
  PreconditionError,
  ThreadTransport,
  toFloats,
} from "../../rpc/index.js";
import type { Address, Transport } from "../../rpc/index.js";
import {
  asBytes,
  Deferred,
  FailureSignal,
  inBackground,
  Phases,
  waitForPeers,
  type WaitOptions,
  withTimeout,
} from "../../util/index.js";
import { isRecoverable } from "../errors.js";
import { decodeSharedPlan, encodePlan, type ServerPlan, type SharedPlan } from "../plan.js";
import type { ProcessGroup } from "../process-group.js";
import { Connection } from "./connection.js";

/** What the servers tell trainer 0 of the job's other processes. */
export interface MembershipChange {
  /** The initial ranks of trainers that are waiting to join. */
  readonly joining: readonly number[];
  /** The ranks that an asynchronous job has gone on without. */
  readonly lost: readonly number[];
  /** A process, such as "pserver 1", that has been asked to stop and waits for a checkpoint. Empty if there is none. */
  readonly stopping: string;
}

interface ConnectOptions extends WaitOptions {
  readonly servers: readonly Address[];
  /** A digest of the job and its data. */
  readonly job: string;
  readonly rank: number;
  readonly trainers: number;
  /** From trainer 0 only. */
  readonly plan?: ServerPlan;
  /** The most worker threads that may carry large transfers. */
  readonly threads: number;
  readonly generation?: number;
  readonly leaseSeconds?: number;
  /** The timeout for the other trainers to join, if it differs from a step's. */
  readonly joinSeconds?: number;
  /** The generation's failure, if anything else may set it. */
  readonly failure?: FailureSignal;
  readonly onChange?: (change: MembershipChange) => void;
  /** Accounts for the time that calls take. */
  readonly phases?: Phases;
}

/** How long a trainer that is leaving waits for the servers to acknowledge that. */
const LEAVE_TIMEOUT_MS = 1500;

/** As a process group, it reaches the other trainers through server 0. */
export class ParameterClient implements ProcessGroup {
  readonly connections: readonly Connection[];
  /** Trainer 0's plan, once `connect` has resolved. */
  plan!: SharedPlan;
  #step = 0;
  #busyMs: readonly number[] = [];
  readonly #transports: Transport[];
  readonly #failure: FailureSignal;
  readonly #leaderLeft = new Deferred<void>();
  #allReduces = 0;
  readonly #phases: Phases;
  #isOverlapped = false;
  #isClosed = false;

  /** Joins the job, and resolves once all its trainers have. The caller ends with `leave` or `abort`. */
  static async connect(options: ConnectOptions): Promise<ParameterClient> {
    const client = new ParameterClient(options);
    const { connections } = client;
    const { onWait, timeoutSeconds, joinSeconds = timeoutSeconds } = options;
    const plans = client.#failure.guard(Promise.all(connections.map(({ joined }) => joined.promise)));
    const missing = (): string => [...new Set(connections.flatMap((connection) => connection.missing))].join(", ");
    try {
      client.plan = decodeSharedPlan((await waitForPeers(plans, missing, { onWait, timeoutSeconds: joinSeconds }))[0]);
    } catch (error) {
      if (!(error instanceof PreconditionError)) throw await client.abort(error as Error);
      // A trainer that was refused was never part of the job, and must not fail it.
      await client.#close({});
      throw error;
    }
    client.#step = client.plan.position.step;
    return client;
  }

  private constructor(readonly options: ConnectOptions) {
    const { servers, job, rank: trainer, trainers, timeoutSeconds, generation = 0 } = options;
    const { leaseSeconds = DEFAULT_LEASE_SECONDS, failure = new FailureSignal(), phases = new Phases() } = options;
    this.#failure = failure;
    const unary = new Http2Transport();
    // A thread starts when it is first used.
    const threads = range(options.threads).map(() => {
      let thread: Transport | undefined;
      return (): Transport => {
        if (!thread && this.#isClosed) throw new Error("the connection closed");
        if (!thread) this.#transports.push((thread = new ThreadTransport({ writesAhead: true })));
        return thread;
      };
    });
    // Heartbeats have a thread of their own, so that a trainer which is busy is not taken for one which is lost.
    const control = new ThreadTransport({ leaseSeconds, busySeconds: timeoutSeconds });
    this.#transports = [control, unary];
    const plan = options.plan && encodePlan(options.plan);
    const onUpdate = (update: MembershipUpdate): void =>
      update.isOver ? this.#leaderLeft.resolve() : options.onChange?.(update);
    this.#phases = phases;
    const during: Phases["during"] = (phase, work) => (this.#isOverlapped ? work() : phases.during(phase, work));
    const context = { failure, during, onUpdate, header: () => ({ job, trainer, generation, step: this.#step }) };
    this.connections = servers.map((address, shard) => {
      const join = { job, trainer, trainers, shard, shards: servers.length, timeoutSeconds, plan, generation };
      // Backward finishes one server's gradient after another's, so each may use all the threads.
      const bulk = threads.map((_, i) => threads[(shard + i) % threads.length]);
      return new Connection(address, join, { control, unary, bulk: bulk.length > 0 ? bulk : [() => unary] }, context);
    });
  }

  /** The step that the servers are at, which every request carries. */
  get step(): number {
    return this.#step;
  }

  /** How long each server had worked, up to this trainer's last step. */
  get busyMs(): readonly number[] {
    return this.#busyMs;
  }

  /** Makes all later requests carry `step`. The servers move on to it at the next pull. */
  advanceTo(step: number): void {
    this.#step = step;
  }

  /** Returns each server's reply. Only server 0 keeps the recovery state. */
  async finishBatch({
    recoveryState,
    ...request
  }: Omit<SentFinishBatchRequest, "header">): Promise<FinishBatchReply[]> {
    const replies = await Promise.all(
      this.connections.map((server, i) =>
        server.call("FinishBatch", { ...request, recoveryState: i === 0 ? recoveryState : undefined }),
      ),
    );
    this.#busyMs = replies.map(({ busyMs }) => busyMs);
    return replies;
  }

  async allReduce(terms: readonly number[]): Promise<number[]> {
    return (await this.connections[0].call("AllReduce", { terms: [...terms], sequence: this.#allReduces++ })).totals;
  }

  send(destination: number, values: Float32Array): Promise<unknown> {
    return this.connections[0].call("Send", { destination, values: asBytes(values) });
  }

  async recv(source: number): Promise<Float32Array> {
    return toFloats((await this.connections[0].call("Recv", { source })).values);
  }

  /** Starts `work`, whose calls run beside the steps, and returns a wait for it. Only that wait counts as the wire's time. */
  startOverlapped<T>(work: () => Promise<T>): () => Promise<T> {
    this.#isOverlapped = true;
    const done = inBackground(work().finally(() => (this.#isOverlapped = false)));
    return () => this.#phases.during("wire", () => done);
  }

  /** Tells trainer 0 that this trainer wants to stop, and waits for a checkpoint. */
  requestStop(): void {
    this.connections[0].requestStop();
  }

  /** Leaves a job whose training is over. If this rejects, the caller must still `abort`. */
  async leave(): Promise<void> {
    // Other ranks stay until trainer 0 has saved the model, so that the job can restart if it is lost.
    if (this.plan.recovery?.restarts && this.options.rank > 0) await this.#failure.guard(this.#leaderLeft.promise);
    await this.#close({});
  }

  /** Ends the generation on every process, and returns the error to throw. `isSaved` says that no step is lost by it. */
  async abort(error: Error, isSaved = false): Promise<Error> {
    // A server that has been replaced, or has gone on without this trainer, refuses its calls.
    const isReplaced = error instanceof PreconditionError && this.plan.recovery?.restarts;
    const cause = isReplaced ? new PeerLostError(error.message) : error;
    // Another process's failure is passed on as it came, and this trainer's own gets its name.
    const isRemote = error === this.#failure.error || error instanceof PeerLostError;
    const failure = isRemote ? error.message : `trainer ${this.options.rank} failed: ${error.message}`;
    this.#failure.set(cause);
    await this.#close({
      failure,
      isRecoverable: isRecoverable(cause),
      isSaved,
    });
    return cause;
  }

  async #close(leave: Partial<Leave>): Promise<void> {
    await withTimeout(Promise.all(this.connections.map((connection) => connection.leave(leave))), LEAVE_TIMEOUT_MS);
    this.#isClosed = true;
    for (const transport of this.#transports) transport.close();
  }
}
