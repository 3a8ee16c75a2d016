// How server 0 decides which trainers make up a job's next generation. Each trainer is known by its rank at the
// start, and gets a new rank for each generation.

import { randomInt } from "node:crypto";
import { range } from "../../compute/index.js";
import type { RankRequest, SentRankUpdate } from "../../proto/index.js";
import { PeerLostError, PreconditionError } from "../../rpc/index.js";
import type { Generation } from "./generation.js";
import { MAX_SECONDS, MAX_TRAINERS } from "./limits.js";

export interface Participant {
  readonly request: RankRequest;
  notify(update: SentRankUpdate): void;
  /** Ends its stream with an error. */
  reject(error: Error): void;
}

/** What the rendezvous needs of its server. */
interface RendezvousHost {
  /** The generation that is training, if any is. */
  running(): Generation | undefined;
  /** Creates a generation. */
  open(id: number): Generation;
  /** Gives up the first generation, if it is still assembling. */
  interrupt(): void;
}

const MAX_RECOVERIES = 2 ** 31;

/** A trainer whose initial rank is taken waits this many leases for the holder to be found dead. */
const STANDBY_LEASES = 1.5;

export class Rendezvous {
  /** The recoveries so far. */
  recoveries = 0;
  /** The initial ranks that the next generation is waiting for. */
  missing: number[] = [];
  readonly #waiting = new Map<Participant, NodeJS.Timeout>();
  /** The last generation that was formed here, and its trainers by rank. */
  #formed?: { generation: Generation; participants: readonly Participant[] };
  /** What the generations so far have told of the job. */
  #known?: { job: string; run: string };
  #isBroken = false;
  /** While the job regroups for a new trainer: the initial ranks of the last generation, none of which is lost. */
  #regrouping?: number[];
  #grace?: NodeJS.Timeout;
  #isGraceOver = false;

  constructor(private readonly host: RendezvousHost) {}

  get isBusy(): boolean {
    return this.#waiting.size > 0;
  }

  add(participant: Participant): void {
    const { request } = participant;
    const refusal = this.#refusal(request);
    if (refusal) return participant.reject(new PreconditionError(refusal));
    if (request.isRecovering) this.#known = { job: request.job, run: this.#known?.run || request.run };
    if (request.isRecovering && !this.#live) this.#isBroken = true;
    const giveUp = (): void => {
      if (!this.#liveRanks.includes(request.initialRank)) return void this.#waiting.get(participant)?.refresh();
      this.remove(participant);
      participant.reject(
        new PreconditionError(`it is serving a job that has a trainer ${request.initialRank} already`),
      );
    };
    this.#waiting.set(participant, setTimeout(giveUp, STANDBY_LEASES * request.leaseSeconds * 1000).unref());
    this.reconcile();
  }

  remove(participant: Participant): void {
    clearTimeout(this.#waiting.get(participant));
    if (this.#waiting.delete(participant)) return this.reconcile();
    // After a trainer has joined, its Connect stream reports its loss.
    const { generation, participants = [] } = this.#formed ?? {};
    if (participants.includes(participant) && !generation!.leader)
      generation!.fail(new PeerLostError(`trainer ${participant.request.initialRank} was lost`));
  }

  /** Called as each generation starts to train. */
  onStarted({ leader }: Generation): void {
    const { recovery } = leader!.plan!;
    if (recovery) {
      this.#known = recovery;
      this.recoveries = recovery.recoveries;
    }
    this.#isBroken = false;
    this.reconcile();
  }

  /** Called when a generation has lost a process. */
  onLost(): void {
    this.#isBroken = true;
    this.reconcile();
  }

  rejectAll(error: Error): void {
    clearTimeout(this.#grace);
    for (const [participant, timer] of this.#waiting) {
      clearTimeout(timer);
      participant.reject(error);
    }
    this.#waiting.clear();
  }

  /** Acts on the waiting trainers: asks a running job to make way, forms a new generation, or admits them to the first. */
  reconcile(): void {
    const waiting = [...this.#waiting.keys()];
    const live = this.#live;
    if (live) {
      const newTrainer = waiting.find(({ request }) => !this.#liveRanks.includes(request.initialRank));
      if (!newTrainer || !live.leader || !live.isRecoverable) return;
      this.#regrouping = this.#liveRanks;
      return live.membership.notify(0, { joining: [newTrainer.request.initialRank] });
    }
    if (this.#isBroken) return this.#formGeneration(waiting);
    // Nothing has happened yet, so the first generation takes the trainers that it starts with, as they are.
    for (const participant of waiting.filter(({ request }) => request.initialRank < request.trainers)) {
      const { initialRank, trainers } = participant.request;
      this.#assign(participant, { generation: 0, rank: initialRank, trainers });
    }
  }

  get #live(): Generation | undefined {
    const formed = this.#formed?.generation;
    return this.host.running() ?? (formed?.error ? undefined : formed);
  }

  get #formedRanks(): number[] {
    return this.#formed?.participants.map(({ request }) => request.initialRank) ?? [];
  }

  get #liveRanks(): number[] {
    const live = this.#live;
    const initialRanks = this.#formedRanks;
    if (live !== this.#formed?.generation) return live?.membership.ranks ?? [];
    return live?.leader ? live.membership.ranks.map((rank) => initialRanks[rank]) : initialRanks;
  }

  #refusal({
    job,
    initialRank,
    trainers,
    leaseSeconds,
    replaceWithinSeconds,
    ...counts
  }: RankRequest): string | undefined {
    const isSane = [leaseSeconds, replaceWithinSeconds].every((seconds) => seconds >= 0 && seconds <= MAX_SECONDS);
    const isCounted = trainers > 0 && counts.minTrainers <= MAX_TRAINERS && counts.recoveries <= MAX_RECOVERIES;
    if (initialRank >= MAX_TRAINERS || trainers > MAX_TRAINERS || !isSane || !isCounted || leaseSeconds === 0)
      return "the request for a rank is malformed";
    if (this.#waiting.size >= MAX_TRAINERS) return "too many trainers are waiting";
    const isOther = this.#known ? this.#known.job !== job : this.host.running() !== undefined;
    return isOther
      ? "it is serving another job, other training data, or another precision, mode, wire or command"
      : undefined;
  }

  #formGeneration(waiting: readonly Participant[]): void {
    const byInitialRank = new Map(
      waiting.toReversed().map((participant) => [participant.request.initialRank, participant]),
    );
    const present = [...byInitialRank.values()].sort((a, b) => a.request.initialRank - b.request.initialRank);
    if (present.length === 0) return;
    this.host.interrupt();
    const { trainers, minTrainers, replaceWithinSeconds, leaseSeconds } = present[0].request;
    // A trainer that was left out would come back as a newcomer, and the job would regroup without end.
    const graceSeconds = Math.max(replaceWithinSeconds, this.#regrouping ? leaseSeconds : 0);
    this.#grace ??= setTimeout(() => {
      this.#isGraceOver = true;
      this.reconcile();
    }, graceSeconds * 1000);
    const awaited = this.#regrouping ?? new Set([...range(trainers), ...this.#formedRanks]);
    const run = this.#known?.run ?? "";

    // Rank 0 goes to a trainer that can read the last checkpoint, or else to initial rank 0.
    const leader = present.find(({ request }) => run !== "" && request.checkpointRun === run) ?? byInitialRank.get(0);
    const missing = [...awaited].sort((a, b) => a - b).filter((initialRank) => !byInitialRank.has(initialRank));
    if (!leader || (missing.length > 0 && !(this.#isGraceOver && present.length >= minTrainers))) {
      this.missing = missing;
      for (const participant of waiting) participant.notify({ missing });
      return;
    }
    clearTimeout(this.#grace);
    this.missing = [];
    const earlier = Math.max(this.recoveries, ...present.map(({ request }) => request.recoveries));
    const recoveries = (this.recoveries = earlier + Number(!this.#regrouping));
    this.#grace = undefined;
    this.#isGraceOver = false;
    this.#isBroken = false;
    this.#regrouping = undefined;
    const participants = [leader, ...present.filter((participant) => participant !== leader)];
    // A server that has restarted knows no earlier number, so it draws one.
    const generation = this.host.open(randomInt(1, 2 ** 48));
    this.#formed = { generation, participants };
    for (const [rank, participant] of participants.entries())
      this.#assign(participant, { generation: generation.id, rank, trainers: participants.length, recoveries, run });
    generation.ended.promise.catch((error: Error) => participants.forEach((participant) => participant.reject(error)));
  }

  #assign(participant: Participant, assignment: SentRankUpdate["assignment"]): void {
    clearTimeout(this.#waiting.get(participant));
    this.#waiting.delete(participant);
    participant.notify({ assignment });
  }
}
