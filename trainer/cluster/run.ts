// Trains as one trainer of a cluster, through all the generations of its job. When a process is lost, every trainer gives
// its generation up, and those that ask for a rank in the next go on: from the step that the servers still hold, or
// else from the last checkpoint.

import { RunFolder } from "../../checkpoint/index.js";
import { changesBetween } from "../../job/index.js";
import { modes } from "../../pserver/index.js";
import { withTimeout } from "../../util/index.js";
import { DRAIN_TIMEOUT_MS, JobFinishedError, RepeatedFailures } from "../failures.js";
import type { Replica, TrainerProcess } from "../process.js";
import { Supervisor } from "../supervisor.js";
import { Trainer } from "../trainer.js";
import { createDiscovery, type Discovery } from "./discovery.js";
import { joinCluster } from "./join.js";
import { MembershipChanges } from "./membership.js";
import { type Generation, RankFinder } from "./rank.js";

export async function trainInCluster(trainerProcess: TrainerProcess, signal?: AbortSignal): Promise<void> {
  const discovery = await createDiscovery(trainerProcess.request, trainerProcess.document.value);
  try {
    await new ClusterRun(trainerProcess, discovery).run(signal);
  } finally {
    await discovery.close();
  }
}

class ClusterRun {
  readonly #restarts: number;
  readonly #supervisor: Supervisor;
  readonly #ranks: RankFinder;
  /** Aborted by a signal to this process, or to a server of a job that no scheduler supervises. */
  readonly #stop = new AbortController();
  #rank?: number;
  /** Trainer 0 ends the job with this once the next generation has joined, so that every process learns the cause. */
  #repeatedFailure?: Error;

  constructor(
    private readonly trainerProcess: TrainerProcess,
    private readonly discovery: Discovery,
  ) {
    const { request, document, events } = trainerProcess;
    const { launcher, out } = request;
    const failures = new RepeatedFailures(events);
    // A launcher supervises its own children, and a timing has nothing to recover.
    this.#restarts = launcher || !out ? 0 : document.value.cluster.restarts;
    this.#supervisor = new Supervisor(events, {
      restarts: this.#restarts,
      out: out?.path,
      stop: launcher ? undefined : this.#stop.signal,
      isLeaving: () => this.#ranks.isLeaving,
      // Only trainer 0 has the checkpoint events that tell a repeated failure from progress.
      onRecovery: (error, hasLostSteps) =>
        hasLostSteps && this.#rank === 0 && (this.#repeatedFailure = failures.add(error)),
    });
    this.#ranks = new RankFinder(trainerProcess, discovery, this.#supervisor, this.#restarts > 0);
  }

  async run(signal?: AbortSignal): Promise<void> {
    const { request, document, events } = this.trainerProcess;
    let deadline: NodeJS.Timeout | undefined;
    // Stopping the job needs a running cluster. During a recovery, wait a lease for that, and then exit alone.
    this.#stop.signal.addEventListener("abort", () => {
      if (request.isSupervised) this.#ranks.leave();
      else deadline = setTimeout(() => this.#ranks.leave(), 1000 * document.value.cluster.lease);
    });
    const stop = (): void => this.#stop.abort();
    if (signal?.aborted) stop();
    signal?.addEventListener("abort", stop);
    try {
      if (await this.#isJobFinished()) throw new JobFinishedError();
      await this.#supervisor.run(() => this.#attempt());
    } catch (error) {
      if (!(error instanceof JobFinishedError || (this.#supervisor.lastFailure && (await this.#isJobFinished()))))
        throw error;
      events.note("The job has ended without this trainer");
    } finally {
      signal?.removeEventListener("abort", stop);
      clearTimeout(deadline);
    }
  }

  async #attempt(): Promise<void> {
    const generation = await this.#ranks.find();
    const { rank, recoveries, run } = generation;
    this.#rank = rank;
    this.#supervisor.recoveries = recoveries;
    this.#supervisor.hasUnsavedSteps =
      rank === 0 || !modes[this.trainerProcess.document.value.cluster.mode].isAsynchronous;
    if (run) this.trainerProcess.runId = run;
    try {
      const replica = await this.trainerProcess.openReplica(generation);
      await this.#train(replica, generation).finally(() => replica.close());
      if (rank === 0) await this.discovery.announceFinished();
    } finally {
      this.#repeatedFailure = undefined;
      generation.close();
    }
  }

  async #train(replica: Replica, generation: Generation): Promise<void> {
    const { failure } = generation;
    const restarts = Math.max(0, this.#restarts - generation.recoveries);
    const changes = new MembershipChanges(replica, this.#stop, this.#supervisor);
    const connection = await joinCluster(replica, generation, restarts, changes.onChange);
    this.trainerProcess.runId = connection.runId ?? this.trainerProcess.runId;
    let trainer: Trainer | undefined;
    let training: Promise<void> | undefined;
    try {
      if (this.#repeatedFailure && replica.rank === 0) throw this.#repeatedFailure;
      training = Trainer.create(replica, changes.contextFor(connection, failure)).then((created) =>
        (trainer = created).run(),
      );
      await failure.guard(training);
      await connection.leave();
    } catch (error) {
      const cause = await connection.abort(error as Error, changes.isSaved);
      failure.set(cause);
      // The next generation must find the device idle.
      if (restarts > 0) await withTimeout(Promise.allSettled([training]), DRAIN_TIMEOUT_MS);
      throw trainer?.explain(cause) ?? cause;
    }
  }

  /** A scheduler may restart a trainer after the others have finished, and would count it a failure to find nobody. */
  async #isJobFinished(): Promise<boolean> {
    const { isSupervised, launcher, out } = this.trainerProcess.request;
    if (!isSupervised || launcher) return false;
    const job = this.trainerProcess.document.value;
    const finished = await new RunFolder(out!.path).finishedJob();
    return finished?.train.passes === job.train.passes && changesBetween(finished, job).length === 0;
  }
}
