// What a trainer does when a process wants to join or leave its job: it asks for a checkpoint, and then the job either
// stops or regroups as a new generation.

import { minTrainersOf } from "../../job/index.js";
import { barrier, type MembershipChange, modes, type ProcessGroup, type StepAction } from "../../pserver/index.js";
import { PeerLostError } from "../../rpc/index.js";
import type { FailureSignal } from "../../util/index.js";
import type { ClusterContext } from "../context.js";
import type { Replica } from "../process.js";
import type { Supervisor } from "../supervisor.js";
import type { ClusterConnection } from "./join.js";

export class MembershipChanges {
  /** Whether the generation is ending by choice, with its last step in a checkpoint. */
  isSaved = false;
  /** The initial rank of a trainer that is waiting to join. */
  #joining?: number;
  /** Another process that has been asked to stop, and waits for a checkpoint. */
  #stopping?: string;
  /** Whether a stop is of one process alone, which a scheduler restarts, rather than of the job. */
  #leavesAlone = false;
  readonly #lost = new Set<number>();

  constructor(
    private readonly replica: Replica,
    private readonly stop: AbortController,
    private readonly supervisor: Supervisor,
  ) {}

  readonly onChange = ({ joining, lost, stopping }: MembershipChange): void => {
    const { events, request } = this.replica;
    if (stopping && !this.#stopping) {
      this.#stopping = stopping;
      events.note(`${stopping} has been asked to stop, so the job saves`);
      if (!request.isSupervised) this.stop.abort();
    }
    this.#joining ??= joining.at(0);
    for (const rank of lost.filter((one) => !this.#lost.has(one))) {
      this.#lost.add(rank);
      events.note(`trainer ${rank} was lost, and the others go on with its batches`);
    }
  };

  contextFor(connection: ClusterConnection, failure: FailureSignal): ClusterContext {
    const { request, job, rank } = this.replica;
    const { canRegroup } = connection;
    this.#leavesAlone = request.isSupervised === true && canRegroup;
    const isAsyncWorker = rank > 0 && modes[job.cluster.mode].isAsynchronous;
    return {
      ...connection,
      requestedAction: () => {
        if (isAsyncWorker) return this.#asyncWorkerAction(connection);
        if (this.#leaver && !this.#leavesAlone) return "STOP";
        return canRegroup && this.#reasonToRegroup ? "CHECKPOINT" : "CONTINUE";
      },
      check() {
        if (failure.error) throw failure.error;
      },
      regroupIfWanted: canRegroup ? (group, step, flush) => this.#regroupIfWanted(group, step, flush) : undefined,
    };
  }

  /** The process that has been asked to stop, if any has. */
  get #leaver(): string | undefined {
    return this.stop.signal.aborted ? `trainer ${this.replica.rank}` : this.#stopping;
  }

  get #reasonToRegroup(): string | undefined {
    if (this.#leavesAlone && this.#leaver) return `${this.#leaver} is leaving`;
    return this.#joining === undefined ? undefined : `trainer ${this.#joining} is joining`;
  }

  /** An async worker has nothing to save, so a stop makes it leave at once, unless the job may need it to go on. */
  #asyncWorkerAction({ client }: ClusterConnection): StepAction {
    if (!this.stop.signal.aborted) return "CONTINUE";
    if (!this.#leavesAlone) return "STOP";
    if (minTrainersOf(this.replica.job) === 1) throw new PeerLostError(this.#reasonToRegroup);
    client!.requestStop();
    return "CONTINUE";
  }

  async #regroupIfWanted(group: ProcessGroup, step: number, flush: () => Promise<void>): Promise<void> {
    const reason = this.#reasonToRegroup;
    const [requests] = await group.allReduce([Number(reason !== undefined)]);
    if (requests === 0) return;
    await flush();
    this.supervisor.markSaved(step);
    this.isSaved = true;
    // A trainer that leaves ends the generation for all, so none may until all have passed the lines above.
    await barrier(group).catch(() => {});
    throw new PeerLostError(reason ?? "a trainer is joining or leaving");
  }
}
