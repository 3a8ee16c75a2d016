// Ids for a hash table. A whole number below 2⁶⁴ is its own key, and any other text is hashed to one. Each key space
// after the first is then XORed with its own mask, which keeps their keys apart.

import { z } from "zod";
import { hashWords, product } from "../../compute/index.js";
import { DistinctKeys } from "../../embedding/index.js";
import { UsageError } from "../../files/index.js";
import { type Cell, CellError, copyText, describe, itemsIn, mapItems, textIn } from "../cells/cell.js";
import { indicesIn } from "../cells/column-matching.js";
import { hashText } from "../cells/hash-text.js";
import { parseIfLiteral } from "../cells/literals.js";
import { isAbsent, missingWords } from "../cells/missing.js";
import { limits } from "../limits.js";
import type { IdsContext, IdsOptions } from "./ids.js";
import { type Binding, type Encoder, soleColumn } from "./input.js";
import { createTruncator, listReader } from "./sequences.js";

/** How an input's cells become keys. A list "by column" has an entry for each, or one for all. */
export const keyEncodingSchema = z.strictObject({
  /** The number of each column's key space. */
  spaces: z.array(z.int().min(0)).min(1),
  /** The name and number of every key space that the input's tables hold, also of columns that are no longer read. */
  spaceNames: z.array(z.tuple([z.string(), z.int().min(0)])),
  /** By column: other spellings, each with the id that it stands for. The id of a missing value is "". */
  aliases: z.array(z.array(z.tuple([z.string(), z.string()]))).min(1),
  /** Whether a cell of text may write a list as JSON or Python does. In format 1, only white space separated ids. */
  readsLiterals: z.boolean(),
  /** Whether 0.50 is the id 0.5, which is all that a format with typed numbers can hold. */
  trimsZeros: z.boolean(),
});
export type KeyEncoding = z.output<typeof keyEncodingSchema>;
type Aliases = KeyEncoding["aliases"][number];

export const byColumn = <Entry>(entries: readonly Entry[], column: number): Entry => entries[column % entries.length];

/** The spellings of true, and those of false. */
export const BOOLEAN_SPELLINGS = [
  ["true", "True", "TRUE"],
  ["false", "False", "FALSE"],
];

/** Every column is in key space 0 until `withKeySpaces` has seen the job's other inputs. */
export function keyEncodingOf({ missing, lookalikes }: IdsOptions, context?: IdsContext): KeyEncoding {
  const aliases: Aliases = [
    ...missingWords(missing, context?.format).map((spelling): Aliases[number] => [spelling, ""]),
    ...BOOLEAN_SPELLINGS.flatMap(([id, ...others]) => others.map((spelling): Aliases[number] => [spelling, id])),
  ];
  const { keys: before, placement } = context?.pretrained?.encoding ?? {};
  const trimsZeros = lookalikes ? lookalikes === "merge" : (before?.trimsZeros ?? true);
  const encoding = { spaces: [0], spaceNames: [], aliases: [aliases], readsLiterals: true, trimsZeros };
  if (!before || missing) return encoding;
  const inherited =
    before.aliases.length === 1
      ? before.aliases
      : indicesIn(context!.columns, placement?.columns ?? []).map((place) => before.aliases[place] ?? aliases);
  return { ...encoding, aliases: inherited, readsLiterals: before.readsLiterals };
}

/** A numeral has no leading zero, since 007 may be another id than 7. Tables with missing values often turn 7 into 7.0. */
const NUMERAL = /^(0|[1-9]\d{0,19})(?:\.00?)?$/;
/** Matches a whole number with a fraction of zeros. The first group is its id. */
export const WHOLE_NUMBER = /^(0|[1-9][0-9]{0,19}|-[1-9][0-9]*)\.00?$/;
/** Matches what `WHOLE_NUMBER` does, and also a fraction that ends in zeros. */
const ANY_NUMBER = /^((?:0|[1-9][0-9]{0,19}|-[1-9][0-9]*)(?=\.00?$)|-?(?:0|[1-9][0-9]*)\.[0-9]*[1-9](?=0+$))\.?0+$/;
export const numberPatternOf = ({ trimsZeros }: KeyEncoding): RegExp => (trimsZeros ? ANY_NUMBER : WHOLE_NUMBER);
const FRACTION = /^-?\d+\.\d*[1-9]$/;
/** A long number as spreadsheets and data frames write it once they hold it as a float. */
const ROUNDED = /^-?\d(?:[.,]\d+)?e\+\d+$/i;

/** Writes the key of `id` in key space `space` at `words[at]`. Returns whether that key shows the id: a number below 2⁵³. */
export function writeKey(id: string | number, space: number, words: Uint32Array, at: number): boolean {
  const digits = typeof id === "number" ? id : NUMERAL.exec(id)?.[1];
  let low = 0;
  let high = 0;
  let isNumber = digits !== undefined;
  if (Number(digits) <= Number.MAX_SAFE_INTEGER) {
    low = Number(digits) % 2 ** 32;
    high = Math.floor(Number(digits) / 2 ** 32);
  } else if (isNumber && BigInt(digits!) < 2n ** 64n) {
    low = Number(BigInt(digits!) % 2n ** 32n);
    high = Number(BigInt(digits!) >> 32n);
  } else {
    isNumber = false;
    [low, high] = hashText(id as string);
  }
  words[at] = space === 0 ? low : low ^ hashWords(1, space);
  words[at + 1] = space === 0 ? high : high ^ hashWords(2, space);
  return isNumber && space === 0 && high < 2 ** 21;
}

const lostDigits = (cell: Cell, column: number, advice: string): CellError =>
  new CellError(column, "an id with all its digits", describe(cell), advice);

/** A missing value is the id "". */
function idIn(cell: Cell, column: number, numberPattern: RegExp): string | number {
  if (typeof cell === "number" && Math.abs(cell) > Number.MAX_SAFE_INTEGER)
    throw lostDigits(cell, column, "past 2⁵³, store ids as text or, in Parquet, as 64-bit integers");
  if (Number.isInteger(cell) && (cell as number) >= 0) return cell as number;
  const text = isAbsent(cell) ? "" : textIn(cell);
  if (text === undefined) throw new CellError(column, "an id, a number or text", describe(cell));
  if (ROUNDED.test(text)) throw lostDigits(cell, column, "a spreadsheet or a column of floats has rounded it");
  return numberPattern.exec(text)?.[1] ?? text.normalize();
}

/** Finds a fraction that one column spells in two ways. Such a pair may be two ids, as the versions 1.1 and 1.10 are. */
class FractionSpellings {
  readonly #first = new Map<string, string>();
  pair?: readonly [string, string];

  add(column: number, id: string, cell: Cell): void {
    if (this.pair || !FRACTION.test(id)) return;
    const key = `${column} ${id}`;
    const text = textIn(cell)!;
    const first = this.#first.get(key);
    if (first !== undefined && first !== text) this.pair = [first, text];
    else if (first === undefined && this.#first.size < MAX_FRACTIONS) this.#first.set(copyText(key), copyText(text));
  }
}
const MAX_FRACTIONS = 1 << 16;

/** `shape` is that of a row that is no sequence. */
export function createKeyEncoder(
  binding: Binding<IdsOptions>,
  encoding: KeyEncoding,
  shape?: readonly number[],
): Encoder {
  const { columns, options } = binding;
  const maxTexts = binding.isEndless ? 0 : limits.keyTexts;
  const seen = new DistinctKeys(maxTexts);
  const ids = columns.map((): string[] => []);
  const aliases = encoding.aliases.map((pairs) => new Map(pairs));
  const hasNumberAlias = encoding.aliases.flat().some(([spelling]) => /^\d/.test(spelling));
  const numberPattern = numberPatternOf(encoding);
  const fractions =
    encoding.trimsZeros && !options.lookalikes && !binding.isEndless ? new FractionSpellings() : undefined;
  const refuseLookalikes: Encoder["report"] = (role) => {
    if (!fractions?.pair || (role !== "train" && role !== "shard")) return [];
    throw new UsageError(
      `${binding.source}: the ids ${fractions.pair.map(describe).join(" and ")} may be one number or two names; ` +
        `set inputs.${binding.name}.lookalikes to merge or to separate`,
    );
  };
  function idOf(cell: Cell, place: number): string | number {
    const written = idIn(cell, columns[place], numberPattern);
    if (typeof written === "string") fractions?.add(place, written, cell);
    const mayBeAlias = typeof written === "string" || hasNumberAlias;
    return (mayBeAlias ? byColumn(aliases, place).get(String(written)) : undefined) ?? written;
  }
  function write(id: string | number, place: number, words: Uint32Array, at: number): void {
    const isPlain = writeKey(id, byColumn(encoding.spaces, place), words, at);
    const known = seen.count;
    if (!isPlain && known < maxTexts && seen.add(words[at], words[at + 1]) === known)
      ids[place].push(copyText(String(id)));
  }
  const keysOf = (cells: readonly Cell[], words: Uint32Array): Uint32Array => {
    mapItems(cells, (cell, i) => write(idOf(cell, i % columns.length), i % columns.length, words, 2 * i));
    return words;
  };

  if (!shape) {
    const column = soleColumn(binding);
    const { truncate, cut, report } = createTruncator(binding);
    const { separator } = options;
    const itemsOf = encoding.readsLiterals || separator ? listReader(separator) : itemsIn;
    return {
      ids,
      report: (role) => [...refuseLookalikes(role), ...report(role)],
      encode(row, store) {
        const items = truncate(itemsOf(row[column], column));
        const cells = items.length > 0 || options.keep === "last" ? items : [""];
        store.push(keysOf(cells, new Uint32Array(2 * cells.length)));
      },
      cutTokens(row) {
        const cells = cut(itemsOf(row[column], column));
        const words = new Uint32Array(2 * cells.length);
        for (const [i, cell] of cells.entries()) writeKey(idOf(cell, 0), byColumn(encoding.spaces, 0), words, 2 * i);
        return words;
      },
    };
  }
  const count = product(shape);
  const words = new Uint32Array(2 * count);
  /** Where one id is expected, text such as "[18, 25]" is that id. */
  function idsInCell(cell: Cell): readonly Cell[] {
    const value = encoding.readsLiterals ? parseIfLiteral(cell) : cell;
    if (typeof value !== "object" || value === null) return [value];
    const items = itemsIn(value);
    const isOneId = value !== cell && count === 1 && !(Array.isArray(value) && items.length === 1);
    return isOneId ? [cell] : items;
  }
  return {
    ids,
    report: refuseLookalikes,
    encode(row, store) {
      if (options.cross) {
        write(JSON.stringify(columns.map((column, place) => String(idOf(row[column], place)))), 0, words, 0);
        return store.push(words);
      }
      const cell = row[columns[0]];
      const cells = columns.length === 1 ? idsInCell(cell) : columns.map((column) => row[column]);
      if (cells.length !== count) {
        const advice = "give the input `sequence: true` for lists of any length, or `shape: [1]` if a cell is one id";
        throw new CellError(columns[0], `${count} ids`, describe(cell), advice);
      }
      store.push(keysOf(cells, words));
    },
  };
}
