// Waiting that ends: a result to be given later, a deadline, and a word to the user while it lasts.

import { setTimeout as sleep } from "node:timers/promises";

/** A promise with its own controls. Nobody need be waiting when it is rejected. */
export class Deferred<T> {
  resolve!: (value: T | Promise<T>) => void;
  reject!: (error: Error) => void;
  readonly promise = new Promise<T>((resolve, reject) => Object.assign(this, { resolve, reject }));

  constructor() {
    this.promise.catch(() => {});
  }
}

/** The first failure of a job, which ends every wait that it guards. */
export class Failure {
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

  /** As `work`, unless the job fails first. Promise.race would leak a reaction for each call. */
  guard<T>(work: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.#error) reject(this.#error);
      this.#waiting.add(reject);
      void work.then(resolve, reject).finally(() => this.#waiting.delete(reject));
    });
  }
}

/** Runs each piece of work after the one before, whether or not that has failed. */
export class Turns {
  /** Resolves when all the work so far is over. */
  last: Promise<unknown> = Promise.resolve();

  take<T>(work: () => Promise<T>): Promise<T> {
    const done = this.last.then(work);
    this.last = done.catch(() => {});
    return done;
  }
}

/** Waits for `work`, but no longer than this. */
export const within = (milliseconds: number, work: Promise<unknown>): Promise<unknown> =>
  Promise.race([work, sleep(milliseconds, undefined, { ref: false })]);

/** Each once, and in order. */
export function nameRanks(ranks: readonly number[], role: string): string {
  const distinct = [...new Set(ranks)].sort((a, b) => a - b);
  return distinct.map((rank) => `${role} ${rank}`).join(", ");
}

export interface Patience {
  readonly timeoutSeconds: number;
  /** Is told who is missing, now and then, once a wait has become long enough to notice. */
  readonly onWait?: (message: string) => void;
}

const FIRST_REMINDER_MS = 3000;
const REMINDER_MS = 15_000;

/** As `work`, but gives up at the deadline, with a `Late` that names who is `missing`. */
export async function awaitOthers<T>(
  work: Promise<T>,
  missing: () => string,
  { timeoutSeconds, onWait }: Patience,
  Late: new (message: string) => Error = Error,
): Promise<T> {
  const late = new Deferred<never>();
  const deadline = setTimeout(
    () => late.reject(new Late(`gave up after ${timeoutSeconds} s of waiting for ${missing()}`)),
    timeoutSeconds * 1000,
  );
  const remind = (): void => {
    onWait?.(`Waiting for ${missing()}`);
    reminder = setTimeout(remind, REMINDER_MS);
  };
  let reminder = setTimeout(remind, FIRST_REMINDER_MS);
  try {
    return await Promise.race([work, late.promise]);
  } finally {
    clearTimeout(deadline);
    clearTimeout(reminder);
  }
}
