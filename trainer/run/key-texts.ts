// The ids behind a hash table's keys, as the tensor TABLE.ids: bytes of JSON Lines, one for each live key that does not
// show its id. A checkpoint holds them. A model, which people pass on, has them in a file of their own beside it.

import { existsSync } from "node:fs";
import { longsOf } from "../../embedding/index.js";
import { TensorFile, type TensorReader, type TensorSource } from "../../files/index.js";
import type { TableSpec } from "../../gradientmachine/index.js";
import type { Tables } from "../../pserver/index.js";
import { byColumn, limits, type LoadedData, writeKey } from "../data/index.js";
import { storedIn, StoredWeights, type Weights } from "../weights/weights.js";
import { checkVersion, isKeyTexts, keyLinesIn, tensorName } from "./saved.js";

const KEYS_AT_A_TIME = 1 << 16;

export const keyTextsFileOf = (model: string): string => `${model.replace(/\.safetensors$/, "")}.ids.safetensors`;

/**
 * The tensors of the model in `file`, with the texts of its keys if they lie beside it. A text is only ever found by its
 * key, so those of another model could do no harm. Closing the result closes `model`.
 */
export async function withKeyTexts(file: string, model: Weights): Promise<Weights> {
  const beside = keyTextsFileOf(file);
  if (!existsSync(beside)) return model;
  const texts = await TensorFile.open(beside);
  try {
    checkVersion(beside, texts);
    await texts.verify();
    const tensors = new Map([...model.tensors.keys()].map((name) => [name, storedIn(model, name)]));
    for (const [name, type] of texts.tensors) {
      if (!isKeyTexts({ name, ...type }) || !tensors.has(name.slice(0, name.lastIndexOf(".")))) continue;
      const bytes = await texts.slice(name, "U8");
      tensors.set(name, { ...type, read: async (first, count) => bytes.slice(first, first + count) });
    }
    return new StoredWeights(file, tensors, model);
  } finally {
    await texts.close();
  }
}

/** The lines that a file has for a table, by key. */
export async function savedKeyTexts(table: string, file?: TensorReader): Promise<Map<bigint, string>> {
  const name = tensorName(table, "ids");
  const lines = file?.tensors.has(name) ? await keyLinesIn(file, name) : [];
  return new Map(lines.map((line) => [BigInt((JSON.parse(line) as { key: string }).key), line]));
}

export class KeyTexts {
  /** Those that an earlier run has saved, and then those of this run's training data. */
  static async gather(table: TableSpec, { ids, encoding }: LoadedData, file?: TensorReader): Promise<KeyTexts> {
    const lines = await savedKeyTexts(table.name, file);
    const words = new Uint32Array(2);
    for (const input of table.inputs) {
      const learned = encoding[input];
      if (learned.type !== "ids" || !learned.keys) continue;
      for (const [place, texts] of (ids[input] ?? []).entries()) {
        const column = String(learned.placement?.columns[place] ?? "ids");
        for (const id of texts) {
          writeKey(id, byColumn(learned.keys.spaces, place), words, 0);
          const [key] = longsOf(words);
          if (!lines.has(key)) lines.set(key, JSON.stringify({ key: String(key), column, id }));
        }
      }
    }
    return new KeyTexts(table.name, lines);
  }

  private constructor(
    private readonly table: string,
    private readonly lines: ReadonlyMap<bigint, string>,
  ) {}

  async tensor(tables: Tables): Promise<TensorSource> {
    const [keys, live]: [BigUint64Array, string[]] = [BigUint64Array.from(this.lines.keys()).sort(), []];
    for (let first = 0; first < keys.length; first += KEYS_AT_A_TIME) {
      const some = keys.slice(first, first + KEYS_AT_A_TIME);
      const { found } = await tables.read(this.table, { vector: "weight" }, new Uint32Array(some.buffer));
      some.forEach((key, i) => found[i] && live.length < limits.keyTexts && live.push(`${this.lines.get(key)}\n`));
    }
    const bytes = Buffer.from(live.join(""));
    return { name: tensorName(this.table, "ids"), dtype: "U8", shape: [bytes.length], chunks: () => [bytes] };
  }
}
