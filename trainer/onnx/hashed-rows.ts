// Hash tables as plain arrays. Row 0 is zeros, for unknown ids, and the saved rows follow. The ids of an input are
// numbered once, however many tables read it, and the graph turns those numbers into each table's rows.

import { joinArrays, range } from "../../compute/index.js";
import { longsOf } from "../../embedding/index.js";
import { type TensorFile, UsageError } from "../../files/index.js";
import type { Network } from "../../gradientmachine/index.js";
import { writeKey } from "../data/index.js";
import { savedKeyTexts } from "../run/key-texts.js";
import { tensorName } from "../run/saved.js";
import { isHashed } from "../run/tables.js";
import type { Builder } from "./builder.js";

/** Past this, the JSON is too large to be built or parsed as one text. */
const MAX_IDS = 2 ** 22;

/** The spellings of a whole number that are one id with their first group. */
export const WHOLE_NUMBER = /^(0|-?[1-9][0-9]*)\.00?$/;

/** A hashed text is almost never below this, and an id that is a number almost always. */
const SMALL = 2n ** 53n;

const words = new Uint32Array(2);

function keyOf(id: string, space: number): bigint {
  writeKey(id, space, words, 0);
  return longsOf(words)[0];
}

interface Table {
  readonly name: string;
  readonly inputs: readonly string[];
  readonly keys: BigUint64Array;
  /** The id behind each key that is not simply its id, as far as the model has kept them. */
  readonly texts: ReadonlyMap<bigint, string>;
}

export class HashedRows {
  /** Lines for the user. */
  readonly notes: string[] = [];
  readonly #numbers = new Map<string, Map<bigint, number>>();

  /** `path` names the model in messages. */
  static async read(file: TensorFile, network: Network, path: string): Promise<HashedRows> {
    const features = network.featuresOf();
    const specs = network.tables
      .filter(isHashed)
      .map(({ name, inputs }) => ({ name, inputs: [...new Set(inputs)].filter((input) => features.includes(input)) }))
      .filter(({ inputs }) => inputs.length > 0);
    const count = specs.reduce((sum, { name, inputs }) => sum + file.tensors.get(name)!.shape[0] * inputs.length, 0);
    if (count > MAX_IDS) {
      const found = `${specs.map(({ name }) => name).join(" and ")} would need ${count}`;
      throw new UsageError(`${path}: an ONNX export lists at most ${MAX_IDS} ids, but ${found}; use --format npy`);
    }
    const tables: Table[] = [];
    for (const { name, inputs } of specs) {
      const keys = new BigUint64Array(await file.slice(tensorName(name, "keys"), "U64"));
      tables.push({ name, inputs, keys, texts: await readKeyTexts(file, name) });
    }
    return new HashedRows(file, network, tables);
  }

  private constructor(
    private readonly file: TensorFile,
    private readonly network: Network,
    private readonly tables: readonly Table[],
  ) {}

  /** For an input of keys: the number of each id, in each of so many key spaces. */
  mapsOf(input: string, spaces: number): Record<string, number>[] {
    const tables = this.#readersOf(input);
    const masks = range(spaces).map((space) => keyOf("0", space));
    const maps = masks.map((): [string, number][] => []);
    let doubtful = 0;
    for (const [key, number] of this.#numbersOf(input)) {
      const text = tables.find(({ texts }) => texts.has(key))?.texts.get(key);
      if (text !== undefined) {
        // A table that other inputs share may have key spaces that this one lacks.
        maps[masks.indexOf(key ^ keyOf(text, 0))]?.push([text.replace(WHOLE_NUMBER, "$1"), number]);
        continue;
      }
      const fitting = range(spaces).filter((space) => space === 0 || (key ^ masks[space]) < SMALL);
      for (const space of fitting) maps[space].push([String(key ^ masks[space]), number]);
      if (key >= SMALL && fitting.length === 1) doubtful++;
    }
    if (doubtful > 0)
      this.notes.push(
        `${input}: the model has no text for ${doubtful} of its keys, so they are listed as 64-bit ids of its first ` +
          "column. If they stand for other ids, the export takes those for unknown, and predicts otherwise for them",
      );
    return maps.map((pairs) => Object.fromEntries(pairs));
  }

  /** The vectors for an input's `ids`, [items, count, size]. */
  lookUp(g: Builder, name: string, ids: { tensor: string; input: string }): string {
    const [count, size] = this.file.tensors.get(name)!.shape;
    const values = async (): Promise<Float32Array> =>
      joinArrays([new Float32Array(size), new Float32Array(await this.file.slice(name, "F32"))]);
    const table = g.initializer({ name, type: "float32", shape: [1 + count, size], values });
    return g.op("Gather", [table, this.#rowsOf(g, name, ids)]);
  }

  #rowsOf(g: Builder, table: string, { tensor, input }: { tensor: string; input: string }): string {
    const [spec, readers] = [this.network.inputs[input], this.#readersOf(input)];
    const isKeyed = spec.type === "ids" && spec.keyColumns !== undefined;
    if (isKeyed && readers.length === 1) return tensor;

    // Words, classes and small ids are their own keys. Whatever lies past the table's last is unknown.
    const { keys } = readers.find(({ name }) => name === table)!;
    const numbers = Array.from(keys, (key) =>
      isKeyed ? this.#numbersOf(input).get(key)! : key < 2n ** 32n ? Number(key) : -1,
    );
    const past = numbers.reduce((most, number) => Math.max(most, number), -1) + 1;
    const values = (): Int32Array => {
      const rows = new Int32Array(past + 1);
      for (const [row, number] of numbers.entries()) if (number >= 0) rows[number] = 1 + row;
      return rows;
    };
    const rows = g.initializer({ name: `${table}.rows.${input}`, type: "int32", shape: [past + 1], values });
    return g.op("Gather", [rows, g.op("Min", [tensor, g.integer(past)])]);
  }

  #readersOf(input: string): Table[] {
    return this.tables.filter(({ inputs }) => inputs.includes(input));
  }

  /** From 1, in the order of the tables' rows. */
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

async function readKeyTexts(file: TensorFile, table: string): Promise<Map<bigint, string>> {
  const lines = await savedKeyTexts(table, file);
  return new Map(Array.from(lines, ([key, line]) => [key, (JSON.parse(line) as { id: string }).id]));
}
