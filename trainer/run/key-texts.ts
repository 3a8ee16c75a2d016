// The ids behind a hash table's keys. They are saved beside it as TABLE.ids: bytes of JSON Lines, one for each live key
// that is not simply its id.

import { longsOf } from "../../embedding/index.js";
import type { TensorReader, TensorSource } from "../../files/index.js";
import type { Network, TableSpec } from "../../gradientmachine/index.js";
import type { Tables } from "../../pserver/index.js";
import { limits, type LoadedData, writeKey } from "../data/index.js";
import type { Job } from "../job/schema.js";
import { tensorName } from "./saved.js";

const KEYS_AT_A_TIME = 1 << 16;

/** The lines that a file has for a table, by key. */
export async function savedKeyTexts(table: string, file?: TensorReader): Promise<Map<bigint, string>> {
  const name = tensorName(table, "ids");
  const text = file?.tensors.has(name) ? Buffer.from(await file.slice(name, "U8")).toString() : "";
  const lines = text.split("\n").slice(0, -1);
  return new Map(lines.map((line) => [BigInt((JSON.parse(line) as { key: string }).key), line]));
}

export class KeyTexts {
  /** Those that an earlier run has saved, and then those of this run's training data. */
  static async gather(
    table: TableSpec,
    { inputs }: Network,
    job: Job,
    { ids }: LoadedData,
    file?: TensorReader,
  ): Promise<KeyTexts> {
    const lines = await savedKeyTexts(table.name, file);
    const words = new Uint32Array(2);
    for (const input of table.inputs) {
      const [options, spec] = [job.inputs[input], inputs[input]];
      if (options.type !== "ids" || spec.type !== "ids") continue;
      for (const [place, texts] of (ids[input] ?? []).entries()) {
        for (const id of texts) {
          writeKey(id, options.sharedKeys ? 0 : place, words, 0);
          const [key] = longsOf(words);
          if (!lines.has(key))
            lines.set(key, JSON.stringify({ key: String(key), column: spec.keyColumns![place], id }));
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
