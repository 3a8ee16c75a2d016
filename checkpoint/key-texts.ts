// The ids that a hash table's keys were hashed from, as the tensor TABLE.ids: JSON Lines, one for each live key whose
// id cannot be read from it. A checkpoint holds them. A model, which people share, has them in a separate file.

import { existsSync } from "node:fs";
import { dirname } from "node:path";
import { z } from "zod";
import { byColumn, type Encoding, limits, type LoadedData, resized, writeKey } from "../data/index.js";
import { longsOf } from "../embedding/index.js";
import { TensorFile, type TensorReader, type TensorSource, UsageError } from "../files/index.js";
import type { TableSpec } from "../gradientmachine/index.js";
import type { Tables } from "../pserver/index.js";
import { appendTo, joinArrays } from "../util/index.js";
import { listDeltaFiles } from "./published/delta.js";
import { checkVersion, isKeyTexts } from "./saved.js";
import { tensorName } from "./weights/specs.js";
import { LazyStateDict, lazyTensors, type StateDict } from "./weights/state-dict.js";

const KEYS_AT_A_TIME = 1 << 16;
const LINES_IN_A_CHUNK = 1 << 13;
const PAGE_BYTES = 1 << 20;
const MIN_COMPACTED_LINES = 1 << 12;

const lineSchema = z.object({ key: z.string(), id: z.string() });

export const keyTextsPath = (model: string): string => `${model.replace(/\.safetensors$/, "")}.ids.safetensors`;

/**
 * Adds the key texts in the files beside `file` and beside its folder's deltas, if there are any, to that model's tensors.
 * Texts are looked up by key, so another model's would do no harm. Closing the result closes `model`.
 */
export async function withKeyTexts(file: string, model: StateDict): Promise<StateDict> {
  const ofDeltas = (await listDeltaFiles(dirname(file))).flatMap((delta) => (delta.holdsTexts ? delta.file : []));
  const found = new Map<string, Uint8Array[]>();
  // A new base comes before the deltas that it replaces are pruned, so it is read last.
  for (const path of [...ofDeltas, keyTextsPath(file)]) {
    if (!existsSync(path)) continue;
    const texts = await TensorFile.open(path);
    try {
      checkVersion(path, texts);
      await texts.verify();
      for (const [name, type] of texts.tensors) {
        if (!isKeyTexts({ name, ...type }) || !model.tensors.has(name.slice(0, name.lastIndexOf(".")))) continue;
        appendTo(found, name, new Uint8Array(await texts.slice(name, "U8")));
      }
    } finally {
      await texts.close();
    }
  }
  if (found.size === 0) return model;
  const tensors = lazyTensors(model);
  for (const [name, parts] of found) {
    const bytes = joinArrays(parts);
    tensors.set(name, {
      dtype: "U8",
      shape: [bytes.length],
      read: async (first, count) => bytes.slice(first, first + count).buffer,
    });
  }
  return new LazyStateDict(file, tensors, model);
}

/** The lines that a file has for a table, each with its key. */
async function* savedLines(table: string, file?: TensorReader): AsyncGenerator<[bigint, string][]> {
  const name = tensorName(table, "ids");
  const size = file?.tensors.get(name)?.shape[0] ?? 0;
  const keyIn = (line: string): bigint => {
    try {
      return BigInt(lineSchema.parse(JSON.parse(line)).key);
    } catch (cause) {
      throw new UsageError(`${name}: is damaged: expected lines of JSON, each with a key and its id`, { cause });
    }
  };
  const decoder = new TextDecoder();
  let rest = "";
  for (let first = 0; first < size; first += PAGE_BYTES) {
    const lines = decoder.decode(await file!.slice(name, "U8", first, PAGE_BYTES), { stream: true }).split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop()!;
    yield lines.map((line) => [keyIn(line), line]);
  }
}

/** The lines that a file has for a table, by key. */
export async function readSavedKeyTexts(table: string, file?: TensorReader): Promise<Map<bigint, string>> {
  const byKey = new Map<bigint, string>();
  for await (const lines of savedLines(table, file)) for (const [key, line] of lines) byKey.set(key, line);
  return byKey;
}

/** A table's key texts. They are held as bytes, since a million strings in a Map take four times the memory. */
export class KeyTexts {
  #pages: Buffer[] = [];
  #filled = 0;
  #count = 0;
  /** For each line, in the order of adding: its key; its page, start and length; and 1 if a published file has it. */
  #keys = new BigUint64Array(1024);
  #locations = new Uint32Array(3 * 1024);
  #isPublished = new Uint8Array(1024);
  /** The number of each key's first line, sorted by key. */
  #order: Uint32Array = new Uint32Array();
  /** The count of lines past which those of keys that have no row are dropped. */
  #compactAt = MIN_COMPACTED_LINES;

  /** Collects the texts that an earlier run saved in `file`, and then those of this run's training data. */
  static async gather(table: TableSpec, { ids, encoding }: LoadedData, file?: TensorReader): Promise<KeyTexts> {
    const keyTexts = new KeyTexts(table, encoding);
    for await (const lines of savedLines(table.name, file)) for (const [key, line] of lines) keyTexts.#add(key, line);
    keyTexts.#sortFrom(0);
    keyTexts.#addIds(ids);
    return keyTexts;
  }

  private constructor(
    private readonly table: TableSpec,
    private readonly encoding: Encoding,
  ) {}

  /** Adds the ids of a stream's next rows. All rows before them must have been trained on. */
  async extend(ids: LoadedData["ids"], tables: Tables): Promise<void> {
    if (this.#count > this.#compactAt) this.#keepOnly(await this.#liveLines(tables));
    this.#addIds(ids);
  }

  /** The lines of the keys that have a row. With `isBase`, they are about to be published. */
  async tensor(tables: Tables, isBase = false): Promise<TensorSource> {
    const lines = await this.#liveLines(tables);
    if (isBase) this.#isPublished.fill(0);
    if (isBase) for (const line of lines) this.#isPublished[line] = 1;
    return this.#tensorOf(lines);
  }

  /** For a delta: the lines of those of `keys` that no published file has. */
  unpublished(keys: Uint32Array): TensorSource {
    const lines = Array.from(this.#count > 0 ? longsOf(keys) : [], (key) => this.#lineOf(key)).filter(
      (line) => line >= 0 && !this.#isPublished[line],
    );
    for (const line of lines) this.#isPublished[line] = 1;
    return this.#tensorOf(Uint32Array.from(lines));
  }

  #addIds(ids: LoadedData["ids"]): void {
    const first = this.#count;
    const words = new Uint32Array(2);
    for (const input of this.table.inputs) {
      const learned = this.encoding[input];
      if (learned.type !== "ids" || !learned.keys) continue;
      for (const [position, texts] of (ids[input] ?? []).entries()) {
        const column = String(learned.placement?.columns[position] ?? "ids");
        for (const id of texts) {
          writeKey(id, byColumn(learned.keys.spaces, position), words, 0);
          const [key] = longsOf(words);
          if (this.#lineOf(key) < 0) this.#add(key, JSON.stringify({ key: String(key), column, id }));
        }
      }
    }
    this.#sortFrom(first);
  }

  async #liveLines(tables: Tables): Promise<Uint32Array> {
    const live = new Uint32Array(Math.min(this.#order.length, limits.keyTexts));
    let count = 0;
    for (let first = 0; first < this.#order.length; first += KEYS_AT_A_TIME) {
      const lines = this.#order.subarray(first, first + KEYS_AT_A_TIME);
      const keys = BigUint64Array.from(lines, (line) => this.#keys[line]);
      const found = await tables.contains(this.table.name, new Uint32Array(keys.buffer));
      for (let i = 0; i < lines.length && count < live.length; i++) if (found[i]) live[count++] = lines[i];
    }
    return live.subarray(0, count);
  }

  /** `lines` are in the order of their keys. */
  #keepOnly(lines: Uint32Array): void {
    const keys = this.#keys;
    const isPublished = this.#isPublished;
    const textOf = linesReader(this.#pages, this.#locations);
    this.#pages = [];
    this.#count = 0;
    this.#keys = new BigUint64Array(keys.length);
    this.#locations = new Uint32Array(this.#locations.length);
    this.#isPublished = new Uint8Array(keys.length);
    for (const line of lines) {
      this.#isPublished[this.#count] = isPublished[line];
      this.#add(keys[line], textOf(line).toString().slice(0, -1));
    }
    this.#order = lines.map((_, line) => line);
    this.#compactAt = Math.max(MIN_COMPACTED_LINES, 2 * lines.length);
  }

  #add(key: bigint, line: string): void {
    const length = Buffer.byteLength(line) + 1;
    if (this.#filled + length > (this.#pages.at(-1)?.length ?? 0)) {
      this.#pages.push(Buffer.allocUnsafeSlow(Math.max(length, PAGE_BYTES)));
      this.#filled = 0;
    }
    if (this.#count === this.#keys.length) {
      this.#keys = resized(this.#keys, 2 * this.#count);
      this.#locations = resized(this.#locations, 6 * this.#count);
      this.#isPublished = resized(this.#isPublished, 2 * this.#count);
    }
    this.#pages.at(-1)!.write(`${line}\n`, this.#filled);
    this.#locations.set([this.#pages.length - 1, this.#filled, length], 3 * this.#count);
    this.#keys[this.#count++] = key;
    this.#filled += length;
  }

  /** Merges the lines from `first` on, whose keys it lacks, into the order. */
  #sortFrom(first: number): void {
    const words = new Uint32Array(this.#keys.buffer);
    const compare = (a: number, b: number): number =>
      words[2 * a + 1] - words[2 * b + 1] || words[2 * a] - words[2 * b];
    const sorted = new Uint32Array(this.#count - first).map((_, i) => first + i).sort((a, b) => compare(a, b) || a - b);
    const added = sorted.filter((line, at) => at === 0 || compare(sorted[at - 1], line) !== 0);
    const old = this.#order;
    let taken = 0;
    this.#order = new Uint32Array(old.length + added.length).map((_, at) =>
      taken < added.length && (at - taken === old.length || compare(added[taken], old[at - taken]) < 0)
        ? added[taken++]
        : old[at - taken],
    );
  }

  /** The number of the key's line, or −1. */
  #lineOf(key: bigint): number {
    const order = this.#order;
    let low = 0;
    for (let high = order.length; low < high;) {
      const middle = (low + high) >>> 1;
      if (this.#keys[order[middle]] < key) low = middle + 1;
      else high = middle;
    }
    return this.#keys[order[low]] === key ? order[low] : -1;
  }

  /** The tensor stays valid whatever lines are added or dropped later. */
  #tensorOf(lines: Uint32Array): TensorSource {
    const locations = this.#locations;
    const textOf = linesReader(this.#pages, locations);
    return {
      name: tensorName(this.table.name, "ids"),
      dtype: "U8",
      shape: [lines.reduce((bytes, line) => bytes + locations[3 * line + 2], 0)],
      isImmutable: true,
      *chunks() {
        for (let first = 0; first < lines.length; first += LINES_IN_A_CHUNK)
          yield Buffer.concat(Array.from(lines.subarray(first, first + LINES_IN_A_CHUNK), textOf));
      },
    };
  }
}

const linesReader =
  (pages: readonly Buffer[], locations: Uint32Array) =>
  (line: number): Buffer =>
    pages[locations[3 * line]].subarray(locations[3 * line + 1], locations[3 * line + 1] + locations[3 * line + 2]);
