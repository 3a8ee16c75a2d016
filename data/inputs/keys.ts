// Ids for a hash table. A whole number below 2⁶⁴ is its own key, and any other text is hashed to one. Each key space
// after the first then has its own mask laid over it, which keeps their keys apart.

import { z } from "zod";
import { hashWords, product } from "../../compute/index.js";
import { DistinctKeys } from "../../embedding/index.js";
import { UsageError } from "../../files/index.js";
import { type Cell, CellError, describe, detached, itemsIn, mapItems, type Row, textIn } from "../cells.js";
import { type Placement, placesAmong } from "../columns.js";
import { hashText } from "../hash-text.js";
import { limits } from "../limits.js";
import { withLiteralRead } from "../literals.js";
import { isAbsent, type MissingOption, missingWords } from "../missing.js";
import { type Binding, type Encoder, type LearningContext, soleColumn } from "./input.js";
import { cutter } from "./length.js";
import { listReader, SEPARATOR_AFTER_WORD } from "./lists.js";
import { learnShape } from "./numbers.js";

interface Options {
  shape?: number[];
  sequence?: boolean;
  maxLength?: number;
  separator?: string;
  missing?: MissingOption;
  lookalikes?: "merge" | "separate";
}

/** How an input's cells become keys. A list "by column" has an entry for each, or one for all. */
export const keyingSchema = z.strictObject({
  /** By column, the number of its key space. */
  spaces: z.array(z.int().min(0)).min(1),
  /** The name and number of every key space that the input's tables hold, also of columns that are no longer read. */
  spaceNames: z.array(z.tuple([z.string(), z.int().min(0)])),
  /** By column: other spellings, each with the id that it stands for. The id of a missing value is "". */
  aliases: z.array(z.array(z.tuple([z.string(), z.string()]))).min(1),
  /** Whether a cell of text may write a list as JSON or Python does. In format 1, only white space parted its ids. */
  readsLiterals: z.boolean(),
  /** Whether 0.50 is the id 0.5, which is all that a format with typed numbers can hold. */
  trimsZeros: z.boolean(),
});
export type Keying = z.output<typeof keyingSchema>;
type Aliases = Keying["aliases"][number];

export const byColumn = <Entry>(entries: readonly Entry[], column: number): Entry => entries[column % entries.length];

/** The spellings of true, and those of false. */
export const BOOLEAN_SPELLINGS = [
  ["true", "True", "TRUE"],
  ["false", "False", "FALSE"],
];

/** All is in key space 0 until `assignKeySpaces` has seen the job's other inputs. */
export function keyingOf(
  { missing, lookalikes }: Options,
  context?: LearningContext<Options, { keys?: Keying; placement?: Placement }>,
): Keying {
  const aliases: Aliases = [
    ...missingWords(missing, context?.format).map((spelling): Aliases[number] => [spelling, ""]),
    ...BOOLEAN_SPELLINGS.flatMap(([id, ...others]) => others.map((spelling): Aliases[number] => [spelling, id])),
  ];
  const { keys: before, placement } = context?.earlier?.encoding ?? {};
  const trimsZeros = lookalikes ? lookalikes === "merge" : (before?.trimsZeros ?? true);
  const keying = { spaces: [0], spaceNames: [], aliases: [aliases], readsLiterals: true, trimsZeros };
  if (!before || missing) return keying;
  const inherited =
    before.aliases.length === 1
      ? before.aliases
      : placesAmong(context!.columns, placement?.columns ?? []).map((place) => before.aliases[place] ?? aliases);
  return { ...keying, aliases: inherited, readsLiterals: before.readsLiterals };
}

/** The shape of a row that is no sequence. */
export function keyShapeOf(
  { name, options, columns }: Pick<Binding<Options>, "name" | "options" | "columns">,
  { readsLiterals }: Keying,
  first: Row,
): number[] {
  const cell = first[columns[0]];
  const isOneId = !readsLiterals && columns.length === 1 && typeof cell === "string";
  return isOneId ? (options.shape ?? [1]) : learnShape(name, options.shape, columns, first);
}

/** With no leading zero, since 007 may be another id than 7. Tables with gaps often turn 7 into 7.0. */
const NUMERAL = /^(0|[1-9]\d{0,19})(?:\.00?)?$/;
/** The spellings of a whole number that are one id with their first group. */
export const WHOLE_NUMBER = /^(0|[1-9][0-9]{0,19}|-[1-9][0-9]*)\.00?$/;
/** As `WHOLE_NUMBER`, and also a fraction that ends in zeros. */
const ANY_NUMBER = /^((?:0|[1-9][0-9]{0,19}|-[1-9][0-9]*)(?=\.00?$)|-?(?:0|[1-9][0-9]*)\.[0-9]*[1-9](?=0+$))\.?0+$/;
export const numberPatternOf = ({ trimsZeros }: Keying): RegExp => (trimsZeros ? ANY_NUMBER : WHOLE_NUMBER);
const FRACTION = /^-?\d+\.\d*[1-9]$/;
/** As spreadsheets and data frames write a long number that they hold as a float. */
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

/** A missing value is the id "". */
function idIn(cell: Cell, column: number, numberPattern: RegExp): string | number {
  if (typeof cell === "number" && Math.abs(cell) > Number.MAX_SAFE_INTEGER)
    throw new CellError(
      column,
      "an id with all its digits",
      String(cell),
      "past 2⁵³, store ids as text or, in Parquet, as 64-bit integers",
    );
  if (Number.isInteger(cell) && (cell as number) >= 0) return cell as number;
  const text = isAbsent(cell) ? "" : textIn(cell);
  if (text === undefined) throw new CellError(column, "an id, a number or text", describe(cell));
  if (ROUNDED.test(text))
    throw new CellError(
      column,
      "an id with all its digits",
      describe(cell),
      "a spreadsheet or a column of floats has rounded it",
    );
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
    else if (first === undefined && this.#first.size < MOST_FRACTIONS) this.#first.set(detached(key), detached(text));
  }
}
const MOST_FRACTIONS = 1 << 16;

/** `shape` is that of a row that is no sequence. */
export function keyEncoder(binding: Binding<Options>, keying: Keying, shape?: readonly number[]): Encoder {
  const { columns, options } = binding;
  const mostTexts = binding.isEndless ? 0 : limits.keyTexts;
  const seen = new DistinctKeys(mostTexts);
  const ids = columns.map((): string[] => []);
  const aliases = keying.aliases.map((pairs) => new Map(pairs));
  const hasNumberAlias = keying.aliases.flat().some(([spelling]) => /^\d/.test(spelling));
  const numberPattern = numberPatternOf(keying);
  const fractions =
    keying.trimsZeros && !options.lookalikes && !binding.isEndless ? new FractionSpellings() : undefined;
  const refuseLookalikes: Encoder["review"] = (role) => {
    if (!fractions?.pair || (role !== "train" && role !== "part")) return [];
    throw new UsageError(
      `${binding.source}: the ids ${fractions.pair.map(describe).join(" and ")} may be one number or two names; ` +
        `set inputs.${binding.name}.lookalikes to merge or to separate`,
    );
  };
  const keysOf = (cells: readonly Cell[], words: Uint32Array): Uint32Array => {
    mapItems(cells, (cell, i) => {
      const place = i % columns.length;
      const written = idIn(cell, columns[place], numberPattern);
      if (typeof written === "string") fractions?.add(place, written, cell);
      const mayBeAlias = typeof written === "string" || hasNumberAlias;
      const id = (mayBeAlias ? byColumn(aliases, place).get(String(written)) : undefined) ?? written;
      const isPlain = writeKey(id, byColumn(keying.spaces, place), words, 2 * i);
      const known = seen.count;
      if (!isPlain && known < mostTexts && seen.add(words[2 * i], words[2 * i + 1]) === known)
        ids[place].push(detached(String(id)));
    });
    return words;
  };

  if (!shape) {
    const column = soleColumn(binding);
    const { cut, review } = cutter(binding);
    const { separator } = options;
    const itemsOf =
      keying.readsLiterals || separator ? listReader({ separator, otherSeparator: SEPARATOR_AFTER_WORD }) : itemsIn;
    return {
      ids,
      review: (role) => [...refuseLookalikes(role), ...review(role)],
      encode(row, store) {
        const items = cut(itemsOf(row[column], column));
        store.push(keysOf(items.length > 0 ? items : [""], new Uint32Array(2 * Math.max(1, items.length))));
      },
    };
  }
  const count = product(shape);
  const words = new Uint32Array(2 * count);
  /** Where one id is expected, text such as "[18, 25]" is that id. */
  function idsInCell(cell: Cell): readonly Cell[] {
    const value = keying.readsLiterals ? withLiteralRead(cell) : cell;
    if (typeof value !== "object" || value === null) return [value];
    const items = itemsIn(value);
    const isOneId = value !== cell && count === 1 && !(Array.isArray(value) && items.length === 1);
    return isOneId ? [cell] : items;
  }
  return {
    ids,
    review: refuseLookalikes,
    encode(row, store) {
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
