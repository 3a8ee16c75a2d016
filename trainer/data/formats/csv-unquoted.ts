// Cuts text that has no quoting into cells. Most large files are such, and mostly numbers, so a number is read where
// it lies: making a string of each cell first takes three times as long.

import { EXACT_DIGITS, powersOfTen } from "../numerals.js";

/** A cell's text or, where `String` gives that text back, its number. */
export type Field = string | number;

const NEWLINE = 10;
const MINUS = 45;
const POINT = 46;
const ZERO = 48;

/** `text` is whole lines. Fractions stay text unless it is known that the file `hasPoints`. */
export function splitUnquoted(text: string, delimiter: string, hasPoints: boolean): Field[][] {
  if (/[\d.-]/.test(delimiter)) return Array.from(text.slice(0, -1).split("\n"), (line) => line.split(delimiter));
  const mark = delimiter.charCodeAt(0);
  const rows: Field[][] = [];
  let nextMark = -1;
  for (let at = 0; at < text.length;) {
    const lineEnd = text.indexOf("\n", at);
    const row: Field[] = [];
    for (; at <= lineEnd; at++) {
      const start = at;
      let code = text.charCodeAt(at);
      const isNegative = code === MINUS;
      if (isNegative) code = text.charCodeAt(++at);
      const firstDigit = at;
      const hasZeroFirst = code === ZERO;
      let digits = 0;
      for (; code >= ZERO && code <= ZERO + 9; code = text.charCodeAt(++at)) digits = digits * 10 + (code - ZERO);
      const wholes = at - firstDigit;
      let places = 0;
      // `String` writes no idle zero, before the digits or after them, and an exponent below 1e-6.
      let isPlain = wholes === 1 || (wholes > 1 && !hasZeroFirst);
      if (code === POINT && hasPoints) {
        for (code = text.charCodeAt(++at); code >= ZERO && code <= ZERO + 9; code = text.charCodeAt(++at), places++)
          digits = digits * 10 + (code - ZERO);
        isPlain &&=
          places > 0 && text.charCodeAt(at - 1) !== ZERO && (places <= 6 || digits >= powersOfTen[places - 6]);
      }
      if (code !== mark && code !== NEWLINE) {
        if (nextMark < at) nextMark = text.indexOf(delimiter, at) >>> 0;
        at = Math.min(nextMark, lineEnd);
        row.push(text.slice(start, at));
      } else if (isPlain && wholes + places <= EXACT_DIGITS && !(isNegative && digits === 0)) {
        const size = places === 0 ? digits : digits / powersOfTen[places];
        row.push(isNegative ? -size : size);
      } else {
        row.push(text.slice(start, at));
      }
    }
    rows.push(row);
  }
  return rows;
}
