// The restart loop: makes attempts at a job until one ends well, fails for good, or `cluster.restarts` are used up.

import { UsageError } from "../files/index.js";
import type { RunEvents } from "../job/index.js";
import { isRecoverable } from "../pserver/index.js";
import { JobFinishedError, UnsavedStopError } from "./failures.js";

interface RestartPolicy {
  readonly restarts: number;
  /** The run's folder, for the `stopped` event. */
  readonly out?: string;
  /** Aborted when the run is asked to stop. If unsaved steps are lost after that, the run fails. */
  readonly stop?: AbortSignal;
  /** Whether to make no further attempt. By default, as soon as `stop` is aborted. */
  readonly isLeaving?: () => boolean;
  /** Called before each further attempt, which it may prevent by throwing. */
  readonly onRecovery?: (error: Error, hasLostSteps: boolean) => unknown;
}

export class Supervisor {
  /** The job's recoveries so far. In a cluster, server 0 has the true count, and an attempt corrects this one. */
  recoveries = 0;
  /** What ended the last attempt. */
  lastFailure?: Error;
  /** False for an async trainer other than 0, whose steps are already on the servers. */
  hasUnsavedSteps = true;
  #state: "atCheckpoint" | "training" | "stopped" = "atCheckpoint";
  #savedStep?: number;
  /** The failure that kept a stop from saving. */
  #unsaved?: Error;

  constructor(
    private readonly events: RunEvents,
    private readonly policy: RestartPolicy,
  ) {
    events.subscribe(({ event }) => {
      if (event === "stopped") this.#state = "stopped";
      if (event !== "start") return;
      this.#state = this.hasUnsavedSteps ? "training" : "atCheckpoint";
      this.#savedStep = undefined;
    });
  }

  /** Records that the attempt is about to end by choice, with `step` in a checkpoint. */
  markSaved(step: number): void {
    this.#state = "atCheckpoint";
    this.#savedStep = step;
  }

  async run(attempt: () => Promise<void>): Promise<void> {
    try {
      for (let isOver = false; !isOver;)
        isOver = await attempt().then(
          () => true,
          (error: Error) => !this.#recoverFrom(error),
        );
    } catch (error) {
      if (!this.#unsaved || error instanceof JobFinishedError) throw error;
    }
    if (this.#unsaved) throw new UnsavedStopError(this.#unsaved);
  }

  /** Returns whether to make another attempt, or throws what ends the job. */
  #recoverFrom(error: Error): boolean {
    const { restarts, out, stop, isLeaving = () => stop?.aborted, onRecovery } = this.policy;
    const hasLostSteps = this.#state === "training";
    if (hasLostSteps && stop?.aborted && out && !(error instanceof UsageError)) this.#unsaved ??= error;
    if (!isRecoverable(error) || restarts === 0) throw error;
    if (this.#state === "stopped") return false;
    const isOutOfRestarts = this.recoveries >= restarts;
    if (isLeaving() || (isOutOfRestarts && stop?.aborted)) {
      if (!this.#unsaved) this.events.emit({ event: "stopped", step: this.#savedStep, out });
      return false;
    }
    if (isOutOfRestarts) throw new Error(`${error.message}, and the job has used its ${restarts} cluster.restarts`);
    onRecovery?.(error, hasLostSteps);
    this.recoveries++;
    this.lastFailure = error;
    this.#state = "atCheckpoint";
    this.events.emit({ event: "recovery", cause: error.message });
    return true;
  }
}
