// The ids that a hash table's keys were hashed from, as the tensor TABLE.ids: JSON Lines, one for each live key whose
// id cannot be read from it. A checkpoint holds them. A model, which people share, has them in a separate file.

import { existsSync } from "node:fs";
import { z } from "zod";
import { byColumn, limits, type LoadedData, resized, writeKey } from "../data/index.js";
import { longsOf } from "../embedding/index.js";
import { TensorFile, type TensorReader, type TensorSource, UsageError } from "../files/index.js";
import type { TableSpec } from "../gradientmachine/index.js";
import type { Tables } from "../pserver/index.js";
import { checkVersion, isKeyTexts } from "./saved.js";
import { tensorName } from "./weights/specs.js";
import { LazyStateDict, lazyTensors, type StateDict } from "./weights/state-dict.js";

const KEYS_AT_A_TIME = 1 << 16;
const LINES_IN_A_CHUNK = 1 << 13;
const PAGE_BYTES = 1 << 20;

const lineSchema = z.object({ key: z.string(), id: z.string() });

export const keyTextsPath = (model: string): string => `${model.replace(/\.safetensors$/, "")}.ids.safetensors`;

/**
 * Adds the key texts in the file beside `file`, if there is one, to that model's tensors. Texts are looked up by key,
 * so another model's would do no harm. Closing the result closes `model`.
 */
export async function withKeyTexts(file: string, model: StateDict): Promise<StateDict> {
  const beside = keyTextsPath(file);
  if (!existsSync(beside)) return model;
  const texts = await TensorFile.open(beside);
  try {
    checkVersion(beside, texts);
    await texts.verify();
    const tensors = lazyTensors(model);
    for (const [name, type] of texts.tensors) {
      if (!isKeyTexts({ name, ...type }) || !tensors.has(name.slice(0, name.lastIndexOf(".")))) continue;
      const bytes = await texts.slice(name, "U8");
      tensors.set(name, { ...type, read: async (first, count) => bytes.slice(first, first + count) });
    }
    return new LazyStateDict(file, tensors, model);
  } finally {
    await texts.close();
  }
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
  readonly #pages: Buffer[] = [];
  #filled = 0;
  #count = 0;
  /** For each line, in the order of adding: its key, and its page, start and length. */
  #keys = new BigUint64Array(1024);
  #locations = new Uint32Array(3 * 1024);
  /** The number of each key's first line, sorted by key. */
  #order = new Uint32Array();

  /** Collects the texts that an earlier run saved in `file`, and then those of this run's training data. */
  static async gather(table: TableSpec, { ids, encoding }: LoadedData, file?: TensorReader): Promise<KeyTexts> {
    const keyTexts = new KeyTexts(table.name);
    for await (const lines of savedLines(table.name, file)) for (const [key, line] of lines) keyTexts.#add(key, line);
    const saved = keyTexts.#keys.slice(0, keyTexts.#count).sort();
    const words = new Uint32Array(2);
    for (const input of table.inputs) {
      const learned = encoding[input];
      if (learned.type !== "ids" || !learned.keys) continue;
      for (const [position, texts] of (ids[input] ?? []).entries()) {
        const column = String(learned.placement?.columns[position] ?? "ids");
        for (const id of texts) {
          writeKey(id, byColumn(learned.keys.spaces, position), words, 0);
          const [key] = longsOf(words);
          if (!binarySearch(saved, key)) keyTexts.#add(key, JSON.stringify({ key: String(key), column, id }));
        }
      }
    }
    keyTexts.#sort();
    return keyTexts;
  }

  private constructor(private readonly table: string) {}

  async tensor(tables: Tables): Promise<TensorSource> {
    const live = new Uint32Array(Math.min(this.#order.length, limits.keyTexts));
    let count = 0;
    for (let first = 0; first < this.#order.length; first += KEYS_AT_A_TIME) {
      const lines = this.#order.subarray(first, first + KEYS_AT_A_TIME);
      const keys = BigUint64Array.from(lines, (line) => this.#keys[line]);
      const found = await tables.contains(this.table, new Uint32Array(keys.buffer));
      for (let i = 0; i < lines.length && count < live.length; i++) if (found[i]) live[count++] = lines[i];
    }
    const lines = live.subarray(0, count);
    const shape = [this.#bytesIn(lines)];
    return {
      name: tensorName(this.table, "ids"),
      dtype: "U8",
      shape,
      isImmutable: true,
      chunks: () => this.#readChunks(lines),
    };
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
    }
    this.#pages.at(-1)!.write(`${line}\n`, this.#filled);
    this.#locations.set([this.#pages.length - 1, this.#filled, length], 3 * this.#count);
    this.#keys[this.#count++] = key;
    this.#filled += length;
  }

  #sort(): void {
    const words = new Uint32Array(this.#keys.buffer);
    const compare = (a: number, b: number): number =>
      words[2 * a + 1] - words[2 * b + 1] || words[2 * a] - words[2 * b];
    const order = new Uint32Array(this.#count).map((_, line) => line).sort((a, b) => compare(a, b) || a - b);
    this.#order = order.filter((line, at) => at === 0 || compare(order[at - 1], line) !== 0);
  }

  #bytesIn(lines: Uint32Array): number {
    return lines.reduce((bytes, line) => bytes + this.#locations[3 * line + 2], 0);
  }

  *#readChunks(lines: Uint32Array): Generator<Buffer> {
    const locations = this.#locations;
    for (let first = 0; first < lines.length; first += LINES_IN_A_CHUNK) {
      const some = lines.subarray(first, first + LINES_IN_A_CHUNK);
      const chunk = Buffer.allocUnsafeSlow(this.#bytesIn(some));
      let filled = 0;
      for (const line of some) {
        const start = locations[3 * line + 1];
        filled += this.#pages[locations[3 * line]].copy(chunk, filled, start, start + locations[3 * line + 2]);
      }
      yield chunk;
    }
  }
}

function binarySearch(sorted: BigUint64Array, key: bigint): boolean {
  let low = 0;
  for (let high = sorted.length; low < high;) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] < key) low = middle + 1;
    else high = middle;
  }
  return sorted[low] === key;
}
