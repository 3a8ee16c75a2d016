// Two tables as one. The cold tier takes what the hot one evicts or refuses, and a key is in only one of them.

import { gatherByIndex } from "../../util/index.js";
import { isCount, type Overflow } from "../backend.js";
import { DistinctKeys, longsOf } from "../keys.js";
import { countOf, GIVEN_SCORES, indicesWhere, lastCopies, pickItems } from "./store.js";
import type { FindResult, FullItems, Items, KeyValueStore, ScoreRule } from "./store.js";

const COUNT_BITS = { count: 64, epochCount: 32 };

export class TieredTable implements KeyValueStore {
  constructor(
    private readonly hot: KeyValueStore,
    private readonly cold: KeyValueStore,
    private readonly dim: number,
  ) {}

  async contains(keys: Uint32Array): Promise<Uint8Array> {
    const hot = await this.hot.contains(keys);
    const cold = await this.cold.contains(keys);
    return hot.map((flag, i) => flag | cold[i]);
  }

  async find(keys: Uint32Array): Promise<FindResult> {
    const { dim } = this;
    const lookup = await this.hot.find(keys);
    const missed = indicesWhere(lookup.found.length, (i) => !lookup.found[i]);
    const { found, scores, values } = await this.cold.find(gatherByIndex(keys, 2, missed));
    for (const [i, index] of missed.entries()) {
      lookup.found[index] = found[i];
      lookup.scores.set(scores.subarray(2 * i, 2 * i + 2), 2 * index);
      lookup.values.set(values.subarray(i * dim, (i + 1) * dim), index * dim);
    }
    return lookup;
  }

  /** An insert of the keys that are present, with whatever is not given taken from their entries. */
  async assign({ keys, scores, values }: Items, rule: ScoreRule): Promise<Overflow> {
    const old = await this.find(keys);
    const keeps = rule.scoring === "keep";
    const items = { keys, scores: keeps ? old.scores : scores, values: values ?? old.values };
    const present = indicesWhere(old.found.length, (i) => old.found[i] === 1);
    const lost = await this.insertAndEvict(pickItems(items, this.dim, present), keeps ? GIVEN_SCORES : rule);
    return { evicted: countOf(lost), refused: 0 };
  }

  /** Only what leaves both tables is lost. A key that either had counts as evicted, even if the cold one refuses it. */
  async insertOrAssign(items: Items, rule: ScoreRule): Promise<Overflow> {
    const found = await this.contains(items.keys);
    const absent = indicesWhere(found.length, (i) => !found[i]);
    const lost = await this.insertAndEvict(items, rule);
    const refused = countAmong(lost.keys, gatherByIndex(items.keys, 2, absent));
    return { evicted: countOf(lost) - refused, refused };
  }

  async insertAndEvict(items: Items, rule: ScoreRule): Promise<FullItems> {
    return this.cold.insertAndEvict(await this.#insertHot(items, rule), GIVEN_SCORES);
  }

  async erase(keys: Uint32Array): Promise<void> {
    await this.hot.erase(keys);
    await this.cold.erase(keys);
  }

  /** Returns what the hot tier does not keep. The cold one erases only afterwards, so a failure loses nothing. */
  async #insertHot(items: Items, rule: ScoreRule): Promise<FullItems> {
    const evicted = await this.hot.insertAndEvict({ ...items, scores: await this.#withColdCounts(items, rule) }, rule);
    await this.cold.erase(items.keys);
    return evicted;
  }

  /** A key in the cold tier is new to the hot one, so one of its copies brings its count along. */
  async #withColdCounts({ keys, scores }: Items, { scoring }: ScoreRule): Promise<Uint32Array | undefined> {
    if (!isCount(scoring)) return scores;
    const old = await this.cold.find(keys);
    const last = lastCopies(keys);
    const sums = scores!.slice();
    const counts = longsOf(sums);
    const oldCounts = longsOf(old.scores);
    const max = 2n ** BigInt(COUNT_BITS[scoring]) - 1n;
    for (const i of indicesWhere(last.length, (index) => old.found[index] === 1 && last[index] === index)) {
      const sum = (counts[i] & max) + (oldCounts[i] & max);
      counts[i] = sum < max ? sum : max;
    }
    return sums;
  }
}

/** How many of `keys`, which are distinct, are among `others`. */
function countAmong(keys: Uint32Array, others: Uint32Array): number {
  const distinct = new DistinctKeys((keys.length + others.length) / 2);
  for (let at = 0; at < others.length; at += 2) distinct.add(others[at], others[at + 1]);
  const known = distinct.count;
  return indicesWhere(keys.length / 2, (i) => distinct.add(keys[2 * i], keys[2 * i + 1]) < known).length;
}
