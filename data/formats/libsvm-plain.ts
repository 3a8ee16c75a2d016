// Reads the LIBSVM lines that programs write, from their bytes straight into typed arrays. A plain line is ASCII, has
// ascending indices, has values that fit a float32, and has no error. Any other is left to `parseLine`, which alone
// refuses lines.

import { copyInto } from "../../util/index.js";
import { type Pairs, type Row, SparseCell } from "../cells/cell.js";
import { EXACT_DIGITS, parseNumber, powersOfTen } from "../cells/numerals.js";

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

/** The record of a plain line: where in its block it starts, its pairs start and the next line starts, and its entries. */
const START = 0;
const PAIRS = 1;
const NEXT = 2;
const FIRST_ENTRY = 3;
const END_ENTRY = 4;
const RECORD = 5;

/** Memory for each byte of text: itself, 28 for an entry in every four ("1:1 ") and a record in every two ("1\n"). */
const BYTES_PER_CHARACTER = 1 + 28 / 4 + (4 * RECORD) / 2;
/** Room for one read of the file, and for the unfinished line that the read before it left. */
const MIN_TEXT_BYTES = 2 ** 20 + 2 ** 16;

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
  if (bytes[end] !== CARRIAGE_RETURN || end + 1 === bytes.length) return end + 1;
  const feed = bytes[end + 1] === CARRIAGE_RETURN ? end + 2 : end + 1;
  return feed < bytes.length && bytes[feed] === LINE_FEED ? feed + 1 : end + 1;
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
  if (end === start + 1) return String.fromCharCode(bytes[start]);
  return end === start + 2 ? String.fromCharCode(bytes[start], bytes[start + 1]) : bytes.toString("latin1", start, end);
}

/** Whole lines, and what was scanned of the plain ones, which are numbered from 0. */
export class ScannedBlock {
  /** `pairs` lack the first `skipped` of the entries that the records count. */
  constructor(
    readonly bytes: Buffer,
    private readonly records: Int32Array,
    private readonly pairs: Pairs & { indices: Uint32Array; values: Float64Array },
    private readonly skipped = 0,
  ) {}

  /** The offset of a plain line, or −1 after the last. */
  startOf(plain: number): number {
    return RECORD * plain < this.records.length ? this.records[RECORD * plain + START] : -1;
  }

  nextOf(plain: number): number {
    return this.records[RECORD * plain + NEXT];
  }

  /** The label, features and query id. */
  row(plain: number): Row {
    const { bytes, records, skipped } = this;
    const record = RECORD * plain;
    let label: string | undefined;
    let qid: string | undefined;
    for (let at = skipSpaces(bytes, records[record + START]); at < records[record + PAIRS];) {
      const end = endOfWord(bytes, at);
      if (bytes[at] === LETTER_Q) qid = wordIn(bytes, at + "qid:".length, end);
      else label = wordIn(bytes, at, end);
      at = skipSpaces(bytes, end);
    }
    const first = records[record + FIRST_ENTRY] - skipped;
    return [label, new SparseCell(this.pairs, first, records[record + END_ENTRY] - skipped), qid];
  }

  /** A copy, which stays valid after the scanner's next load. */
  copy(): ScannedBlock {
    const { bytes, records, pairs, skipped } = this;
    const [first, end] = [records.at(FIRST_ENTRY), records.at(END_ENTRY - RECORD)].map((at = skipped) => at - skipped);
    const own = { indices: pairs.indices.slice(first, end), values: pairs.values.slice(first, end) };
    return new ScannedBlock(Buffer.from(bytes), records.slice(), own, skipped + first);
  }
}

/** A scanner's memory, and where each block of its text ends. */
export interface ScanRequest {
  memory: SharedArrayBuffer;
  ends: number[];
}

/** Holds text and all that is scanned from it in one piece of memory, so that any thread can do the scanning. */
export class PlainScanner {
  readonly #text: Buffer;
  readonly #records: Int32Array;
  readonly #pairs: { indices: Uint32Array; values: Float64Array; encoded: [Uint32Array, Uint32Array] };
  #lines = 0;
  #entries = 0;

  /** Returns `spare` if it can hold so much text, or else a new scanner. Unwritten pages cost nothing. */
  static withCapacity(textBytes: number, spare?: PlainScanner): PlainScanner {
    if (spare && spare.#text.length >= textBytes) return spare;
    return new PlainScanner(
      new SharedArrayBuffer(BYTES_PER_CHARACTER * MIN_TEXT_BYTES * Math.ceil(textBytes / MIN_TEXT_BYTES || 1)),
    );
  }

  constructor(readonly memory: SharedArrayBuffer) {
    const size = memory.byteLength / BYTES_PER_CHARACTER;
    this.#text = Buffer.from(memory, 0, size);
    this.#pairs = {
      indices: new Uint32Array(memory, size, size / 4),
      values: new Float64Array(memory, 2 * size, size / 4),
      encoded: [new Uint32Array(memory, 4 * size, size / 2), new Uint32Array(memory, 6 * size, size / 2)],
    };
    this.#records = new Int32Array(memory, 8 * size);
  }

  /** Takes in blocks of whole lines, and returns where each ends. */
  load(blocks: readonly Buffer[]): number[] {
    let end = 0;
    return blocks.map((block) => (end = copyInto(this.#text, block, end)));
  }

  /** Returns the number of plain lines up to the end of each block. */
  scan(ends: readonly number[]): number[] {
    this.#lines = this.#entries = 0;
    const counts = ends.map((_, block) => {
      const bytes = this.#block(ends, block);
      for (let start = 0; start < bytes.length;)
        start = this.#scanLine(bytes, start) ?? startOfNextLine(bytes, endOfLine(bytes, start));
      return this.#lines;
    });
    this.#encode();
    return counts;
  }

  /** What a `scan` of this memory found, given what it returned. */
  blocks(ends: readonly number[], counts: readonly number[]): ScannedBlock[] {
    return counts.map((count, block) => {
      const records = this.#records.subarray(RECORD * (counts[block - 1] ?? 0), RECORD * count);
      return new ScannedBlock(this.#block(ends, block), records, this.#pairs);
    });
  }

  #block(ends: readonly number[], block: number): Buffer {
    return this.#text.subarray(ends[block - 1] ?? 0, ends[block]);
  }

  #encode(): void {
    const { indices, values, encoded } = this.#pairs;
    const [fromZero, fromOne] = encoded;
    const floats = new Float32Array(this.memory, fromZero.byteOffset, fromZero.length);
    for (let entry = 0, count = this.#entries; entry < count; entry++) {
      const index = indices[entry];
      fromZero[2 * entry] = index;
      floats[2 * entry + 1] = values[entry];
      fromOne[2 * entry] = index - 1;
      fromOne[2 * entry + 1] = fromZero[2 * entry + 1];
    }
  }

  /** If the line at `start` is plain, records it and returns where the next starts. */
  #scanLine(bytes: Buffer, start: number): number | undefined {
    let at = skipSpaces(bytes, start);
    let end = endOfWord(bytes, at);
    if (end === at) return undefined;
    const word = wordIn(bytes, at, end);
    if (!word.includes(":")) {
      if (Number.isNaN(parseNumber(word))) return undefined;
      at = skipSpaces(bytes, end);
    }
    if (bytes[at] === LETTER_Q) {
      end = endOfWord(bytes, at);
      if (!wordIn(bytes, at, end).startsWith("qid:")) return undefined;
      at = skipSpaces(bytes, end);
    }

    const records = this.#records;
    const record = RECORD * this.#lines;
    records[record + START] = start;
    records[record + PAIRS] = at;
    if ((at = this.#scanPairs(bytes, at, record)) < 0) return undefined;
    if (bytes[at] === HASH) while ((bytes[at] >= SPACE && bytes[at] < DELETE) || bytes[at] === TAB) at++;
    if (bytes[at] !== LINE_FEED && bytes[at] !== CARRIAGE_RETURN) return undefined;
    this.#lines++;
    this.#entries = records[record + END_ENTRY];
    return (records[record + NEXT] = startOfNextLine(bytes, at));
  }

  /** Returns the place of the first word that does not start with a digit, or −1 if the pairs are not plain. */
  #scanPairs(bytes: Buffer, at: number, record: number): number {
    const { indices, values } = this.#pairs;
    const scales = powersOfTen;
    let entry = this.#entries;
    let previous = -1;
    let code = bytes[at];
    while ((code - ZERO) >>> 0 < 10) {
      const indexStart = at;
      let index = 0;
      for (; (code - ZERO) >>> 0 < 10; code = bytes[++at]) index = append(index, code);
      if (code !== COLON || at - indexStart > INT_DIGITS || index <= previous) return -1;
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
        if (!(Math.abs((values[entry++] = parseNumber(wordIn(bytes, valueStart, at)))) < 1e38)) return -1;
      }
      while (code === SPACE || code === TAB) code = bytes[++at];
    }
    this.#records[record + FIRST_ENTRY] = this.#entries;
    this.#records[record + END_ENTRY] = entry;
    return at;
  }
}
