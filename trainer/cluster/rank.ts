// Finds a trainer's rank in the next generation. A first start uses the configured one; a restarted or late trainer asks
// server 0.

import { RunFolder } from "../../checkpoint/index.js";
import { UsageError } from "../../files/index.js";
import { fingerprint, minTrainersOf } from "../../job/index.js";
import { asUsageError, type RankAssignment, type RankRequest, RendezvousClient } from "../../pserver/index.js";
import { PeerLostError, PreconditionError } from "../../rpc/index.js";
import { FailureSignal, waitForPeers } from "../../util/index.js";
import { JobFinishedError } from "../failures.js";
import type { TrainerProcess } from "../process.js";
import { type ClusterAddresses, resumeIfSupervised } from "../request.js";
import type { Supervisor } from "../supervisor.js";
import type { Discovery } from "./discovery.js";

/** A trainer's place in one generation of its job. */
export interface Generation extends RankAssignment, ClusterAddresses {
  /** Setting it ends the generation. */
  readonly failure: FailureSignal;
  close(): void;
}

/** One request for a rank. */
class PendingRequest {
  readonly failure = new FailureSignal();
  rendezvous?: RendezvousClient;

  /** Ends whatever still waits or watches for its generation. */
  readonly close = (): void => {
    this.failure.set(new Error("the generation is over"));
    this.rendezvous?.close();
  };
}

export class RankFinder {
  /** Whether this trainer has been stopped, and waits for no further generation. */
  isLeaving = false;
  /** The request for the next generation, until that starts to train. */
  #pending?: PendingRequest;

  constructor(
    private readonly trainerProcess: TrainerProcess,
    private readonly discovery: Discovery,
    private readonly supervisor: Supervisor,
    private readonly canRecover: boolean,
  ) {
    trainerProcess.events.subscribe(({ event }) => {
      if (event !== "start") return;
      this.#pending = undefined;
      discovery.onTrainingStarted();
    });
  }

  /** Gives up a recovery that is under way. */
  leave(): void {
    this.isLeaving = true;
    if (this.supervisor.lastFailure) this.#pending?.failure.set(new PeerLostError("a trainer was stopped"));
  }

  /** The caller closes the generation. */
  async find(): Promise<Generation> {
    const { document, events } = this.trainerProcess;
    const { cluster } = document.value;
    const { lastFailure } = this.supervisor;
    const timeoutSeconds = lastFailure ? cluster.recoveryTimeout : cluster.timeout;
    const missing = (): string => this.#pending?.rendezvous?.missing ?? this.discovery.missing;
    try {
      return await waitForPeers(this.#request(), missing, { timeoutSeconds, onWait: events.note });
    } catch (error) {
      this.#pending?.close();
      this.#pending = undefined;

      if (
        !lastFailure ||
        [PeerLostError, PreconditionError, UsageError, JobFinishedError].some((kind) => error instanceof kind)
      )
        throw asUsageError(error as Error);
      throw new Error(`${lastFailure.message}, and then ${(error as Error).message}`);
    }
  }

  /** Asks again for as long as the process that it asks is lost. */
  async #request(): Promise<Generation> {
    const { trainers } = this.trainerProcess.document.value.cluster;
    const { launcher } = this.trainerProcess.request;
    for (;;) {
      const pending = (this.#pending = new PendingRequest());
      const { failure, close } = pending;
      try {
        const addresses = await this.discovery.find(failure);
        // A launcher numbers its generations by their recoveries.
        const { recoveries = this.supervisor.recoveries } = launcher ?? {};
        const configured = { ...addresses, generation: launcher ? recoveries : 0, trainers, recoveries, run: "" };
        if (!this.#needsRendezvous(addresses)) return { ...configured, failure, close };
        pending.rendezvous = new RendezvousClient(addresses.servers[0], await this.#describe(addresses), failure);
        return { ...addresses, ...(await pending.rendezvous.assignment), failure, close };
      } catch (error) {
        pending.rendezvous?.close();
        if (!(error instanceof PeerLostError) || this.isLeaving || this.#pending !== pending) throw error;
      }
    }
  }

  #needsRendezvous({ rank, servers }: ClusterAddresses): boolean {
    const { request, document } = this.trainerProcess;
    if (servers.length === 0 || !this.canRecover) return false;
    if (this.supervisor.lastFailure || rank >= document.value.cluster.trainers) return true;
    // Another trainer may have had rank 0 in the meantime, and would lose the folder to this one.
    const { path, reuse } = resumeIfSupervised(request).out!;
    const folder = new RunFolder(path);
    return rank === 0 && (folder.isLocked || (reuse !== "refuse" && folder.hasCheckpoint));
  }

  async #describe({ rank: initialRank, rendezvous }: ClusterAddresses): Promise<RankRequest> {
    const { request, document, preparer, runId } = this.trainerProcess;
    const job = document.value;
    const isRecovering = this.supervisor.lastFailure !== undefined;
    return {
      // The trainers of an all-reduce meet on the machine of initial rank 0, so no other can have rank 0.
      checkpointRun: rendezvous && initialRank > 0 ? undefined : await new RunFolder(request.out!.path).savedRunId(),
      job: fingerprint(job, await preparer.loadData(request, initialRank), 0, false),
      initialRank,
      trainers: job.cluster.trainers,
      minTrainers: minTrainersOf(job),
      replaceWithinSeconds: job.cluster.replaceWithin,
      leaseSeconds: job.cluster.lease,
      isRecovering,
      // Server 0 counts this recovery itself, unless the job only regroups.
      recoveries: this.supervisor.recoveries - Number(isRecovering),
      run: runId,
    };
  }
}
