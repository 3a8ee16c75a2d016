// Orders, measures, cuts and joins encoded rows.

import type { Random } from "../compute/index.js";
import { asBytes, copyInto, isShared, joinArrays } from "../util/index.js";
import type { Rows, Sequences, Values } from "./store.js";

/** The numbers below `count`: in order, or shuffled by `random`. */
export function rowOrder(count: number, random?: Random): Uint32Array {
  const order = new Uint32Array(count);
  for (let i = 0; i < count; i++) {
    const j = random ? random.below(i + 1) : i;
    order[i] = order[j];
    order[j] = i;
  }
  return order;
}

/** Zeros, of the same type as `model`. */
export function zerosLike<T extends ArrayBufferView>(model: T, length: number): T {
  return new (model.constructor as new (length: number) => T)(length);
}

export function sharedZerosLike<T extends Values>(model: T, length: number): T {
  const memory = new SharedArrayBuffer(length * model.BYTES_PER_ELEMENT);
  return new (model.constructor as new (buffer: SharedArrayBuffer) => T)(memory);
}

/** A copy of `array` with zeros after it. */
export function resized<T extends ArrayBufferView & { set(values: T): void }>(array: T, length: number): T {
  const grown = zerosLike(array, length);
  grown.set(array);
  return grown;
}

/** All the values of an input, whether its rows are sequences or not. */
export const valuesIn = (input: Values | Sequences): Values => ("starts" in input ? input.values : input);

/** The bytes of the values, and four for the length of each sequence. */
export function bytesOf({ count, values }: Rows): number {
  return Object.values(values).reduce(
    (sum, input) => sum + ("starts" in input ? input.values.byteLength + 4 * count : input.byteLength),
    0,
  );
}

/** Makes rows safe to keep: entries in shared memory are copied, since a reader will fill it again. */
export function unshared(rows: Rows): Rows {
  return mapInputs(rows, rows.count, (input) =>
    "starts" in input && isShared(input.values) ? { ...input, values: input.values.slice() } : input,
  );
}

/** One or more pieces of the same inputs, end to end. */
export function concatRows(pieces: readonly Rows[]): Rows {
  if (pieces.length === 1) return pieces[0];
  const count = pieces.reduce((sum, piece) => sum + piece.count, 0);
  return mapInputs(pieces[0], count, (first, name) => {
    const parts = pieces.map(({ values }) => values[name]);
    return "starts" in first ? concatSequences(parts as Sequences[], count) : concatValues(parts as Values[]);
  });
}

/** Always a copy, since the parts may lie in memory that is used again. */
const concatValues = (parts: readonly Values[]): Values => (parts.length === 1 ? parts[0].slice() : joinArrays(parts));

function concatSequences(parts: readonly Sequences[], count: number): Sequences {
  const starts = new Uint32Array(count + 1);
  let row = 0;
  for (const part of parts) {
    const offset = starts[row];
    for (let at = 1; at < part.starts.length; at++) starts[++row] = offset + part.starts[at];
  }
  return { ...parts[0], values: concatValues(parts.map(({ values }) => values)), starts };
}

export function gatherSequences(from: Sequences, rows: Uint32Array): Sequences {
  const starts = new Uint32Array(rows.length + 1);
  rows.forEach((row, i) => (starts[i + 1] = starts[i] + from.starts[row + 1] - from.starts[row]));
  const { width } = from;
  const values = zerosLike(from.values, starts[rows.length] * width);
  rows.forEach((row, i) =>
    values.set(from.values.subarray(from.starts[row] * width, from.starts[row + 1] * width), starts[i] * width),
  );
  return { ...from, values, starts };
}

/** Copies `rows` of `width` values to the start of `to`. */
export function gatherValues(from: Values, width: number, rows: Uint32Array, to: Values): Values {
  const bytes = width * from.BYTES_PER_ELEMENT;
  if (bytes <= SHORT_ROW_BYTES && (bytes | from.byteOffset | to.byteOffset) % 4 === 0)
    gatherWords(wordsOf(from), bytes / 4, rows, wordsOf(to));
  else if (width === 1) rows.forEach((row, i) => (to[i] = from[row]));
  else {
    const { buffer, byteOffset } = from;
    const target = asBytes(to);
    const isTargetShared = isShared(to);
    for (let i = 0; i < rows.length; i++) {
      const row = new Uint8Array(buffer, byteOffset + rows[i] * bytes, bytes);
      // A call of `set` costs less, but its copy is slow in shared memory.
      if (isTargetShared) copyInto(target, row, i * bytes);
      else target.set(row, i * bytes);
    }
  }
  return to;
}

/** Making a view of a row costs as much as copying this much of it. */
const SHORT_ROW_BYTES = 256;

const wordsOf = ({ buffer, byteOffset, byteLength }: Values): Int32Array =>
  new Int32Array(buffer, byteOffset, Math.floor(byteLength / 4));

const AHEAD = 32;
/** A sink for `touchRows`, so that V8 does not remove its prefetching reads. */
const touched = new Int32Array(1);

/** Reads the first cache lines of some shuffled rows, so that their misses overlap. */
function touchRows(from: Int32Array, width: number, rows: Uint32Array): void {
  const span = Math.min(width, 64);
  let seen = 0;
  for (let i = 0; i < rows.length; i++) for (let at = 0; at < span; at += 16) seen |= from[rows[i] * width + at];
  touched[0] = seen;
}

/** A loop that sees only one type of array is several times as fast. */
function gatherWords(from: Int32Array, width: number, rows: Uint32Array, to: Int32Array): void {
  for (let i = 0, at = 0; i < rows.length; i++) {
    if (i % AHEAD === 0 && width >= 4) touchRows(from, width, rows.subarray(i, i + AHEAD));
    const end = at + width;
    let source = rows[i] * width;
    // V8 checks both arrays anew at each turn of a loop, so a turn does four.
    for (; at + 4 <= end; at += 4, source += 4) {
      to[at] = from[source];
      to[at + 1] = from[source + 1];
      to[at + 2] = from[source + 2];
      to[at + 3] = from[source + 3];
    }
    while (at < end) to[at++] = from[source++];
  }
}

/** A copy of some `rows`, in their order. */
export function gatherRows(source: Rows, rows: Uint32Array): Rows {
  return mapInputs(source, rows.length, (from) => gatherInput(from, source.count, rows));
}

/** The same for one input, which has `count` rows. */
export function gatherInput(from: InputRows, count: number, rows: Uint32Array): InputRows {
  if ("starts" in from) return gatherSequences(from, rows);
  const width = from.length / count;
  return gatherValues(from, width, rows, zerosLike(from, rows.length * width));
}

/** The rows `first` to `end` − 1, which share their values with `source`. */
export function sliceRows(source: Rows, first: number, end: number): Rows {
  return mapInputs(source, end - first, (from) => {
    if (!("starts" in from))
      return from.subarray(first * (from.length / source.count), end * (from.length / source.count));
    const { values, starts, width } = from;
    return {
      ...from,
      values: values.subarray(starts[first] * width, starts[end] * width),
      starts: starts.subarray(first, end + 1).map((start) => start - starts[first]),
    };
  });
}

/** `rows` in slices of about `bytes`. */
export function* splitByBytes(rows: Rows, bytes: number): Generator<Rows> {
  const step = Math.ceil((rows.count * bytes) / bytesOf(rows));
  for (let first = 0; first < rows.count; first += step)
    yield sliceRows(rows, first, Math.min(first + step, rows.count));
}

type InputRows = Values | Sequences;

function mapInputs({ values }: Rows, count: number, map: (input: InputRows, name: string) => InputRows): Rows {
  return { count, values: Object.fromEntries(Object.entries(values).map(([name, input]) => [name, map(input, name)])) };
}

/** The same rows, in pieces of which all but the last have a multiple of `size`. */
export async function* inMultiplesOf(size: number, pieces: AsyncIterable<Rows>): AsyncGenerator<Rows> {
  let rest: Rows | undefined;
  for await (const piece of pieces) {
    const rows = rest ? concatRows([rest, piece]) : piece;
    const end = rows.count - (rows.count % size);
    if (end > 0) yield sliceRows(rows, 0, end);
    // A copy, since a piece is valid only until the next.
    rest =
      end < rows.count
        ? gatherRows(
            rows,
            Uint32Array.from({ length: rows.count - end }, (_, i) => end + i),
          )
        : undefined;
  }
  if (rest) yield rest;
}
