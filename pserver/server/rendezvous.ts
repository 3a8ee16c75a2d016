// How the first server decides who makes up a job's next generation. Each trainer has a slot, which is its rank at the
// start, and gets a rank for each generation.

import { randomInt } from "node:crypto";
import { range } from "../../compute/index.js";
import type { SentSummons, Volunteer } from "../../proto/index.js";
import { PeerLostError, PreconditionError } from "../../rpc/index.js";
import type { Generation } from "./generation.js";
import { MAX_SECONDS } from "./limits.js";
import { MAX_TRAINERS } from "./membership.js";

export interface Candidate {
  readonly volunteer: Volunteer;
  summon(summons: SentSummons): void;
  /** Ends its stream with an error. */
  dismiss(error: Error): void;
}

/** What a muster needs of its server. */
export interface Host {
  /** The generation that is training, if any is. */
  running(): Generation | undefined;
  /** Gives up those that are still assembling, and makes a new one. */
  open(id: number): Generation;
  /** Gives up the first generation, if it is still assembling. */
  interrupt(): void;
}

const MAX_RECOVERIES = 2 ** 31;

/** A trainer whose slot is taken waits this many leases for the holder to be found dead. */
const STANDBY_LEASES = 1.5;

export class Muster {
  /** The recoveries so far. */
  recoveries = 0;
  /** The slots that the next generation is waiting for. */
  missing: number[] = [];
  readonly #waiting = new Map<Candidate, NodeJS.Timeout>();
  /** The last generation that was mustered, and by rank who it was given to. */
  #seated?: { generation: Generation; candidates: readonly Candidate[] };
  /** What the generations so far have told of the job. */
  #known?: { job: string; run: string };
  #isBroken = false;
  /** If a newcomer is the reason for it: the slots that made way, none of which is lost. */
  #regrouping?: number[];
  #grace?: NodeJS.Timeout;
  #isGraceOver = false;

  constructor(private readonly host: Host) {}

  get isBusy(): boolean {
    return this.#waiting.size > 0;
  }

  add(candidate: Candidate): void {
    const { volunteer } = candidate;
    const objection = this.#objection(volunteer);
    if (objection) return candidate.dismiss(new PreconditionError(objection));
    if (volunteer.isRecovering) this.#known = { job: volunteer.job, run: this.#known?.run || volunteer.run };
    if (volunteer.isRecovering && !this.#live) this.#isBroken = true;
    const giveUp = (): void => {
      if (!this.#liveSlots.includes(volunteer.slot)) return void this.#waiting.get(candidate)?.refresh();
      this.remove(candidate);
      candidate.dismiss(new PreconditionError(`it is serving a job that has a trainer ${volunteer.slot} already`));
    };
    this.#waiting.set(candidate, setTimeout(giveUp, STANDBY_LEASES * volunteer.leaseSeconds * 1000).unref());
    this.review();
  }

  remove(candidate: Candidate): void {
    clearTimeout(this.#waiting.get(candidate));
    if (this.#waiting.delete(candidate)) return this.review();
    // Once it has joined, its membership tells of its end.
    const { generation, candidates = [] } = this.#seated ?? {};
    if (candidates.includes(candidate) && !generation!.chief)
      generation!.fail(new PeerLostError(`trainer ${candidate.volunteer.slot} was lost`));
  }

  /** Is told of each generation as it starts to train. */
  began({ chief }: Generation): void {
    const { recovery } = chief!.plan!;
    if (recovery) {
      this.#known = recovery;
      this.recoveries = recovery.recoveries;
    }
    this.#isBroken = false;
    this.review();
  }

  /** Is told of each loss. */
  broke(): void {
    this.#isBroken = true;
    this.review();
  }

  dismissAll(error: Error): void {
    clearTimeout(this.#grace);
    for (const [candidate, timer] of this.#waiting) {
      clearTimeout(timer);
      candidate.dismiss(error);
    }
    this.#waiting.clear();
  }

  /** Does whatever the waiting trainers call for now. */
  review(): void {
    const waiting = [...this.#waiting.keys()];
    const live = this.#live;
    if (live) {
      const newcomer = waiting.find(({ volunteer }) => !this.#liveSlots.includes(volunteer.slot));
      if (!newcomer || !live.chief || !live.isRecoverable) return;
      this.#regrouping = this.#liveSlots;
      return live.membership.notify(0, { joining: [newcomer.volunteer.slot] });
    }
    if (this.#isBroken) return this.#reform(waiting);
    // Nothing has happened yet, so the first generation takes the trainers that it starts with, as they are.
    for (const candidate of waiting.filter(({ volunteer }) => volunteer.slot < volunteer.trainers)) {
      const { slot, trainers } = candidate.volunteer;
      this.#seat(candidate, { generation: 0, rank: slot, trainers });
    }
  }

  get #live(): Generation | undefined {
    const seated = this.#seated?.generation;
    return this.host.running() ?? (seated?.error ? undefined : seated);
  }

  get #seatedSlots(): number[] {
    return this.#seated?.candidates.map(({ volunteer }) => volunteer.slot) ?? [];
  }

  get #liveSlots(): number[] {
    const live = this.#live;
    const slots = this.#seatedSlots;
    if (live !== this.#seated?.generation) return live?.membership.ranks ?? [];
    return live?.chief ? live.membership.ranks.map((rank) => slots[rank]) : slots;
  }

  #objection({ job, slot, trainers, leaseSeconds, replaceWithinSeconds, ...counts }: Volunteer): string | undefined {
    const isSane = [leaseSeconds, replaceWithinSeconds].every((seconds) => seconds >= 0 && seconds <= MAX_SECONDS);
    const isCounted = trainers > 0 && counts.leastTrainers <= MAX_TRAINERS && counts.recoveries <= MAX_RECOVERIES;
    if (slot >= MAX_TRAINERS || trainers > MAX_TRAINERS || !isSane || !isCounted || leaseSeconds === 0)
      return "the request to muster is malformed";
    if (this.#waiting.size >= MAX_TRAINERS) return "too many trainers are waiting";
    const isOther = this.#known ? this.#known.job !== job : this.host.running() !== undefined;
    return isOther ? "it is serving another job, other training data, or another mode, wire or command" : undefined;
  }

  #reform(waiting: readonly Candidate[]): void {
    const bySlot = new Map(waiting.toReversed().map((candidate) => [candidate.volunteer.slot, candidate]));
    const present = [...bySlot.values()].sort((a, b) => a.volunteer.slot - b.volunteer.slot);
    if (present.length === 0) return;
    this.host.interrupt();
    const { trainers, leastTrainers, replaceWithinSeconds, leaseSeconds } = present[0].volunteer;
    // A trainer that was left out would come back as a newcomer, and the job would regroup without end.
    const graceSeconds = Math.max(replaceWithinSeconds, this.#regrouping ? leaseSeconds : 0);
    this.#grace ??= setTimeout(() => ((this.#isGraceOver = true), this.review()), graceSeconds * 1000);
    const awaited = this.#regrouping ?? new Set([...range(trainers), ...this.#seatedSlots]);
    const run = this.#known?.run ?? "";

    // Whoever can read the last checkpoint may lead. Failing that only slot 0 can, which has made none or lost them.
    const leader = present.find(({ volunteer }) => run !== "" && volunteer.saved === run) ?? bySlot.get(0);
    const missing = [...awaited].sort((a, b) => a - b).filter((slot) => !bySlot.has(slot));
    if (!leader || (missing.length > 0 && !(this.#isGraceOver && present.length >= leastTrainers))) {
      this.missing = missing;
      for (const candidate of waiting) candidate.summon({ missing });
      return;
    }
    clearTimeout(this.#grace);
    this.missing = [];
    const earlier = Math.max(this.recoveries, ...present.map(({ volunteer }) => volunteer.recoveries));
    const recoveries = (this.recoveries = earlier + Number(!this.#regrouping));
    this.#grace = undefined;
    this.#isGraceOver = false;
    this.#isBroken = false;
    this.#regrouping = undefined;
    const candidates = [leader, ...present.filter((candidate) => candidate !== leader)];
    // A server that has restarted knows no earlier number, so it draws one.
    const generation = this.host.open(randomInt(1, 2 ** 48));
    this.#seated = { generation, candidates };
    for (const [rank, candidate] of candidates.entries())
      this.#seat(candidate, { generation: generation.id, rank, trainers: candidates.length, recoveries, run });
    generation.ended.promise.catch((error: Error) => candidates.forEach((candidate) => candidate.dismiss(error)));
  }

  #seat(candidate: Candidate, seat: SentSummons["seat"]): void {
    clearTimeout(this.#waiting.get(candidate));
    this.#waiting.delete(candidate);
    candidate.summon({ seat });
  }
}
