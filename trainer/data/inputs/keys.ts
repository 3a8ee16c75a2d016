// Ids for a hash table. A whole number below 2⁶⁴ is its own key, and any other text is hashed to one. Each column
// after the first then has its own mask laid over it, which keeps their keys apart.

import { hashWords, product } from "../../../compute/index.js";
import { DistinctKeys } from "../../../embedding/index.js";
import { CellError, describe, detached, itemsIn, mapItems, textIn, type Cell } from "../cells.js";
import { limits } from "../limits.js";
import { soleColumn, type Binding, type Encoder } from "./input.js";
import { cutter } from "./length.js";

interface Options {
  sequence?: boolean;
  maxLength?: number;
  sharedKeys?: boolean;
}

/** With no leading zero, since 007 may be another id than 7. Tables with gaps often turn 7 into 7.0. */
const NUMERAL = /^(0|[1-9]\d{0,19})(?:\.00?)?$/;
const NEGATIVE = /^(-[1-9]\d*)\.00?$/;
/** As spreadsheets and data frames write a long number that they hold as a float. */
const ROUNDED = /^-?\d(?:[.,]\d+)?e\+\d+$/i;

/** Writes the key of `id` in key space `space` at `words[at]`. Returns whether that key is the id itself. */
export function writeKey(id: string | number, space: number, words: Uint32Array, at: number): boolean {
  const digits = typeof id === "number" ? id : NUMERAL.exec(id)?.[1];
  let [low, high, isNumber] = [1, 2, digits !== undefined];
  if (Number(digits) <= Number.MAX_SAFE_INTEGER)
    [low, high] = [Number(digits) % 2 ** 32, Math.floor(Number(digits) / 2 ** 32)];
  else if (isNumber && BigInt(digits!) < 2n ** 64n)
    [low, high] = [Number(BigInt(digits!) % 2n ** 32n), Number(BigInt(digits!) >> 32n)];
  else {
    isNumber = false;
    for (let i = 0; i < (id as string).length; i++) {
      low = hashWords(low, (id as string).charCodeAt(i));
      high = hashWords(high, low);
    }
    low = hashWords(low, high);
  }
  words[at] = space === 0 ? low : low ^ hashWords(1, space);
  words[at + 1] = space === 0 ? high : high ^ hashWords(2, space);
  return isNumber && space === 0;
}

/** A missing value is the id "". */
function idIn(cell: Cell, column: number): string | number {
  if (typeof cell === "number" && Math.abs(cell) > Number.MAX_SAFE_INTEGER)
    throw new CellError(
      column,
      "an id with all its digits",
      String(cell),
      "past 2⁵³, store ids as text or, in Parquet, as 64-bit integers",
    );
  if (Number.isInteger(cell) && (cell as number) >= 0) return cell as number;
  const text = textIn(cell ?? "");
  if (text === undefined) throw new CellError(column, "an id, a number or text", describe(cell));
  if (ROUNDED.test(text))
    throw new CellError(
      column,
      "an id with all its digits",
      describe(cell),
      "a spreadsheet or a column of floats has rounded it",
    );
  return NEGATIVE.exec(text)?.[1] ?? text.normalize();
}

/** `shape` is that of a row that is no sequence. */
export function keyEncoder(binding: Binding<Options>, shape?: readonly number[]): Encoder {
  const { columns, options } = binding;
  const mostTexts = binding.isEndless ? 0 : limits.keyTexts;
  const [seen, ids] = [new DistinctKeys(mostTexts), columns.map((): string[] => [])];
  const keysOf = (cells: readonly Cell[], words: Uint32Array): Uint32Array => {
    mapItems(cells, (cell, i) => {
      const place = i % columns.length;
      const id = idIn(cell, columns[place]);
      const isPlain = writeKey(id, options.sharedKeys ? 0 : place, words, 2 * i);
      const known = seen.count;
      if (!isPlain && known < mostTexts && seen.add(words[2 * i], words[2 * i + 1]) === known)
        ids[place].push(detached(String(id)));
    });
    return words;
  };

  if (!shape) {
    const [column, { cut, review }] = [soleColumn(binding), cutter(binding)];
    return {
      ids,
      review,
      encode(row, store) {
        const items = cut(itemsIn(row[column]));
        store.push(keysOf(items.length > 0 ? items : [""], new Uint32Array(2 * Math.max(1, items.length))));
      },
    };
  }
  const [count, words] = [product(shape), new Uint32Array(2 * product(shape))];
  return {
    ids,
    review: () => [],
    encode(row, store) {
      const cell = row[columns[0]];
      const isList = columns.length === 1 && typeof cell === "object" && cell !== null;
      const cells = isList ? itemsIn(cell) : columns.map((column) => row[column]);
      if (cells.length !== count) throw new CellError(columns[0], `${count} ids`, describe(cell));
      store.push(keysOf(cells, words));
    },
  };
}
