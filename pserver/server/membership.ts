// The trainers of one generation on one server. They may join in any order. Trainer 0's request defines the job, and a
// trainer that disagrees with it is refused without harm to the rest.

import { range } from "../../compute/index.js";
import type { Join, SentMembershipUpdate } from "../../proto/index.js";
import { PreconditionError } from "../../rpc/index.js";
import { Deferred } from "../../util/index.js";
import { MAX_TRAINERS } from "./limits.js";

export interface Member {
  readonly join: Join;
  notify(update: SentMembershipUpdate): void;
  /** Ends its stream with an error. */
  reject(error: Error): void;
}

export class Membership {
  /** Trainer 0's request, once all have joined. */
  readonly assembled = new Deferred<Join>();
  /** Resolves when all have left again. */
  readonly emptied = new Deferred<void>();
  /** In order of arrival. Until trainer 0 comes, several may claim one rank. */
  readonly #members = new Set<Member>();
  #isAssembled = false;
  #hadMembers = false;

  get isAssembled(): boolean {
    return this.#isAssembled;
  }

  /** Trainer 0's request. Until it comes, there is no telling which trainers belong to the job. */
  get leader(): Join | undefined {
    return this.#joins.find(({ trainer }) => trainer === 0);
  }

  get missing(): number[] {
    const joins = this.#joins;
    const { trainers } = this.leader ?? joins.at(0) ?? { trainers: 1 };
    return range(trainers).filter((rank) => !joins.some(({ trainer }) => trainer === rank));
  }

  get ranks(): number[] {
    return this.#joins.map(({ trainer }) => trainer);
  }

  /** Whether all the trainers that joined have left again before the last one came. */
  get isAbandoned(): boolean {
    return this.#hadMembers && !this.#isAssembled && this.#members.size === 0;
  }

  has(member: Member): boolean {
    return this.#members.has(member);
  }

  add(member: Member): void {
    this.#hadMembers = true;
    const refusal = this.#refusal(member.join);
    if (refusal) return member.reject(new PreconditionError(refusal));
    this.#members.add(member);
    const { leader } = this;
    for (const other of this.#members) {
      const fault = leader && disagreement(other.join, leader);
      if (!fault) continue;
      this.#members.delete(other);
      other.reject(new PreconditionError(fault));
    }
    const { missing } = this;
    if (missing.length > 0) return this.notifyAll({ missing });
    this.#isAssembled = true;
    this.assembled.resolve(leader!);
  }

  remove(member: Member): void {
    this.#members.delete(member);
    if (!this.#isAssembled) this.notifyAll({ missing: this.missing });
    else if (this.#members.size === 0) this.emptied.resolve();
  }

  notify(rank: number, update: SentMembershipUpdate): void {
    for (const member of this.#members) if (member.join.trainer === rank) member.notify(update);
  }

  notifyAll(update: SentMembershipUpdate): void {
    for (const member of this.#members) member.notify(update);
  }

  rejectAll(error: Error): void {
    for (const member of this.#members) member.reject(error);
    this.#members.clear();
  }

  get #joins(): Join[] {
    return Array.from(this.#members, ({ join }) => join);
  }

  #refusal(join: Join): string | undefined {
    const { trainer } = join;
    if (this.#isAssembled) return "it is serving a job that has all its trainers already";
    if (trainer > 0 && this.#members.size >= 2 * MAX_TRAINERS) return "too many trainers are waiting";
    const isDuplicate = (other: Join): boolean =>
      other.trainer === trainer && (trainer === 0 || !disagreement(join, other));
    return this.#joins.some(isDuplicate) ? `it is serving a job that has a trainer ${trainer} already` : undefined;
  }
}

function disagreement(join: Join, leader: Join): string | undefined {
  if (join.trainers !== leader.trainers) return `trainer 0 expects ${leader.trainers} trainers, not ${join.trainers}`;
  if (join.shard !== leader.shard || join.shards !== leader.shards)
    return "trainer 0 lists the servers in another order or number";
  if (join.job === leader.job) return undefined;
  return "trainer 0 has another job, other training data or other frozen weights, or another precision, mode, wire or command";
}
