// Assigns the batches of an asynchronous job. Each is applied exactly once: a batch whose gradient is bound to be too
// stale is assigned again, and so are the last of a round, so that a straggler holds nobody up.

import type { ClaimRequest, Lag, SentTask } from "../../proto/index.js";
import { PreconditionError } from "../../rpc/index.js";
import { Deferred, formatRanks } from "../../util/index.js";
import { type StepAction, strongestAction } from "../process-group.js";
import type { Wait } from "./barrier.js";

interface Round {
  readonly pass: number;
  readonly plateaus: number;
  /** The first batch that has not been assigned, and the first that will not be. */
  next: number;
  end: number;
  /** The batches that have been assigned, and for which no gradient has been accepted. */
  readonly open: Set<number>;
  /** Counts the pass's batches that every server has applied. */
  done: number;
  action: StepAction;
  cost: number;
  discarded: number;
}

interface Assignment {
  readonly round: Round;
  readonly batch: number;
  /** The steps that every server had taken when it was assigned. */
  readonly version: number;
  /** Set once its gradient has come. */
  isAccepted?: boolean;
}

export class TaskQueue {
  /** The steps that have been accepted, and those of them that every server has applied. */
  #accepted: number;
  #applied: number;
  #round?: Round;
  #ending: ClaimRequest["ending"] = "NONE";
  /** An action that was requested between rounds. */
  #requested: StepAction = "CONTINUE";
  readonly #assignments = new Map<number, Assignment>();
  /** In order of arrival. */
  readonly #waiting = new Map<number, Deferred<SentTask>>();

  constructor(
    private readonly lag: Lag,
    step: number,
    private readonly wait: Wait,
  ) {
    this.#accepted = this.#applied = step;
  }

  claim(trainer: number, { requested, round, ending }: ClaimRequest): Promise<SentTask> {
    if ((round || ending !== "NONE") && (trainer !== 0 || this.#round))
      throw new PreconditionError("only trainer 0 opens a round or ends the job, and only between rounds");
    if (round && round.batch >= round.end) throw new PreconditionError("a round needs a batch");
    this.#finishAssignment(trainer);

    if (ending !== "NONE") this.#ending = ending;
    if (round) {
      const { pass, plateaus, batch, end } = round;
      this.#round = {
        pass,
        plateaus,
        next: batch,
        end,
        open: new Set(),
        done: batch,
        action: "CONTINUE",
        cost: 0,
        discarded: 0,
      };
    }
    this.#requested = strongestAction([this.#requested, requested]);
    if (this.#round && this.#requested !== "CONTINUE") {
      this.#round.action = strongestAction([this.#round.action, this.#requested]);
      // A round that has just opened gets one batch, as a synchronous job takes one step to act on a request.
      this.#round.end = Math.min(this.#round.end, this.#round.next + Number(round !== null));
      this.#requested = "CONTINUE";
    }

    const task = this.#waiting.get(trainer) ?? new Deferred<SentTask>();
    this.#waiting.set(trainer, task);
    this.#serve();
    if (!this.#waiting.has(trainer)) return task.promise;
    return this.wait(task.promise, () => formatRanks(this.#round ? [...this.#assignments.keys()] : [0]));
  }

  /** Whether the trainer's gradient is to be applied. */
  commit(trainer: number, cost: number): boolean {
    const assignment = this.#assignments.get(trainer);
    if (!assignment) throw new PreconditionError("the trainer has no batch");
    if (assignment.isAccepted !== undefined) return assignment.isAccepted;
    const { round, batch } = assignment;
    const isWanted = round.open.has(batch);
    assignment.isAccepted = isWanted && !this.#isLate(assignment);
    if (assignment.isAccepted) {
      round.open.delete(batch);
      round.cost += cost;
      this.#accepted++;
    } else if (this.#isLate(assignment) && this.#round) this.#round.discarded++;
    return assignment.isAccepted;
  }

  /** Assigns a lost trainer's batch again. If its gradient had been accepted, that counts, whichever shards got it. */
  release(trainer: number): void {
    this.#finishAssignment(trainer);
    this.#waiting.get(trainer)?.reject(new PreconditionError("the trainer has left"));
    this.#waiting.delete(trainer);
    this.#serve();
  }

  #finishAssignment(trainer: number): void {
    const last = this.#assignments.get(trainer);
    this.#assignments.delete(trainer);
    if (last?.isAccepted) {
      this.#applied++;
      last.round.done++;
    }
  }

  #isLate({ version }: Assignment): boolean {
    return this.#accepted - version > this.lag.max;
  }

  #serve(): void {
    for (const [trainer, task] of this.#waiting) {
      const found = this.#taskFor(trainer);
      if (!found) continue;
      this.#waiting.delete(trainer);
      task.resolve({ step: this.#applied, ...found });
    }
  }

  #taskFor(trainer: number): SentTask | undefined {
    const round = this.#round;
    if (!round) return this.#ending === "NONE" ? undefined : { ending: this.#ending };
    const { pass, plateaus, done, action, cost, discarded } = round;
    if (done === round.end) {
      if (trainer !== 0) return undefined;
      this.#round = undefined;
      return { pass, done, roundEnd: { action, cost, discarded } };
    }
    const batch = this.#choose(round);
    if (batch === undefined) return undefined;
    if (batch === round.next) round.open.add(round.next++);
    this.#assignments.set(trainer, { round, batch, version: this.#applied });
    return { pass, plateaus, done, batch };
  }

  #choose(round: Round): number | undefined {
    const computing = [...this.#assignments.values()].filter(
      (other) => other.round === round && other.isAccepted === undefined && !this.#isLate(other),
    );
    if (this.lag.waits) {
      // At the worst, the oldest of them is applied after all the others and this one.
      const oldest = Math.min(this.#applied, ...computing.map(({ version }) => version));
      if (this.#accepted + computing.length - oldest > this.lag.max) return undefined;
    }
    const holders = (batch: number): number => computing.filter((other) => other.batch === batch).length;
    const [leastHeld] = [...round.open].sort((a, b) => holders(a) - holders(b));
    if (leastHeld !== undefined && holders(leastHeld) === 0) return leastHeld;
    if (round.next < round.end) return round.next;
    return this.lag.waits ? undefined : leastHeld;
  }
}
