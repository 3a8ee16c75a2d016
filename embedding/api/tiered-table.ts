// Two tables as one. The far one takes what the near one puts out or refuses, and a key is in only one of them.

import { isCount, type Overflow } from "../backend.js";
import { DistinctKeys, longsOf, pick } from "../keys.js";
import { countOf, lastCopies, LITERALLY, pickItems, placesWhere } from "./store.js";
import type { Items, Lookup, Rule, Store, WholeItems } from "./store.js";

const COUNT_BITS = { count: 64, epochCount: 32 };

export class TieredTable implements Store {
  constructor(
    private readonly near: Store,
    private readonly far: Store,
    private readonly dim: number,
  ) {}

  async contains(keys: Uint32Array): Promise<Uint8Array> {
    const near = await this.near.contains(keys);
    const far = await this.far.contains(keys);
    return near.map((flag, i) => flag | far[i]);
  }

  async find(keys: Uint32Array): Promise<Lookup> {
    const { dim } = this;
    const lookup = await this.near.find(keys);
    const missed = placesWhere(lookup.found.length, (i) => !lookup.found[i]);
    const { found, scores, values } = await this.far.find(pick(keys, 2, missed));
    for (const [i, place] of missed.entries()) {
      lookup.found[place] = found[i];
      lookup.scores.set(scores.subarray(2 * i, 2 * i + 2), 2 * place);
      lookup.values.set(values.subarray(i * dim, (i + 1) * dim), place * dim);
    }
    return lookup;
  }

  /** An insert of the keys that are present, with whatever is not given taken from their entries. */
  async assign({ keys, scores, values }: Items, rule: Rule): Promise<Overflow> {
    const old = await this.find(keys);
    const keeps = rule.scoring === "keep";
    const items = { keys, scores: keeps ? old.scores : scores, values: values ?? old.values };
    const present = placesWhere(old.found.length, (i) => old.found[i] === 1);
    const lost = await this.insertAndEvict(pickItems(items, this.dim, present), keeps ? LITERALLY : rule);
    return { evicted: countOf(lost), refused: 0 };
  }

  /** Only what leaves both tables is lost. A key that either had counts as evicted, even if the far one refuses it. */
  async insertOrAssign(items: Items, rule: Rule): Promise<Overflow> {
    const found = await this.contains(items.keys);
    const absent = placesWhere(found.length, (i) => !found[i]);
    const lost = await this.insertAndEvict(items, rule);
    const refused = countAmong(lost.keys, pick(items.keys, 2, absent));
    return { evicted: countOf(lost) - refused, refused };
  }

  async insertAndEvict(items: Items, rule: Rule): Promise<WholeItems> {
    return this.far.insertAndEvict(await this.#offer(items, rule), LITERALLY);
  }

  async erase(keys: Uint32Array): Promise<void> {
    await this.near.erase(keys);
    await this.far.erase(keys);
  }

  /** Returns what the near table does not keep. The far one lets go only afterwards, so a failure loses nothing. */
  async #offer(items: Items, rule: Rule): Promise<WholeItems> {
    const losers = await this.near.insertAndEvict({ ...items, scores: await this.#withFarCounts(items, rule) }, rule);
    await this.far.erase(items.keys);
    return losers;
  }

  /** To the near table a far key is new, so one of its copies brings its count along. */
  async #withFarCounts({ keys, scores }: Items, { scoring }: Rule): Promise<Uint32Array | undefined> {
    if (!isCount(scoring)) return scores;
    const old = await this.far.find(keys);
    const last = lastCopies(keys);
    const sums = scores!.slice();
    const counts = longsOf(sums);
    const oldCounts = longsOf(old.scores);
    const most = 2n ** BigInt(COUNT_BITS[scoring]) - 1n;
    for (const i of placesWhere(last.length, (place) => old.found[place] === 1 && last[place] === place)) {
      const sum = (counts[i] & most) + (oldCounts[i] & most);
      counts[i] = sum < most ? sum : most;
    }
    return sums;
  }
}

/** How many of `keys`, which are distinct, are among `others`. */
function countAmong(keys: Uint32Array, others: Uint32Array): number {
  const distinct = new DistinctKeys((keys.length + others.length) / 2);
  for (let at = 0; at < others.length; at += 2) distinct.add(others[at], others[at + 1]);
  const known = distinct.count;
  return placesWhere(keys.length / 2, (i) => distinct.add(keys[2 * i], keys[2 * i + 1]) < known).length;
}
