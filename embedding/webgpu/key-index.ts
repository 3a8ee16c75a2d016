// The index on a GPU. WebGPU has no locks that work, so each bucket gets one writer, and the end of a dispatch is the
// only barrier. An insert is these dispatches:
//   claim    elects the last copy of each key, in a scratch table;
//   touch    scores those that are present, and chains each of the others to its bucket;
//   resolve  has one thread for each chain settle its bucket;
//   confirm  tells the newcomers that others displaced;
//   pack     lists the losers, if they are wanted.
// The scratch table and the chains' heads are left as zeros, so nothing has to clear them.

import { HASH_WGSL, labelled, range, type ShaderDevice, Variable } from "../../compute/index.js";
import { FROM_BATCH, isCount, readWords } from "../backend.js";
import type { Entries, KeyBatch, KeyIndex, Overflow, Scoring } from "../backend.js";
import { BUCKET_SIZE, type Buckets, cellsFor, longsOf } from "../keys.js";
import { claiming, reads, Shaders, type Source, writes } from "./shader.js";

interface Scratch {
  /** Open addressing. A cell holds its key's last copy plus 1, or 0; counts lie after all cells, three words each. */
  readonly cells: Variable;
  readonly links: Variable;
  /** The key and score of the resident that each newcomer has put out. */
  readonly victims: Variable;
  readonly cellCount: number;
}

/** `next` is another newcomer of the bucket plus 1, 0 at the chain's end, or NONE for a key that is no newcomer. */
const LINK = "struct Link { next: u32, victimSlot: u32, score: vec2u }";

const LESS = "fn less(a: vec2u, b: vec2u) -> bool { return a.y < b.y || (a.y == b.y && a.x < b.x); }";

/** All of a bucket's digests are compared before any branch, so that their loads overlap. */
const MATCHES = `fn zeros(x: vec4u) -> u32 {
  const LOW = vec4u(0x7f7f7f7fu);
  let flags = ~(((x & LOW) + LOW) | x | LOW) >> vec4u(7, 6, 5, 4);
  return flags.x | flags.y | flags.z | flags.w;
}
fn matches(bucket: u32, digest: u32) -> vec4u {
  let pattern = vec4u(digest * 0x01010101u);
  let at = bucket * 8u;
  return vec4u(${range(4)
    .map(
      (word) => `zeros(digests[at + ${2 * word}u] ^ pattern) | (zeros(digests[at + ${2 * word + 1}u] ^ pattern) << 4u)`,
    )
    .join(",\n")});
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
    ${range(8)
      .map((i) => `let pair${i} = scores[(start + lane) / 2u + ${i}u];`)
      .join("\n")}
    ${range(8)
      .map((i) => `consider(pair${i}.xy, lane + ${2 * i}u); consider(pair${i}.zw, lane + ${2 * i + 1}u);`)
      .join("\n")}
  }
  var weakest = NONE;
  for (var word = 0u; word < 4u; word++) {
    for (var bits = tied[word]; bits != 0u; bits &= bits - 1u) {
      let slot = start + word * 32u + firstTrailingBit(bits);
      if (weakest == NONE) { weakest = slot; continue; }
      let isTie = isNewcomer(slot) == isNewcomer(weakest);
      if (select(isNewcomer(weakest), less(residents[slot], residents[weakest]), isTie)) { weakest = slot; }
    }
  }
  return weakest;
}`;

const OVERFLOW_WORDS = 4;

export class GpuKeyIndex implements KeyIndex {
  readonly #digests: Variable;
  readonly #keys: Variable;
  readonly #scores: Variable;
  /** Each bucket's first newcomer plus 1; then the table's size; then the keys evicted and refused, two words each. */
  readonly #heads: Variable;
  readonly #scratch = new Map<KeyBatch, Scratch>();
  readonly #shaders: Shaders;
  /** `placeOf`, `bucketOf` and `digestOf`, as in keys.ts. */
  readonly #hashing: string;
  #evicted?: KeyBatch;

  static async create(device: ShaderDevice, buckets: Buckets, label: string): Promise<GpuKeyIndex> {
    const index = labelled(label, () => new GpuKeyIndex(device, buckets, label));
    await device.allocate(index.#variables).catch((error: unknown) => (index.release(), Promise.reject(error)));
    return index;
  }

  private constructor(
    private readonly device: ShaderDevice,
    private readonly buckets: Buckets,
    private readonly label: string,
  ) {
    const slots = buckets.count * BUCKET_SIZE;
    this.#keys = new Variable([slots, 2], "u32");
    this.#scores = new Variable([slots, 2], "u32");
    this.#digests = new Variable([slots / 4], "u32");
    this.#heads = new Variable([buckets.count + 1 + OVERFLOW_WORDS], "u32");
    this.#shaders = new Shaders(device);
    this.#hashing = `${HASH_WGSL}
fn placeOf(key: vec2u) -> u32 { return hash(hash(0u, key.y), key.x); }
fn bucketOf(key: vec2u) -> u32 { return placeOf(key) % ${buckets.total}u - ${buckets.first}u; }
fn digestOf(key: vec2u) -> u32 { return 1u + hash(placeOf(key), key.y) % 255u; }
const SIZE = ${buckets.count}u;
const EVICTED = SIZE + 1u;
const REFUSED = SIZE + 3u;`;
  }

  locate(batch: KeyBatch, withScores: boolean): Promise<void> {
    return this.#shaders.run(batch, `locate ${withScores}`, () => ({
      bindings: {
        keys: reads(batch.keys, "vec2u"),
        slots: writes(batch.slots, "u32"),
        digests: reads(this.#digests, "vec4u"),
        residents: reads(this.#keys, "vec2u"),
        scores: withScores && reads(this.#scores, "vec2u"),
        found: withScores && writes(batch.scores, "vec2u"),
      },
      functions: this.#hashing + SLOT_OF,
      main: `let slot = slotOf(keys[i]);
        slots[i] = slot;
        ${withScores ? "if (slot != NONE) { found[i] = scores[slot]; }" : ""}`,
    }));
  }

  async touch(batch: KeyBatch, scoring: Scoring, inserts: boolean): Promise<void> {
    const scratch = await this.#scratchFor(batch);
    await this.#shaders.run(batch, `claim ${scoring}`, () => this.#claim(batch, scratch, scoring));
    await this.#shaders.run(batch, `touch ${scoring} ${inserts}`, () => this.#touch(batch, scratch, scoring, inserts));
  }

  /** A batch must always come with the same `evicted`. */
  async admit(batch: KeyBatch, scoring: Scoring, evicted?: KeyBatch): Promise<void> {
    const scratch = await this.#scratchFor(batch);
    const insists = scoring === "count";
    await this.#shaders.run(batch, `resolve ${insists}`, () => this.#resolve(batch, scratch, insists));
    await this.#shaders.run(batch, "confirm", () => this.#confirm(batch));
    if (!evicted) return;
    this.#evicted = evicted;
    await this.#shaders.run(batch, "pack", () => this.#pack(batch, scratch, evicted));
  }

  async evictedCount(): Promise<number> {
    return (await readWords(this.device, this.#evicted!.header, 0, 1))[0];
  }

  async overflow(): Promise<Overflow> {
    const [evicted, refused] = longsOf(
      await readWords(this.device, this.#heads, this.buckets.count + 1, OVERFLOW_WORDS),
    );
    return { evicted: Number(evicted), refused: Number(refused) };
  }

  resetOverflow(): void {
    this.device.write(this.#heads, new Uint32Array(OVERFLOW_WORDS), this.buckets.count + 1);
  }

  vacate(batch: KeyBatch): Promise<void> {
    return this.#shaders.run(batch, "vacate", () => ({
      bindings: {
        slots: reads(batch.slots, "u32"),
        digests: writes(this.#digests, "atomic<u32>"),
        heads: writes(this.#heads, "atomic<u32>"),
      },
      functions: this.#hashing,
      main: `let slot = slots[i];
        if (slot == NONE) { return; }
        let byte = 255u << (slot % 4u * 8u);
        if ((atomicAnd(&digests[slot / 4u], ~byte) & byte) != 0u) { atomicSub(&heads[SIZE], 1u); }`,
    }));
  }

  async read(first: number, count: number): Promise<Entries & { digests: Uint8Array }> {
    const [keys, scores, digests] = await Promise.all([
      readWords(this.device, this.#keys, 2 * first, 2 * count),
      readWords(this.device, this.#scores, 2 * first, 2 * count),
      readWords(this.device, this.#digests, first / 4, count / 4),
    ]);
    return { keys, scores, digests: new Uint8Array(digests.buffer) };
  }

  async size(): Promise<number> {
    return (await readWords(this.device, this.#heads, this.buckets.count, 1))[0];
  }

  clear(): void {
    this.device.write(this.#digests, new Uint32Array(this.#digests.size));
    this.device.write(this.#heads, Uint32Array.of(0), this.buckets.count);
  }

  release(): void {
    const scratch = [...this.#scratch.values()].flatMap(({ cells, links, victims }) => [cells, links, victims]);
    this.device.release([...this.#variables, ...scratch]);
  }

  get #variables(): Variable[] {
    return [this.#keys, this.#scores, this.#digests, this.#heads];
  }

  async #scratchFor(batch: KeyBatch): Promise<Scratch> {
    if (!this.#scratch.has(batch)) {
      const cellCount = cellsFor(batch.room);
      const [cells, links, victims] = [cellCount, batch.room, batch.room].map((count) =>
        labelled(this.label, () => new Variable([count, 4], "u32")),
      );
      await this.device.allocate([cells, links, victims]);
      this.#scratch.set(batch, { cells, links, victims, cellCount });
    }
    return this.#scratch.get(batch)!;
  }

  /** Leaves each copy's cell in its slot. */
  #claim(batch: KeyBatch, { cells, links, cellCount }: Scratch, scoring: Scoring): Source {
    const count = `let sums = ${cellCount}u + 3u * cell;
      let own = vec2u(given[i].x, ${scoring === "count" ? "given[i].y" : "0u"});
      let high = own.y + u32(atomicAdd(&cells[sums], own.x) > ~own.x);
      if (high < own.y || (high != 0u && atomicAdd(&cells[sums + 1u], high) > ~high)) { atomicStore(&cells[sums + 2u], NONE); }`;
    return {
      bindings: {
        keys: reads(batch.keys, "vec2u"),
        slots: writes(batch.slots, "u32"),
        cells: writes(cells, "atomic<u32>"),
        given: (isCount(scoring) || scoring === "given") && reads(batch.scores, "vec2u"),
        links: scoring === "given" && writes(links, "Link"),
      },
      functions: `${this.#hashing}\n${LINK}`,
      main: `${claiming(cellCount)}
        slots[i] = cell;
        ${isCount(scoring) ? count : scoring === "given" ? "links[i].score = given[i];" : ""}`,
    };
  }

  #touch(batch: KeyBatch, { cells, links, cellCount }: Scratch, scoring: Scoring, inserts: boolean): Source {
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
      bindings: {
        keys: reads(batch.keys, "vec2u"),
        slots: writes(batch.slots, "u32"),
        cells: writes(cells, "atomic<u32>"),
        links: writes(links, "Link"),
        digests: reads(this.#digests, "vec4u"),
        residents: reads(this.#keys, "vec2u"),
        scores: scoring !== "keep" && writes(this.#scores, "vec2u"),
        heads: inserts && writes(this.#heads, "atomic<u32>"),
      },
      functions: `${this.#hashing}\n${SLOT_OF}\n${LINK}\n${LESS}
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

  /** The newcomer at the end of a chain settles it. With `insists`, at least one gets in. */
  #resolve(batch: KeyBatch, { links, victims }: Scratch, insists: boolean): Source {
    return {
      bindings: {
        keys: reads(batch.keys, "vec2u"),
        slots: writes(batch.slots, "u32"),
        links: writes(links, "Link"),
        victims: writes(victims, "vec4u"),
        digests: writes(this.#digests, "vec4u"),
        residents: writes(this.#keys, "vec2u"),
        scores: writes(this.#scores, "vec4u"),
        heads: writes(this.#heads, "atomic<u32>"),
      },
      functions: `${this.#hashing}\n${MATCHES}\n${LINK}\n${LESS}
        var<private> newcomers: vec4u;
        fn isNewcomer(slot: u32) -> bool { return ((newcomers[slot / 32u % 4u] >> (slot % 32u)) & 1u) != 0u; }

        ${WEAKEST_OF}

        fn outranks(i: u32, score: vec2u, key: vec2u, winsTie: bool) -> bool {
          return select(less(score, links[i].score), winsTie || less(key, keys[i]), all(score == links[i].score));
        }

        fn addToCounter(at: u32, count: u32) {
          if (count != 0u && atomicAdd(&heads[at], count) > ~count) { atomicAdd(&heads[at + 1u], 1u); }
        }

        fn place(i: u32, slot: u32, isFree: bool) {
          if (!isFree && !isNewcomer(slot)) {
            victims[i] = vec4u(residents[slot], scoreAt(slot));
            links[i].victimSlot = slot;
          }
          let shift = slot % 4u * 8u;
          let word = digests[slot / 16u][slot / 4u % 4u];
          digests[slot / 16u][slot / 4u % 4u] = (word & ~(255u << shift)) | (digestOf(keys[i]) << shift);
          residents[slot] = keys[i];
          scores[slot / 2u][slot % 2u * 2u] = links[i].score.x;
          scores[slot / 2u][slot % 2u * 2u + 1u] = links[i].score.y;
          newcomers[slot / 32u % 4u] |= 1u << (slot % 32u);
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
          ${insists ? "if (outranks(j, links[best].score, keys[best], false)) { best = j; }" : ""}
          if (any(free != vec4u())) {
            place(j, bucket * ${BUCKET_SIZE}u + takeLane(&free), true);
            added++;
            continue;
          }
          if (weakest == NONE) { weakest = weakestOf(bucket); }
          if (outranks(j, scoreAt(weakest), residents[weakest], !isNewcomer(weakest))) {
            place(j, weakest, false);
            weakest = NONE;
          }
        }
        ${insists ? "if (all(newcomers == vec4u())) { place(best, weakest, false); }" : ""}
        if (added != 0u) { atomicAdd(&heads[SIZE], added); }
        let kept = dot(countOneBits(newcomers), vec4u(1u));
        addToCounter(EVICTED, kept - added);
        addToCounter(REFUSED, offered - kept);`,
    };
  }

  #confirm(batch: KeyBatch): Source {
    return {
      bindings: {
        keys: reads(batch.keys, "vec2u"),
        slots: writes(batch.slots, "u32"),
        residents: reads(this.#keys, "vec2u"),
      },
      main: "if (slots[i] != NONE && any(residents[slots[i]] != keys[i])) { slots[i] = NONE; }",
    };
  }

  #pack(batch: KeyBatch, { links, victims }: Scratch, evicted: KeyBatch): Source {
    return {
      bindings: {
        keys: reads(batch.keys, "vec2u"),
        slots: reads(batch.slots, "u32"),
        links: reads(links, "Link"),
        victims: reads(victims, "vec4u"),
        evictedHeader: writes(evicted.header, "atomic<u32>"),
        evictedKeys: writes(evicted.keys, "vec2u"),
        evictedScores: writes(evicted.scores, "vec2u"),
        sources: writes(evicted.slots, "u32"),
      },
      functions: `${LINK}
        fn evict(key: vec2u, score: vec2u, source: u32) {
          let at = atomicAdd(&evictedHeader[0], 1u);
          evictedKeys[at] = key;
          evictedScores[at] = score;
          sources[at] = source;
        }`,
      main: `let link = links[i];
        if (link.victimSlot != NONE) { evict(victims[i].xy, victims[i].zw, link.victimSlot); }
        if (link.next != NONE && slots[i] == NONE) { evict(keys[i], link.score, ${FROM_BATCH}u + i); }`,
    };
  }
}
