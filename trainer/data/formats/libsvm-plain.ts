// Reads the LIBSVM lines that programs write, from their bytes straight into typed arrays. A plain line is ASCII, has
// ascending indices, and has no fault. Any other is left to the careful reader, which alone refuses lines.

import { SparseCell, type Row } from "../cells.js";
import { EXACT_DIGITS, parseNumber, powersOfTen } from "../numerals.js";

const TAB = 9;
const LINE_FEED = 10;
const CARRIAGE_RETURN = 13;
const SPACE = 32;
const HASH = 35;
const MINUS = 45;
const POINT = 46;
const ZERO = 48;
const COLON = 58;
const LETTER_Q = 113;
const DELETE = 127;

/** Rows share arrays of this many entries, or more for a longer row. */
const SLAB_ENTRIES = 2 ** 14;

/** An int32 holds so many digits, and its arithmetic is faster than a double's. */
const INT_DIGITS = 9;
const WHOLE_DIGITS = EXACT_DIGITS - INT_DIGITS;

const append = (number: number, digit: number): number => (Math.imul(number, 10) + digit - ZERO) | 0;

/** Where the line that holds `at` has its line break. */
export function endOfLine(bytes: Buffer, at: number): number {
  while (bytes[at] !== LINE_FEED && bytes[at] !== CARRIAGE_RETURN) at++;
  return at;
}

export function startOfNextLine(bytes: Buffer, end: number): number {
  return end + (bytes[end] === CARRIAGE_RETURN && end + 1 < bytes.length && bytes[end + 1] === LINE_FEED ? 2 : 1);
}

function skipSpaces(bytes: Buffer, at: number): number {
  while (bytes[at] === SPACE || bytes[at] === TAB) at++;
  return at;
}

function endOfWord(bytes: Buffer, at: number): number {
  while (bytes[at] > SPACE && bytes[at] < DELETE && bytes[at] !== HASH) at++;
  return at;
}

function wordIn(bytes: Buffer, start: number, end: number): string {
  return end === start + 1 ? String.fromCharCode(bytes[start]) : bytes.toString("latin1", start, end);
}

export class PlainScanner {
  /** Where the last plain line has its line break. */
  end = 0;
  #indices = new Uint32Array(0);
  #values = new Float64Array(0);
  #used = 0;

  /** The label, features and query id of the line at `start`, if it is plain. `bytes` must end in a line break. */
  scan(bytes: Buffer, start: number): Row | undefined {
    let at = skipSpaces(bytes, start);
    let label: string | undefined;
    let qid: string | undefined;
    let end = endOfWord(bytes, at);
    if (end === at) return undefined;
    const word = wordIn(bytes, at, end);
    if (!word.includes(":")) {
      if (Number.isNaN(parseNumber((label = word)))) return undefined;
      at = skipSpaces(bytes, end);
    }
    if (bytes[at] === LETTER_Q) {
      end = endOfWord(bytes, at);
      if (!wordIn(bytes, at, end).startsWith("qid:")) return undefined;
      qid = wordIn(bytes, at + "qid:".length, end);
      at = skipSpaces(bytes, end);
    }

    const features = this.#scanPairs(bytes, at);
    if (!features) return undefined;
    at = this.end;
    if (bytes[at] === HASH) while ((bytes[at] >= SPACE && bytes[at] < DELETE) || bytes[at] === TAB) at++;
    this.end = at;
    return bytes[at] === LINE_FEED || bytes[at] === CARRIAGE_RETURN ? [label, features, qid] : undefined;
  }

  /** Leaves `end` at the first word that does not start with a digit. */
  #scanPairs(bytes: Buffer, start: number): SparseCell | undefined {
    const indices = this.#indices;
    const values = this.#values;
    const scales = powersOfTen;
    const first = this.#used;
    let at = start;
    let entry = first;
    let previous = -1;
    let code = bytes[at];
    while ((code - ZERO) >>> 0 < 10) {
      if (entry === indices.length) {
        const size = Math.max(SLAB_ENTRIES, 4 * (entry - first));
        [this.#indices, this.#values, this.#used] = [new Uint32Array(size), new Float64Array(size), 0];
        return this.#scanPairs(bytes, start);
      }
      const indexStart = at;
      let index = 0;
      for (; (code - ZERO) >>> 0 < 10; code = bytes[++at]) index = append(index, code);
      if (code !== COLON || at - indexStart > INT_DIGITS || index <= previous) return undefined;
      indices[entry] = previous = index;

      const valueStart = ++at;
      // Without a branch, since signs are hard to predict.
      const minus = Number(bytes[at] === MINUS);
      at += minus;
      let whole = 0;
      let fraction = 0;
      for (code = bytes[at]; (code - ZERO) >>> 0 < 10; code = bytes[++at]) whole = append(whole, code);
      const wholes = at - valueStart - minus;
      let places = 0;
      if (code === POINT) {
        const point = at;
        for (code = bytes[++at]; (code - ZERO) >>> 0 < 10; code = bytes[++at]) fraction = append(fraction, code);
        places = at - point - 1;
      }
      if (code <= SPACE && wholes > 0 && wholes <= WHOLE_DIGITS && places <= INT_DIGITS) {
        const scale = scales[places];
        values[entry++] = ((1 - 2 * minus) * (whole * scale + fraction)) / scale;
      } else {
        at = endOfWord(bytes, at);
        code = bytes[at];
        if (Number.isNaN((values[entry++] = parseNumber(wordIn(bytes, valueStart, at))))) return undefined;
      }
      while (code === SPACE || code === TAB) code = bytes[++at];
    }
    this.end = at;
    this.#used = entry;
    return new SparseCell(indices.subarray(first, entry), values.subarray(first, entry));
  }
}
