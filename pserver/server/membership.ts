// Who is in a server's job. Trainers may join in any order; trainer 0's word decides what the job is, and one that
// disagrees with it is turned away without harm to the rest.

import { range } from "../../compute/index.js";
import type { Join, SentNotice } from "../../proto/index.js";
import { PreconditionError } from "../../rpc/index.js";
import { Deferred, formatRanks } from "../../util/index.js";

export const MAX_TRAINERS = 1024;

export const nameTrainers = (ranks: readonly number[]): string => formatRanks(ranks, "trainer");

export interface Member {
  readonly join: Join;
  notify(notice: SentNotice): void;
  /** Ends its stream with an error. */
  dismiss(error: Error): void;
}

export class Membership {
  /** Trainer 0's request, once all have joined. */
  readonly assembled = new Deferred<Join>();
  /** Resolves when all have left again. */
  readonly dispersed = new Deferred<void>();
  /** In order of arrival. Until trainer 0 comes, several may claim one rank. */
  readonly #members = new Set<Member>();
  #isAssembled = false;
  #wasAttended = false;

  get isAssembled(): boolean {
    return this.#isAssembled;
  }

  /** Trainer 0's request. Without it there is no job yet, and no telling who is a stray. */
  get chief(): Join | undefined {
    return this.#joins.find(({ trainer }) => trainer === 0);
  }

  get missing(): number[] {
    const joins = this.#joins;
    const { trainers } = this.chief ?? joins.at(0) ?? { trainers: 1 };
    return range(trainers).filter((rank) => !joins.some(({ trainer }) => trainer === rank));
  }

  get ranks(): number[] {
    return this.#joins.map(({ trainer }) => trainer);
  }

  /** Whether all that came have gone again, without assembling. */
  get isDeserted(): boolean {
    return this.#wasAttended && !this.#isAssembled && this.#members.size === 0;
  }

  has(member: Member): boolean {
    return this.#members.has(member);
  }

  add(member: Member): void {
    this.#wasAttended = true;
    const refusal = this.#objection(member.join);
    if (refusal) return member.dismiss(new PreconditionError(refusal));
    this.#members.add(member);
    const { chief } = this;
    for (const other of this.#members) {
      const fault = chief && disagreement(other.join, chief);
      if (!fault) continue;
      this.#members.delete(other);
      other.dismiss(new PreconditionError(fault));
    }
    const { missing } = this;
    if (missing.length > 0) return this.notifyAll({ missing });
    this.#isAssembled = true;
    this.assembled.resolve(chief!);
  }

  remove(member: Member): void {
    this.#members.delete(member);
    if (!this.#isAssembled) this.notifyAll({ missing: this.missing });
    else if (this.#members.size === 0) this.dispersed.resolve();
  }

  notify(rank: number, notice: SentNotice): void {
    for (const member of this.#members) if (member.join.trainer === rank) member.notify(notice);
  }

  notifyAll(notice: SentNotice): void {
    for (const member of this.#members) member.notify(notice);
  }

  dismissAll(error: Error): void {
    for (const member of this.#members) member.dismiss(error);
    this.#members.clear();
  }

  get #joins(): Join[] {
    return Array.from(this.#members, ({ join }) => join);
  }

  #objection(join: Join): string | undefined {
    const { trainer } = join;
    if (this.#isAssembled) return "it is serving a job that has all its trainers already";
    if (trainer > 0 && this.#members.size >= 2 * MAX_TRAINERS) return "too many trainers are waiting";
    const isTwin = (other: Join): boolean => other.trainer === trainer && (trainer === 0 || !disagreement(join, other));
    return this.#joins.some(isTwin) ? `it is serving a job that has a trainer ${trainer} already` : undefined;
  }
}

function disagreement(join: Join, chief: Join): string | undefined {
  if (join.trainers !== chief.trainers) return `trainer 0 expects ${chief.trainers} trainers, not ${join.trainers}`;
  if (join.shard !== chief.shard || join.shards !== chief.shards)
    return "trainer 0 lists the servers in another order or number";
  if (join.job === chief.job) return undefined;
  return "trainer 0 has another job, other training data or other frozen weights, or another mode, wire or command";
}
