// The failures that end an attempt at a job, and which of them another attempt could recover from.

import type { RunEvent, RunEvents } from "../job/index.js";

/** How long to wait, after a failure, for steps and writes in flight to end. */
export const DRAIN_TIMEOUT_MS = 30_000;

/** The job has ended while this trainer was waiting to join it. */
export class JobFinishedError extends Error {}

/** A run was asked to stop, and could not save the step that it had reached. */
export class UnsavedStopError extends Error {
  constructor(cause: Error) {
    super(`stopped without saving, since ${cause.message}. --resume goes on from the last checkpoint`, { cause });
  }
}

/** Among hundreds of faults from outside, three in a row may be alike by chance. */
const MAX_REPEATS = 4;
/** Progress is reported at most ten times a second. A failure within so many reports counts as one at the start. */
const EARLY_REPORTS = 10;

/** What stays of a failure's message from one set of processes to the next: its last line, without pids and ports. */
const signatureOf = ({ message }: Error): string =>
  message.slice(message.lastIndexOf("\n") + 1).replaceAll(/\(.*\)|:\d+/g, "");

/** Counts the failures in a row that are alike, come at about the same step, and have no new checkpoint between them. */
export class RepeatedFailures {
  #last?: { signature: string; first: number; last: number };
  #count = 0;
  #startStep = 0;
  /** The last step that was reported, and the steps between the last two reports. */
  #step = 0;
  #stride = 1;
  #reports = 0;

  constructor(events: RunEvents) {
    events.subscribe((event) => this.#observe(event));
  }

  throwIfRepeated(failure: Error): void {
    const repeated = this.add(failure);
    if (repeated) throw repeated;
  }

  #observe(event: RunEvent): void {
    if (event.event === "start") {
      this.#startStep = this.#step = event.step;
      this.#reports = 0;
    }
    if (event.event === "checkpoint" && event.step > this.#startStep) this.#count = 0;
    if (event.event !== "progress") return;
    this.#reports++;
    this.#stride = event.step - this.#step;
    this.#step = event.step;
  }

  /** Returns the error that should end the job, if another recovery would only meet `failure` again. */
  add(failure: Error): Error | undefined {
    const before = this.#last;
    // Not every step is reported, so the failing one is known only as a range.
    const first = this.#reports < EARLY_REPORTS ? this.#startStep : this.#step;
    const now = { signature: signatureOf(failure), first, last: this.#step + 2 * this.#stride };
    const isAlike = before?.signature === now.signature && before.first <= now.last && now.first <= before.last;
    this.#count = isAlike ? this.#count + 1 : 1;
    this.#last = now;
    if (this.#count < MAX_REPEATS) return undefined;
    const hint = failure.message.endsWith("SIGKILL") ? ". Linux kills a process so when memory runs out" : "";
    const repeats = `${MAX_REPEATS} times in a row at about step ${this.#step + 1}`;
    return new Error(`${failure.message}, ${repeats}, so the job is not started again${hint}`, { cause: failure });
  }
}
