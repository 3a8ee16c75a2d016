// Holds encoded rows in typed arrays that grow as a file is read.

import type { HostArray } from "../compute/index.js";
import type { Sequences } from "../gradientmachine/index.js";
import { limits } from "./limits.js";
import { resized } from "./rows.js";

export type Values = HostArray;
/** Only a sparse input, and a history with `keep: last`, have empty rows. */
export type { Sequences };

export interface Rows {
  count: number;
  /** Each input's row-major values: of its encoding's `dtype` if it is dense, and otherwise ids or class numbers. */
  values: Record<string, Values | Sequences>;
}

/** Collects the encoded rows of one input. */
export interface InputStore {
  /** The values in a row, or the most that a sequence may have. A sparse row may have more. */
  readonly rowSize: number;
  readonly bytesPerValue: number;
  /** Appends `count` zeroed rows of `length` values, and returns them for filling before the next call. */
  add(length?: number, count?: number): Values;
  /** Appends one row. For a short one this is several times as fast as `add`. */
  push(values: ArrayLike<number>): void;
  /** The bytes in use once there are `count` rows, or a lower bound for sequences. */
  bytesAt(count: number): number;
  reserve(count: number): void;
  finish(): Values | Sequences;
}

interface ArrayType<T extends Values> {
  new (length: number): T;
  readonly BYTES_PER_ELEMENT: number;
}

export class FixedStore<T extends Values> implements InputStore {
  readonly bytesPerValue: number;
  #values: T;
  #length = 0;

  constructor(
    ArrayType: ArrayType<T>,
    readonly rowSize: number,
  ) {
    this.bytesPerValue = ArrayType.BYTES_PER_ELEMENT;
    this.#values = new ArrayType(0);
  }

  get length(): number {
    return this.#length;
  }

  /** A view of the values so far. */
  get filled(): T {
    return this.#values.subarray(0, this.#length) as T;
  }

  add(length = this.rowSize, count = 1): T {
    const start = this.#length;
    this.#length += length * count;
    this.#grow(this.#length);
    return this.#values.subarray(start, this.#length) as T;
  }

  push(values: ArrayLike<number>): void {
    const start = this.#length;
    this.#grow((this.#length += values.length));
    if (values.length > 16) this.#values.set(values, start);
    else for (let at = 0; at < values.length; at++) this.#values[start + at] = values[at];
  }

  bytesAt(count: number): number {
    return count * this.rowSize * this.bytesPerValue;
  }

  reserve(count: number): void {
    this.#grow(count * this.rowSize);
  }

  finish(): T {
    return this.#length < this.#values.length ? (this.#values.slice(0, this.#length) as T) : this.#values;
  }

  #grow(length: number): void {
    if (length > this.#values.length) this.#values = resized(this.#values, Math.max(length, 2 * this.#values.length));
  }
}

/** The most values that are reserved on the evidence of a first row. */
const MAX_PRESIZED = 2 ** 16;

export class SequenceStore implements InputStore {
  readonly rowSize: number;
  readonly bytesPerValue: number;
  protected readonly values: FixedStore<Values>;
  protected readonly starts = new FixedStore(Uint32Array, 1);
  #reservedRows = 0;

  /** Holds rows of at most `maxLength` tokens, each of `width` values. */
  constructor(
    maxLength: number = limits.sequenceLength,
    ArrayType: ArrayType<Values> = Uint32Array,
    readonly width = 1,
  ) {
    this.rowSize = maxLength * width;
    this.bytesPerValue = ArrayType.BYTES_PER_ELEMENT;
    this.values = new FixedStore(ArrayType, 1);
    this.starts.add();
  }

  add(length = this.rowSize, count = 1): Values {
    const ends = this.starts.add(1, count);
    for (let row = 0; row < count; row++) ends[row] = (this.values.length + (row + 1) * length) / this.width;
    return this.values.add(length, count);
  }

  push(values: ArrayLike<number>): void {
    this.presize(values.length);
    this.values.push(values);
    this.starts.push([this.values.length / this.width]);
  }

  bytesAt(count: number): number {
    return this.values.bytesAt(this.values.length) + this.starts.bytesAt(count + 1);
  }

  reserve(count: number): void {
    this.#reservedRows = count;
    this.starts.reserve(count + 1);
  }

  finish(): Sequences {
    return { values: this.values.finish(), starts: this.starts.finish(), width: this.width };
  }

  /** If there are no values yet, reserves memory for all the rows, supposing that each has `length`. */
  protected presize(length: number): void {
    if (this.values.length === 0) this.values.reserve(Math.min(Math.ceil(length) * this.#reservedRows, MAX_PRESIZED));
  }
}

/** Holds rows of (feature, value) entries. `rowSize` is only for random data: real rows are bounded by their cells. */
export class SparseStore extends SequenceStore {
  /** The last rows, if they have yet to be copied. */
  #run?: { words: Uint32Array; first: number; end: number };

  constructor(randomEntries: number) {
    super(randomEntries, Uint32Array, 2);
  }

  /**
   * Appends a row of the entries `first` to `end` − 1 of `words`, which must not change before `finish`. Rows that lie
   * end to end are copied together. If all do, `finish` returns a view of `words`: see `unshared`.
   */
  borrow(words: Uint32Array, first: number, end: number): void {
    if (this.#run?.words !== words || this.#run.end !== first) {
      this.#copyRun();
      this.#run = { words, first, end };
    }
    this.#run.end = end;
    this.starts.push([this.values.length / 2 + end - this.#run.first]);
  }

  override add(length?: number, count?: number): Values {
    this.#copyRun();
    return super.add(length, count);
  }

  override push(values: ArrayLike<number>): void {
    this.#copyRun();
    super.push(values);
  }

  override finish(): Sequences {
    if (this.values.length > 0) this.#copyRun();
    const input = super.finish();
    return { ...input, values: this.#takeRun() ?? input.values, isSparse: true };
  }

  #takeRun(): Uint32Array | undefined {
    const run = this.#run;
    this.#run = undefined;
    return run?.words.subarray(2 * run.first, 2 * run.end);
  }

  #copyRun(): void {
    const words = this.#takeRun();
    if (!words) return;
    this.presize(words.length / (this.starts.length - 1));
    this.values.push(words);
  }
}

export type Stores = Record<string, InputStore>;

/** The most bytes that one row of all the inputs can take. */
export function rowBytesOf(stores: Stores): number {
  return Object.values(stores).reduce((sum, { rowSize, bytesPerValue }) => sum + rowSize * bytesPerValue, 0);
}

/** A row of zeros, whose sequences have one token. */
export function blankRow(stores: Stores): Rows {
  for (const store of Object.values(stores)) store.add(store instanceof SequenceStore ? store.width : store.rowSize);
  return finishRows(stores, 1);
}

export function finishRows(stores: Stores, count: number): Rows {
  return { count, values: Object.fromEntries(Object.entries(stores).map(([name, store]) => [name, store.finish()])) };
}
