// The GPU index's WGSL. WebGPU has no locks that work, so each bucket gets one writer, and the end of a dispatch is the
// only barrier. An insert is these dispatches:
//   claim    picks the last copy of each key, in a scratch table;
//   touch    scores those that are present, and chains each of the others to its bucket;
//   resolve  has one thread for each chain update its bucket;
//   confirm  clears the slots of new keys that others displaced;
//   pack     lists the dropped entries, if they are wanted.
// The scratch table and the chains' heads are left as zeros, so nothing has to clear them.

import { lines } from "../../compute/index.js";
import { FROM_BATCH, isCount, type Scoring } from "../backend.js";
import { BUCKET_SIZE, type Buckets } from "../keys.js";
import { type BatchShader, claimCell } from "./shader.js";

export type IndexKernel = Omit<BatchShader, "variables">;

/** What all kernels share. The hashes are as in keys.ts, and the constants are indices into `heads`. */
export const prelude = (buckets: Buckets): string => `
fn hashKey(key: vec2u) -> u32 { return hash(hash(0u, key.y), key.x); }
fn bucketOf(key: vec2u) -> u32 { return hashKey(key) % ${buckets.total}u - ${buckets.first}u; }
fn digestOf(key: vec2u) -> u32 { return 1u + hash(hashKey(key), key.y) % 255u; }
const SIZE = ${buckets.count}u;
const EVICTED = SIZE + 1u;
const REFUSED = SIZE + 3u;
// \`next\` is another new key of the bucket plus 1, 0 at the chain's end, or NONE for a key that is not new.
struct Link { next: u32, victimSlot: u32, score: vec2u }
fn less(a: vec2u, b: vec2u) -> bool { return a.y < b.y || (a.y == b.y && a.x < b.x); }`;

/** All of a bucket's digests are compared before any branch, so that their loads overlap. */
const MATCHES = `fn zeros(x: vec4u) -> u32 {
  const LOW = vec4u(0x7f7f7f7fu);
  let flags = ~(((x & LOW) + LOW) | x | LOW) >> vec4u(7, 6, 5, 4);
  return flags.x | flags.y | flags.z | flags.w;
}
fn matches(bucket: u32, digest: u32) -> vec4u {
  let pattern = vec4u(digest * 0x01010101u);
  let at = bucket * 8u;
  return vec4u(${lines(4, (word) => `zeros(digests[at + ${2 * word}u] ^ pattern) | (zeros(digests[at + ${2 * word + 1}u] ^ pattern) << 4u),`)});
}
fn takeLane(mask: ptr<function, vec4u>) -> u32 {
  let m = *mask;
  let word = select(select(select(3u, 2u, m.z != 0u), 1u, m.y != 0u), 0u, m.x != 0u);
  let bit = firstTrailingBit(m[word]);
  *mask = select(m, m & (m - vec4u(1u)), vec4u(0, 1, 2, 3) == vec4u(word));
  return word * 32u + (bit & 7u) * 4u + (bit >> 3u);
}`;

const SLOT_OF = `${MATCHES}
fn slotOf(key: vec2u) -> u32 {
  let bucket = bucketOf(key);
  var mask = matches(bucket, digestOf(key));
  while (any(mask != vec4u())) {
    let slot = bucket * ${BUCKET_SIZE}u + takeLane(&mask);
    if (all(residents[slot] == key)) { return slot; }
  }
  return NONE;
}`;

/** Scores are bound two to an element, and read a line of cache at a time. Only those that tie have their keys read. */
const WEAKEST_OF = `fn scoreAt(slot: u32) -> vec2u { return select(scores[slot / 2u].xy, scores[slot / 2u].zw, slot % 2u == 1u); }
var<private> lowest: vec2u;
var<private> tied: vec4u;
fn consider(score: vec2u, lane: u32) {
  let own = select(vec4u(), vec4u(1u << (lane % 32u)), vec4u(0, 1, 2, 3) == vec4u(lane / 32u));
  let isLower = less(score, lowest);
  tied = select(select(tied, tied | own, all(score == lowest)), own, isLower);
  lowest = select(lowest, score, isLower);
}
fn weakestOf(bucket: u32) -> u32 {
  let start = bucket * ${BUCKET_SIZE}u;
  lowest = vec2u(NONE);
  tied = vec4u();
  for (var lane = 0u; lane < ${BUCKET_SIZE}u; lane += 16u) {
    ${lines(8, (i) => `let pair${i} = scores[(start + lane) / 2u + ${i}u];`)}
    ${lines(8, (i) => `consider(pair${i}.xy, lane + ${2 * i}u); consider(pair${i}.zw, lane + ${2 * i + 1}u);`)}
  }
  var weakest = NONE;
  for (var word = 0u; word < 4u; word++) {
    for (var bits = tied[word]; bits != 0u; bits &= bits - 1u) {
      let slot = start + word * 32u + firstTrailingBit(bits);
      if (weakest == NONE) { weakest = slot; continue; }
      let isTie = isNew(slot) == isNew(weakest);
      if (select(isNew(weakest), less(residents[slot], residents[weakest]), isTie)) { weakest = slot; }
    }
  }
  return weakest;
}`;

export const locate = (withScores: boolean): IndexKernel => ({
  reads: { keys: "vec2u", digests: "vec4u", residents: "vec2u", scores: withScores && "vec2u" },
  writes: { slots: "u32", batchScores: withScores && "vec2u" },
  functions: SLOT_OF,
  main: `let slot = slotOf(keys[i]);
    slots[i] = slot;
    ${withScores ? "if (slot != NONE) { batchScores[i] = scores[slot]; }" : ""}`,
});

export const freeSlots = (): IndexKernel => ({
  reads: { slots: "u32" },
  writes: { digests: "atomic<u32>", heads: "atomic<u32>" },
  main: `let slot = slots[i];
    if (slot == NONE) { return; }
    let byte = 255u << (slot % 4u * 8u);
    if ((atomicAnd(&digests[slot / 4u], ~byte) & byte) != 0u) { atomicSub(&heads[SIZE], 1u); }`,
});

/**
 * Leaves each copy's cell in its slot. `cells` is open-addressed, and is followed by three words of count for each
 * cell.
 */
export function claim(cellCount: number, scoring: Scoring): IndexKernel {
  const count = `let sums = ${cellCount}u + 3u * cell;
    let own = vec2u(batchScores[i].x, ${scoring === "count" ? "batchScores[i].y" : "0u"});
    let high = own.y + u32(atomicAdd(&cells[sums], own.x) > ~own.x);
    if (high < own.y || (high != 0u && atomicAdd(&cells[sums + 1u], high) > ~high)) { atomicStore(&cells[sums + 2u], NONE); }`;
  return {
    reads: { keys: "vec2u", batchScores: (isCount(scoring) || scoring === "given") && "vec2u" },
    writes: { slots: "u32", cells: "atomic<u32>", links: scoring === "given" && "Link" },
    main: `${claimCell(cellCount)}
      slots[i] = cell;
      ${isCount(scoring) ? count : scoring === "given" ? "links[i].score = batchScores[i];" : ""}`,
  };
}

export function touch(cellCount: number, scoring: Scoring, inserts: boolean): IndexKernel {
  const take = (word: number): string => `atomicExchange(&cells[${cellCount + word}u + 3u * cell], 0u)`;
  const sum = `let sum = vec2u(${take(0)}, ${take(1)}) | vec2u(${take(2)});`;
  const [own, updated] = {
    keep: ["let score = vec2u();", ""],
    clock: ["let score = header.clock;", "score"],
    given: ["let score = links[i].score;", "score"],
    count: [`${sum} let score = sum;`, "added(scores[slot], score)"],
    epochCount: [
      `${sum} let score = vec2u(select(sum.x, NONE, sum.y != 0u), header.clock.y);`,
      "vec2u(score.x + min(scores[slot].x, ~score.x), score.y)",
    ],
  }[scoring];
  return {
    reads: { keys: "vec2u", digests: "vec4u", residents: "vec2u" },
    writes: {
      slots: "u32",
      cells: "atomic<u32>",
      links: "Link",
      scores: scoring !== "keep" && "vec2u",
      heads: inserts && "atomic<u32>",
    },
    functions: `${SLOT_OF}
      fn added(a: vec2u, b: vec2u) -> vec2u {
        return select(a + b + vec2u(0u, u32(a.x > ~b.x)), vec2u(NONE), less(~b, a));
      }`,
    main: `let cell = slots[i];
      var slot = NONE;
      var link = Link(NONE, NONE, vec2u());
      if (atomicLoad(&cells[cell]) == i + 1u) {
        atomicStore(&cells[cell], 0u);
        ${own}
        slot = slotOf(keys[i]);
        if (slot != NONE) { ${updated && `scores[slot] = ${updated};`} }
        ${inserts ? "else { link = Link(atomicExchange(&heads[bucketOf(keys[i])], i + 1u), NONE, score); }" : ""}
      }
      slots[i] = slot;
      links[i] = link;`,
  };
}

/**
 * The new key at the end of a chain updates the bucket. `victims` gets the key and score of the resident that each
 * new key evicts. With `admitsBest`, at least one gets in.
 */
export const resolve = (admitsBest: boolean): IndexKernel => ({
  reads: { keys: "vec2u" },
  writes: {
    slots: "u32",
    links: "Link",
    victims: "vec4u",
    digests: "vec4u",
    residents: "vec2u",
    scores: "vec4u",
    heads: "atomic<u32>",
  },
  functions: `${MATCHES}
      var<private> inserted: vec4u;
      fn isNew(slot: u32) -> bool { return ((inserted[slot / 32u % 4u] >> (slot % 32u)) & 1u) != 0u; }

      ${WEAKEST_OF}

      fn outranks(i: u32, score: vec2u, key: vec2u, winsTie: bool) -> bool {
        return select(less(score, links[i].score), winsTie || less(key, keys[i]), all(score == links[i].score));
      }

      fn addToCounter(at: u32, count: u32) {
        if (count != 0u && atomicAdd(&heads[at], count) > ~count) { atomicAdd(&heads[at + 1u], 1u); }
      }

      fn place(i: u32, slot: u32, isFree: bool) {
        if (!isFree && !isNew(slot)) {
          victims[i] = vec4u(residents[slot], scoreAt(slot));
          links[i].victimSlot = slot;
        }
        let shift = slot % 4u * 8u;
        let word = digests[slot / 16u][slot / 4u % 4u];
        digests[slot / 16u][slot / 4u % 4u] = (word & ~(255u << shift)) | (digestOf(keys[i]) << shift);
        residents[slot] = keys[i];
        scores[slot / 2u][slot % 2u * 2u] = links[i].score.x;
        scores[slot / 2u][slot % 2u * 2u + 1u] = links[i].score.y;
        inserted[slot / 32u % 4u] |= 1u << (slot % 32u);
        slots[i] = slot;
      }`,
  main: `if (links[i].next == NONE) { slots[i] = NONE; }
      if (links[i].next != 0u) { return; }
      let bucket = bucketOf(keys[i]);
      var free = matches(bucket, 0u);
      var weakest = NONE;
      var best = i;
      var added = 0u;
      var offered = 0u;
      for (var link = atomicExchange(&heads[bucket], 0u); link != 0u; link = links[link - 1u].next) {
        let j = link - 1u;
        offered++;
        ${admitsBest ? "if (outranks(j, links[best].score, keys[best], false)) { best = j; }" : ""}
        if (any(free != vec4u())) {
          place(j, bucket * ${BUCKET_SIZE}u + takeLane(&free), true);
          added++;
          continue;
        }
        if (weakest == NONE) { weakest = weakestOf(bucket); }
        if (outranks(j, scoreAt(weakest), residents[weakest], !isNew(weakest))) {
          place(j, weakest, false);
          weakest = NONE;
        }
      }
      ${admitsBest ? "if (all(inserted == vec4u())) { place(best, weakest, false); }" : ""}
      if (added != 0u) { atomicAdd(&heads[SIZE], added); }
      let kept = dot(countOneBits(inserted), vec4u(1u));
      addToCounter(EVICTED, kept - added);
      addToCounter(REFUSED, offered - kept);`,
});

export const confirm = (): IndexKernel => ({
  reads: { keys: "vec2u", residents: "vec2u" },
  writes: { slots: "u32" },
  main: "if (slots[i] != NONE && any(residents[slots[i]] != keys[i])) { slots[i] = NONE; }",
});

export const pack = (): IndexKernel => ({
  reads: { keys: "vec2u", slots: "u32", links: "Link", victims: "vec4u" },
  writes: { evictedHeader: "atomic<u32>", evictedKeys: "vec2u", evictedScores: "vec2u", sources: "u32" },
  functions: `fn evict(key: vec2u, score: vec2u, source: u32) {
        let at = atomicAdd(&evictedHeader[0], 1u);
        evictedKeys[at] = key;
        evictedScores[at] = score;
        sources[at] = source;
      }`,
  main: `let link = links[i];
      if (link.victimSlot != NONE) { evict(victims[i].xy, victims[i].zw, link.victimSlot); }
      if (link.next != NONE && slots[i] == NONE) { evict(keys[i], link.score, ${FROM_BATCH}u + i); }`,
});
