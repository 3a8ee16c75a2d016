// The fast path for delimited text in which each row is one line, and no quoted cell holds a quote. Such files are
// mostly numbers, which it parses in place, without making strings of them.

import { EXACT_DIGITS, powersOfTen } from "../cells/numerals.js";

/** A cell's text or, where `String` gives that text back, its number. */
export type CsvCell = string | number;

const NEWLINE = 10;
const QUOTE = 34;
const MINUS = 45;
const POINT = 46;
const ZERO = 48;

/** Reading a typed array takes half as long as `charCodeAt`. */
let units = new Uint16Array(0);

/** `text` is whole lines. With `hasQuotes`, a quote that starts a cell opens it. Returns nothing if it is not simple. */
export function splitSimple(text: string, delimiter: string, hasQuotes: boolean): CsvCell[][] | undefined {
  if (/[\d.-]/.test(delimiter) || (hasQuotes && text.includes(' "'))) return undefined;
  if (units.length < text.length) units = new Uint16Array(2 * text.length);
  Buffer.from(units.buffer).write(text, "utf16le");
  const codes = units;
  const mark = delimiter.charCodeAt(0);

  const rows: CsvCell[][] = [];
  // Making a row of the likely length is much faster than growing one.
  let likelyWidth = 1;
  for (let at = 0; at < text.length;) {
    const row = Array<CsvCell>(likelyWidth);
    let width = 0;
    let code: number;
    do {
      const start = at;
      // Without a branch, since signs are hard to predict.
      const minus = Number(codes[at] === MINUS);
      at += minus;
      let digits = 0;
      for (code = codes[at]; (code - ZERO) >>> 0 < 10; code = codes[++at]) digits = digits * 10 + (code - ZERO);
      const wholes = at - start - minus;
      let places = 0;
      // `String` writes no redundant zero, before the digits or after them, and an exponent below 1e-6.
      let isNumber = wholes === 1 || (wholes > 1 && codes[start + minus] !== ZERO);
      if (code === POINT) {
        const point = at;
        for (code = codes[++at]; (code - ZERO) >>> 0 < 10; code = codes[++at]) digits = digits * 10 + (code - ZERO);
        places = at - point - 1;
        isNumber &&= places > 0 && codes[at - 1] !== ZERO && (places <= 6 || digits * 1e6 >= powersOfTen[places]);
      }

      if (code === QUOTE && at === start && hasQuotes) {
        do code = codes[++at];
        while (code !== QUOTE && code !== NEWLINE);
        if (code === NEWLINE) return undefined;
        row[width++] = text.slice(start + 1, at);
        code = codes[++at];
        if (code !== mark && code !== NEWLINE) return undefined;
      } else if (
        isNumber &&
        (code === mark || code === NEWLINE) &&
        wholes + places <= EXACT_DIGITS &&
        (digits > 0 || !minus)
      ) {
        const signed = (1 - 2 * minus) * digits;
        row[width++] = places === 0 ? signed : signed / powersOfTen[places];
      } else {
        while (code !== mark && code !== NEWLINE) code = codes[++at];
        row[width++] = text.slice(start, at);
      }
      at++;
    } while (code !== NEWLINE);
    if (width !== likelyWidth) row.length = likelyWidth = width;
    rows.push(row);
  }
  return rows;
}
