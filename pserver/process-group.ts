// How trainers reach one another, and agree on what follows a step.

export interface ProcessGroup {
  /** Returns the sums of a list of numbers from every trainer. All must make the same calls, after the same steps. */
  allReduce(terms: readonly number[]): Promise<number[]>;
  /** Sends at most a piece of values, for the destination's next `recv`. */
  send(destination: number, values: Float32Array): Promise<unknown>;
  recv(source: number, count: number): Promise<Float32Array>;
}

/** Resolves when all trainers have called it. */
export const barrier = (group: ProcessGroup): Promise<unknown> => group.allReduce([0]);

/** What should follow a step, from the weakest request to the strongest. */
export const stepActions = ["CONTINUE", "PUBLISH", "CHECKPOINT", "STOP"] as const;
export type StepAction = (typeof stepActions)[number];

export const strongestAction = (requests: readonly StepAction[]): StepAction =>
  stepActions.findLast((action) => requests.includes(action))!;

/** A request as terms to be summed over the trainers, and the strongest request in such sums. */
export const oneHotAction = (request: StepAction): number[] => stepActions.map((action) => Number(action === request));
export const strongestCounted = (counts: ArrayLike<number>): StepAction =>
  stepActions.findLast((_, i) => counts[i] > 0)!;
