// A model's inputs, and a batch of them on the host.

import { hashWords, type HostArray, nextPowerOfTwo, type Shape } from "../compute/index.js";
import type { Transform } from "./transform.js";

/** Marks a slot that holds no id, and a row that lacks its class. It reads some row, and gives it no gradient. */
export const NO_ID = 2 ** 32 - 1;

export type InputSpec =
  | {
      readonly type: "dense";
      /** The shape of a row or, for a sequence, of each token. */
      readonly shape: Shape;
      readonly dtype: "float32" | "uint8";
      readonly divideBy: number;
      /** For each channel, after the division: what is subtracted, and what the rest is divided by. */
      readonly normalize?: { readonly mean: readonly number[]; readonly deviation: readonly number[] };
      /** For each value of a row: what was subtracted as it was read, and what the rest was divided by. */
      readonly standardized?: { readonly mean: readonly number[]; readonly deviation: readonly number[] };
      /** What the numbers were put through as they were read, before they were standardized. */
      readonly transform?: Transform;
      /** The name of each value's column, if each has one. */
      readonly columns?: readonly string[];
      /** Set for a mask, [1, height, width]. A value is 1 more than an index among these, or 0 to be ignored. */
      readonly maskClasses?: readonly string[];
      readonly sequence?: boolean;
      /** Whether a row may lack this label. All its values are then NaN. */
      readonly optional?: boolean;
    }
  | {
      readonly type: "class";
      readonly classes: number;
      readonly names?: readonly string[];
      readonly sequence?: boolean;
      /** Whether a row may lack this label. Its class is then `NO_ID`. */
      readonly optional?: boolean;
    }
  /** A row is its entries, as `Sequences` of width 2: a feature, ascending within the row, and the bits of its float32. */
  | { readonly type: "sparse"; readonly size: number; readonly names?: readonly string[] }
  /** `count` ids a row or, without it, a sequence of any length. Training's ids are all below `below`. */
  | {
      readonly type: "ids";
      readonly below: number;
      readonly count?: number;
      /** Set if each id is a 64-bit key, of two words, and `below` means nothing: the names of their columns. */
      readonly keyColumns?: readonly string[];
      /** The id that closes every sequence that was not cut short. */
      readonly end?: number;
      /** Further ids that end a generated sequence. */
      readonly otherEnds?: readonly number[];
      /** Whether each token of the sequence is two words: its id, and its type, 0 or 1. As a label, only type 1 is scored. */
      readonly hasTypes?: boolean;
      /** Whether lower ids are more frequent, as a vocabulary's are. */
      readonly isRanked?: boolean;
    };

/** A condition that the model needs every row to meet. `why` is for messages, such as "the rows of layer embed". */
export type Constraint = { readonly input: string; readonly why: string } & (
  | { readonly below: number }
  | { readonly atLeast: number; readonly atMost?: number }
  /** The most tokens in a sequence. */
  | { readonly longest: number }
  /** Another sequence, with as many tokens. */
  | { readonly sameLengthAs: string }
  /** Another sequence, with a token for each of this one's and for each of its adjacent repeats. */
  | { readonly alignsWithin: string }
);

/** Row i is tokens starts[i] up to starts[i + 1], and a token is `width` of the values. */
export interface Sequences {
  readonly values: HostArray;
  readonly starts: Uint32Array;
  readonly width: number;
  /** Set if the rows are no sequences to the layers: they are a sparse input's entries, or cut tokens. */
  readonly isSparse?: boolean;
}

/** The name, among the values of some rows, of the tokens that `maxLength` has cut from one end of a history. */
export const cutTokensName = (input: string, end: "start" | "end"): string => `${input}, cut from its ${end}`;

export interface Batch {
  /** The values by input name. Arrays are row-major, with capacity for a full batch; their rows past `rows` must be finite. */
  readonly values: Readonly<Record<string, HostArray | Sequences>>;
  readonly rows: number;
  /** Each row's number, counted from its position's `firstRow`, if they are not 0, 1, 2 and so on. Noise depends on it. */
  readonly rowNumbers?: Uint32Array;
  /** The rows' own values, if some of `values` have been shuffled among them. Groups and seen items go by these. */
  readonly unshuffled?: Batch["values"];
}

/** A slice's step, the index of its first row in the global batch, and that batch's size. */
export interface SlicePosition {
  readonly step: number;
  readonly firstRow: number;
  readonly batchRows: number;
  /** What each cost is divided by, for a network that `weighsRows`. */
  readonly totals?: readonly number[];
  /** For a retrieval cost: an item's share of the training data, by its `keyAt`. */
  readonly shareOf?: (item: number) => number;
}

export function isSequence(spec: InputSpec): boolean {
  return spec.type === "ids" ? spec.count === undefined : spec.type !== "sparse" && spec.sequence === true;
}

export const hasTypes = (spec: InputSpec): boolean => spec.type === "ids" && spec.hasTypes === true;

/** The ids or the types of the first `rows` of an input that `hasTypes`. */
export function fieldOf({ values, starts }: Sequences, field: "id" | "type", rows: number): Sequences {
  const offset = Number(field === "type");
  return { values: new Uint32Array(starts[rows]).map((_, token) => values[2 * token + offset]), starts, width: 1 };
}

/** An input's values in a batch, without any types. */
export function withoutTokenTypes(
  spec: InputSpec,
  input: Batch["values"][string],
  rows: number,
): Batch["values"][string] {
  return hasTypes(spec) ? fieldOf(input as Sequences, "id", rows) : input;
}

/** Rows of ids, each token of which is `width` words. */
export function packSequences(rows: readonly (readonly number[])[], width: number): Sequences {
  const starts = new Uint32Array(rows.length + 1);
  for (const [i, { length }] of rows.entries()) starts[i + 1] = starts[i] + length / width;
  return { values: Uint32Array.from(rows.flat()), starts, width };
}

/** Whether an input has one class or id for each row or token. */
export const isOneId = (spec: InputSpec): boolean =>
  spec.type === "class" || (spec.type === "ids" && (spec.count ?? 1) === 1);

export const isOneIdInRow = (spec: InputSpec): boolean => isOneId(spec) && !isSequence(spec);

/** A number that identifies id number `at` of an input. It holds 53 of a key's 64 bits, and a smaller id is itself. */
export function keyAt(spec: InputSpec, input: Batch["values"][string], at: number): number {
  const ids = "starts" in input ? input.values : input;
  if (spec.type !== "ids" || !spec.keyColumns) return ids[hasTypes(spec) ? 2 * at : at];
  const high = ids[2 * at + 1];
  return ids[2 * at] + (high < 2 ** 21 ? high : hashWords(0, high) >>> 11) * 2 ** 32;
}

/** The `keyAt` of each of a row's ids. */
export function keysInRow(spec: InputSpec, input: Batch["values"][string], row: number): number[] {
  const count = (spec.type === "ids" && spec.count) || 1;
  const [first, end] = "starts" in input ? input.starts.subarray(row, row + 2) : [row * count, (row + 1) * count];
  const keys: number[] = [];
  for (let at = first; at < end; at++) keys.push(keyAt(spec, input, at));
  return keys;
}

/** The length of the longest sequence, or 0 if there is none. */
export function longestIn({ values }: Pick<Batch, "values">): number {
  let longest = 0;
  for (const input of Object.values(values)) {
    if (!("starts" in input) || input.isSparse) continue;
    for (let i = 1; i < input.starts.length; i++) longest = Math.max(longest, input.starts[i] - input.starts[i - 1]);
  }
  return longest;
}

const MIN_STEPS = 8;

/** The time steps of the program that runs a sequence. They are a power of two, so that programs stay few. */
export const paddedLength = (length: number): number => Math.max(MIN_STEPS, nextPowerOfTwo(length));

/** For each row, the length of its longest sequence, or 0 if it has none. */
export function lengthsIn(values: Batch["values"], rows: number): number[] {
  const sequences = Object.values(values).filter((input): input is Sequences => "starts" in input && !input.isSparse);
  return Array.from({ length: rows }, (_, row) =>
    Math.max(0, ...sequences.map(({ starts }) => starts[row + 1] - starts[row])),
  );
}

/** The largest number of entries that any sparse input has in the whole batch. */
export function maxEntriesIn({ values, rows }: Batch, inputs: Readonly<Record<string, InputSpec>>): number {
  const sparse = Object.keys(values).filter((name) => inputs[name]?.type === "sparse");
  return Math.max(0, ...sparse.map((name) => (values[name] as Sequences).starts[rows]));
}
