// Promises with controls, a serial queue, and waits that end.

import { setTimeout as sleep } from "node:timers/promises";

/** Keeps the failure of work that may never be awaited from being an unhandled rejection. */
export function inBackground<T>(work: Promise<T>): Promise<T> {
  work.catch(() => {});
  return work;
}

/** A promise with its own controls. Its rejection never counts as unhandled. */
export class Deferred<T> {
  resolve!: (value: T | Promise<T>) => void;
  reject!: (error: Error) => void;
  readonly promise = inBackground(new Promise<T>((resolve, reject) => Object.assign(this, { resolve, reject })));
}

/** Holds the first failure of a job, and rejects every wait that it guards with it. */
export class FailureSignal {
  #error?: Error;
  readonly #waiting = new Set<(error: Error) => void>();

  get error(): Error | undefined {
    return this.#error;
  }

  /** Returns the failure that stands, which is an earlier one if there was one. */
  set(error: Error): Error {
    this.#error ??= error;
    for (const reject of this.#waiting) reject(this.#error);
    return this.#error;
  }

  /** Settles as `work` does, unless the job fails first. Promise.race would leak a reaction for each call. */
  guard<T>(work: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.#error) reject(this.#error);
      this.#waiting.add(reject);
      void work.then(resolve, reject).finally(() => this.#waiting.delete(reject));
    });
  }
}

/** Runs each task after the one before, whether or not that has failed. */
export class SerialQueue {
  /** Resolves when all the tasks so far are over. */
  idle: Promise<unknown> = Promise.resolve();

  run<T>(task: () => Promise<T>): Promise<T> {
    const done = this.idle.then(task);
    this.idle = done.catch(() => {});
    return done;
  }
}

/** Settles as `work` does. After `timeoutMs` it rejects with `makeError()` or, without that, resolves to undefined. */
export function withTimeout<T>(work: Promise<T>, timeoutMs: number): Promise<T | undefined>;
export function withTimeout<T>(work: Promise<T>, timeoutMs: number, makeError: () => Error): Promise<T>;
export function withTimeout<T>(work: Promise<T>, timeoutMs: number, makeError?: () => Error): Promise<T | undefined> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => (makeError ? reject(makeError()) : resolve(undefined)), timeoutMs);
    void work.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/** Calls `attempt` until it gives something, and returns that. Returns undefined once `timeoutMs` have passed. */
export async function poll<T>(
  attempt: () => T | undefined | Promise<T | undefined>,
  intervalMs: number,
  timeoutMs = Infinity,
): Promise<T | undefined> {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    const result = await attempt();
    if (result !== undefined || performance.now() >= deadline) return result;
    await sleep(intervalMs);
  }
}

export interface WaitOptions {
  readonly timeoutSeconds: number;
  /** Gets a message that names who is missing, now and then, once a wait has become long enough to notice. */
  readonly onWait?: (message: string) => void;
}

const FIRST_REMINDER_MS = 3000;
const REMINDER_MS = 15_000;

/** Waits for `work`, which needs other processes. At the deadline it throws a `TimeoutError` that names who is `missing`. */
export function waitForPeers<T>(
  work: Promise<T>,
  missing: () => string,
  { timeoutSeconds, onWait }: WaitOptions,
  TimeoutError: new (message: string) => Error = Error,
): Promise<T> {
  const remind = (): void => {
    onWait?.(`Waiting for ${missing()}`);
    reminder = setTimeout(remind, REMINDER_MS);
  };
  let reminder = setTimeout(remind, FIRST_REMINDER_MS);
  const giveUp = (): Error => new TimeoutError(`gave up after ${timeoutSeconds} s of waiting for ${missing()}`);
  return withTimeout(work, timeoutSeconds * 1000, giveUp).finally(() => clearTimeout(reminder));
}

export async function undoOnFailure<T>(attempt: Promise<T>, undo: () => void | Promise<void>): Promise<T> {
  try {
    return await attempt;
  } catch (error) {
    await undo();
    throw error;
  }
}
