// Tells when recovering is of no more use, and when a stop has lost steps.

import type { RunEvent } from "./events.js";

/** A run was asked to stop, and could not save the step that it had reached. */
export class UnsavedStopError extends Error {
  constructor(cause: Error) {
    super(`stopped without saving, since ${cause.message}. --resume goes on from the last checkpoint`, { cause });
  }
}

/** One failure may be chance, and so may two. */
const MOST_REPEATS = 3;

/** What stays of a failure's message from one set of processes to the next: its last line, without pids and ports. */
const signatureOf = ({ message }: Error): string =>
  message.slice(message.lastIndexOf("\n") + 1).replaceAll(/\(.*\)|:\d+/g, "");

/** Counts the failures in a row that are alike, and have no new checkpoint between them. */
export class RepeatedFailures {
  #signature?: string;
  #count = 0;
  #startStep = 0;

  observe(event: RunEvent): void {
    if (event.event === "start") this.#startStep = event.step;
    if (event.event === "checkpoint" && event.step > this.#startStep) this.#count = 0;
  }

  /** Returns the error that should end the job, if another recovery would only meet `failure` again. */
  add(failure: Error): Error | undefined {
    const signature = signatureOf(failure);
    this.#count = signature === this.#signature ? this.#count + 1 : 1;
    this.#signature = signature;
    if (this.#count < MOST_REPEATS) return undefined;
    const hint = failure.message.endsWith("SIGKILL") ? ". Linux kills a process so when memory runs out" : "";
    const repeats = `${MOST_REPEATS} times in a row with no progress from step ${this.#startStep}`;
    return new Error(`${failure.message}, ${repeats}, so the job is not started again${hint}`, { cause: failure });
  }
}
