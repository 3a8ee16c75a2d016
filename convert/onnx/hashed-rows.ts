// Hash tables as plain arrays. Row 0 is zeros, for unknown ids, and the saved rows follow. The ids of an input are
// numbered once, however many tables read it, and the graph turns those numbers into each table's rows.

import { existsSync } from "node:fs";
import {
  isHashed,
  keyTextsPath,
  type ModelTensors,
  readSavedKeyTexts,
  tensorName,
  withKeyTexts,
} from "../../checkpoint/index.js";
import { byColumn, type KeyEncoding, limits, WHOLE_NUMBER, writeKey } from "../../data/index.js";
import { longsOf } from "../../embedding/index.js";
import { type TensorReader, UsageError } from "../../files/index.js";
import type { Network } from "../../gradientmachine/index.js";
import { joinArrays } from "../../util/index.js";
import type { Builder } from "./builder.js";

/** With more ids than this, the JSON is too large to be built or parsed as one text. */
const MAX_IDS = 2 ** 22;

/** A key below this is taken for a numeric id. The hash of a text is almost never so small. */
const NUMERIC_ID_LIMIT = 2n ** 53n;

const words = new Uint32Array(2);

function keyOf(id: string, space: number): bigint {
  writeKey(id, space, words, 0);
  return longsOf(words)[0];
}

interface HashTable {
  readonly name: string;
  readonly inputs: readonly string[];
  readonly keys: BigUint64Array;
  /** The id behind each key that is not simply its id, as far as the model has kept them. */
  readonly texts: ReadonlyMap<bigint, string>;
  /** Format 1 kept no text for 64-bit ids, so in its files a table with no texts has only such ids. */
  readonly hasOnlyNumbers: boolean;
}

export class HashedRows {
  readonly #numbers = new Map<string, Map<bigint, number>>();

  static async read(file: ModelTensors, network: Network, features: readonly string[]): Promise<HashedRows> {
    const specs = network.tables
      .filter(isHashed)
      .map(({ name, inputs }) => ({ name, inputs: [...new Set(inputs)].filter((input) => features.includes(input)) }))
      .filter(({ inputs }) => inputs.length > 0);
    const count = specs.reduce((sum, { name, inputs }) => sum + file.tensors.get(name)!.shape[0] * inputs.length, 0);
    if (count > MAX_IDS) {
      const found = `${specs.map(({ name }) => name).join(" and ")} would need ${count}`;
      throw new UsageError(`${file.path}: an ONNX export lists at most ${MAX_IDS} ids, but ${found}; use --format npy`);
    }
    const tables: HashTable[] = [];
    const whole = await withKeyTexts(file.path, file);
    for (const { name, inputs } of specs) {
      const keys = new BigUint64Array(await file.slice(tensorName(name, "keys"), "U64"));
      const hasOnlyNumbers = file.tensors.get(tensorName(name, "ids"))?.shape[0] === 0;
      tables.push({ name, inputs, keys, texts: await readKeyTexts(whole, name), hasOnlyNumbers });
    }
    return new HashedRows(file, network, tables);
  }

  private constructor(
    private readonly file: ModelTensors,
    private readonly network: Network,
    private readonly tables: readonly HashTable[],
  ) {}

  /** For an input of keys: the number of each spelling of an id, by column or for all its columns. */
  mapsOf(input: string, { spaces, spaceNames, aliases }: KeyEncoding): Record<string, number>[] {
    const bySpace = this.#idsOf(input, new Set([0, ...spaces, ...spaceNames.map(([, space]) => space)]));
    const isAlike = new Set(spaces).size === 1 && new Set(aliases.map((pairs) => JSON.stringify(pairs))).size === 1;
    return Array.from({ length: isAlike ? 1 : Math.max(spaces.length, aliases.length) }, (_, column) => {
      const ids = bySpace.get(byColumn(spaces, column))!;
      const others = new Map(byColumn(aliases, column));
      const spellings = [...ids.keys(), ...others.keys()].filter((text) => ids.has(others.get(text) ?? text));
      return Object.fromEntries(spellings.map((text) => [text, ids.get(others.get(text) ?? text)!]));
    });
  }

  /** The number of each id, in each key space that the input's tables hold. */
  #idsOf(input: string, spaces: ReadonlySet<number>): Map<number, Map<string, number>> {
    const tables = this.#readersOf(input);
    const byMask = new Map([...spaces].map((space) => [keyOf("0", space), new Map<string, number>()]));
    const masks = [...byMask.keys()];
    const hasOnlyNumbers = tables.every((table) => table.hasOnlyNumbers);
    let textless = 0;
    for (const [key, number] of this.#numbersOf(input)) {
      const text = tables.find(({ texts }) => texts.has(key))?.texts.get(key);
      if (text !== undefined) {
        byMask.get(key ^ keyOf(text, 0))?.set(text.replace(WHOLE_NUMBER, "$1"), number);
        continue;
      }
      const mask = masks.find((one) => (key ^ one) < NUMERIC_ID_LIMIT) ?? (hasOnlyNumbers ? 0n : undefined);
      if (mask === undefined) textless++;
      else byMask.get(mask)!.set(String(key ^ mask), number);
    }
    if (textless > 0) throw this.#refuseTextless(input, textless);
    return new Map([...spaces].map((space) => [space, byMask.get(keyOf("0", space))!]));
  }

  #refuseTextless(input: string, count: number): UsageError {
    const beside = keyTextsPath(this.file.path);
    const cause = existsSync(beside)
      ? `a run keeps the texts of at most ${limits.keyTexts} ids for each table, and only of those in its own training files`
      : `a run writes them to ${beside}, which must lie beside the model`;
    return new UsageError(
      `${this.file.path}: an ONNX export needs the id behind each key, and ${count} of those that input "${input}" ` +
        `can look up have none; ${cause}. Serve the model with loadModel, or use --format npy`,
    );
  }

  /** The vectors for an input's `ids`, [items, count, size]. Undefined if `name` is not a hash table. */
  lookUp(g: Builder, name: string, input: string, ids: string): string | undefined {
    if (!this.tables.some((table) => table.name === name)) return undefined;
    const [count, size] = this.file.tensors.get(name)!.shape;
    const values = async (): Promise<Float32Array> =>
      joinArrays([new Float32Array(size), new Float32Array(await this.file.slice(name, "F32"))]);
    const table = g.initializer({ name, type: "float32", shape: [1 + count, size], values });
    return g.op("Gather", [table, this.#rowsOf(g, name, input, ids)]);
  }

  #rowsOf(g: Builder, table: string, input: string, ids: string): string {
    const spec = this.network.inputs[input];
    const readers = this.#readersOf(input);
    const isKeyed = spec.type === "ids" && spec.keyColumns !== undefined;
    if (isKeyed && readers.length === 1) return ids;

    // Words, classes and small ids are their own keys. Whatever lies past the table's last is unknown.
    const { keys } = readers.find(({ name }) => name === table)!;
    const numbers = Array.from(keys, (key) =>
      isKeyed ? this.#numbersOf(input).get(key)! : key < 2n ** 32n ? Number(key) : -1,
    );
    const past = numbers.reduce((a, b) => Math.max(a, b), -1) + 1;
    const values = (): Int32Array => {
      const rows = new Int32Array(past + 1);
      for (const [row, number] of numbers.entries()) if (number >= 0) rows[number] = 1 + row;
      return rows;
    };
    const rows = g.initializer({ name: `${table}.rows.${input}`, type: "int32", shape: [past + 1], values });
    return g.op("Gather", [rows, g.op("Min", [ids, g.integer(past)])]);
  }

  #readersOf(input: string): HashTable[] {
    return this.tables.filter(({ inputs }) => inputs.includes(input));
  }

  /** Each key's number, from 1, in the order of the tables' rows. */
  #numbersOf(input: string): Map<bigint, number> {
    const known = this.#numbers.get(input);
    if (known) return known;
    const numbers = new Map<bigint, number>();
    for (const { keys } of this.#readersOf(input))
      for (const key of keys) if (!numbers.has(key)) numbers.set(key, numbers.size + 1);
    this.#numbers.set(input, numbers);
    return numbers;
  }
}

async function readKeyTexts(file: TensorReader, table: string): Promise<Map<bigint, string>> {
  const lines = await readSavedKeyTexts(table, file);
  return new Map(Array.from(lines, ([key, line]) => [key, (JSON.parse(line) as { id: string }).id]));
}
