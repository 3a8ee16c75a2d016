// Who is in a server's job. Trainers may join in any order; trainer 0's word decides what the job is, and one that
// disagrees with it is turned away without harm to the rest.

import { range } from "../compute/index.js";
import type { Join, Notice } from "../proto/index.js";
import { Refusal } from "../rpc/index.js";
import { Deferred } from "./waiting.js";

export const MAX_TRAINERS = 1024;

export interface Member {
  readonly join: Join;
  notify(notice: Notice): void;
  /** Ends its stream with an error. */
  dismiss(error: Error): void;
}

export class Membership {
  /** Trainer 0's request, once all have joined. */
  readonly assembled = new Deferred<Join>();
  /** Resolves when all have left again. */
  readonly dispersed = new Deferred<void>();
  readonly #members = new Map<number, Member>();
  #isAssembled = false;

  get missing(): number[] {
    const [anyone] = this.#members.values();
    const { trainers } = (this.#members.get(0) ?? anyone)?.join ?? { trainers: 1 };
    return range(trainers).filter((rank) => !this.#members.has(rank));
  }

  has(member: Member): boolean {
    return this.#members.get(member.join.trainer) === member;
  }

  add(member: Member): void {
    const { trainer, trainers, shard, shards, plan } = member.join;
    if (trainer >= trainers || trainers > MAX_TRAINERS || shard >= shards || (trainer === 0 && !plan)) {
      return member.dismiss(new Refusal("the request to join is malformed"));
    }
    if (this.#isAssembled || this.#members.has(trainer)) {
      return member.dismiss(
        new Refusal(
          `it is serving a job that has ${this.#isAssembled ? "all its trainers" : `a trainer ${trainer}`} already`,
        ),
      );
    }
    this.#members.set(trainer, member);
    const chief = this.#members.get(0)?.join;
    for (const other of chief ? this.#members.values() : []) {
      const fault = disagreement(other.join, chief!);
      if (!fault) continue;
      this.#members.delete(other.join.trainer);
      other.dismiss(new Refusal(fault));
    }
    const { missing } = this;
    if (missing.length > 0) return this.notifyAll({ missing });
    this.#isAssembled = true;
    this.assembled.resolve(chief!);
  }

  remove(member: Member): void {
    this.#members.delete(member.join.trainer);
    if (this.#isAssembled && this.#members.size === 0) this.dispersed.resolve();
  }

  notifyAll(notice: Notice): void {
    for (const member of this.#members.values()) member.notify(notice);
  }

  dismissAll(error: Error): void {
    for (const member of this.#members.values()) member.dismiss(error);
    this.#members.clear();
  }
}

function disagreement(join: Join, chief: Join): string | undefined {
  if (join.trainers !== chief.trainers) return `trainer 0 expects ${chief.trainers} trainers, not ${join.trainers}`;
  if (join.shard !== chief.shard || join.shards !== chief.shards)
    return "trainer 0 lists the servers in another order or number";
  return join.job === chief.job ? undefined : "trainer 0 has another job or other training data";
}
