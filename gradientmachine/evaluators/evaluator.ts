// What an evaluator is. A graph observes a few numbers for each row or token, and the score is worked out over all of
// them at once, so it does not depend on how they were batched.

import { z } from "zod";
import type { Tensor } from "../../compute/index.js";
import type { Reading } from "../costs/index.js";
import type { Scaling } from "../scaling.js";

/** The values of all rows. Row i is the items starts[i] up to starts[i + 1], and an item is `width` values. */
export interface Column {
  readonly values: Float32Array;
  readonly starts: Uint32Array;
  readonly width: number;
}

export interface Evidence {
  readonly observed: Column;
  /** As the cost sees it, and the way to its own units if those are others. */
  readonly label: Column;
  readonly scaling?: Scaling;
  /** For each row, the copies of it that it stands for, if the cost has a `rowWeight`. All are above 0. */
  readonly weights?: readonly number[];
  /** For each row, its `group` input. */
  readonly groups?: readonly number[];
  /** Whether the items are tokens. */
  readonly isOfTokens?: boolean;
  /** The label's classes or values, and the names of its classes. */
  readonly size: number;
  readonly names?: readonly string[];
  /** Whether what is observed are CTC's symbols. */
  readonly isAligned?: boolean;
}

const common = {
  name: z.string().optional().describe("The name of its score. By default, the type."),
  cost: z.string().optional().describe("The name of the cost whose output it judges. By default, the first."),
};

export interface Definition<Type extends string, Options> {
  readonly type: Type;
  readonly description: string;
  /** What the cost must be, in words, if `observe` finds nothing or the label does not `suit`. */
  readonly needs: string;
  readonly ofSequences?: boolean;
  /** Which scores are better, if that is a direction. */
  readonly better?: "higher" | "lower";
  /** False for a label that would give the same score to every model. */
  suits?(label: Pick<Evidence, "size" | "names">, options: Options): boolean;
  /** [items, width], or undefined if this is not for such a cost. */
  observe(reading: Reading, label: Tensor, options: Options): Tensor | undefined;
  /** Undefined where the score has no meaning. */
  score(evidence: Evidence, options: Options): number | undefined;
}

type Schema<Type extends string, Options extends z.ZodRawShape> = z.ZodObject<
  { type: z.ZodLiteral<Type> } & typeof common & Options,
  z.core.$strict
>;

export function defineEvaluator<const Type extends string, Options extends z.ZodRawShape>(
  definition: Definition<Type, z.output<z.ZodObject<Options>>> & { readonly options: Options },
): typeof definition & { readonly schema: Schema<Type, Options> } {
  const { type, options, description } = definition;
  const schema = z.strictObject({ type: z.literal(type), ...common, ...options }).describe(description);
  return { ...definition, schema: schema as Schema<Type, Options> };
}

export const sumOf = (values: ArrayLike<number> & Iterable<number>): number => {
  let sum = 0;
  for (const value of values) sum += value;
  return sum;
};

export const ratio = (part: number, whole: number): number | undefined => (whole > 0 ? part / whole : undefined);

/** For each item of a column, its row's weight. */
export function itemWeights({ starts }: Column, weights: readonly number[]): Float64Array {
  const all = new Float64Array(starts.at(-1)!);
  weights.forEach((weight, row) => all.fill(weight, starts[row], starts[row + 1]));
  return all;
}

/** The copies of itself that an item stands for. */
export type Copies = (item: number) => number;

export const ONE_COPY: Copies = () => 1;

export function copiesIn(column: Column, weights?: readonly number[]): Copies {
  const byItem = weights && itemWeights(column, weights);
  return byItem ? (item) => byItem[item] : ONE_COPY;
}

/** The sum of a column's values, each times its row's weight. */
export function weightedSum(column: Column, weights?: readonly number[]): number {
  const copiesOf = copiesIn(column, weights);
  return column.values.reduce((sum, value, i) => sum + value * copiesOf(Math.floor(i / column.width)), 0);
}

/** The number of a column's values, each counted by its row's weight. */
export const weightedCount = (column: Column, weights?: readonly number[]): number =>
  weights ? column.width * sumOf(itemWeights(column, weights)) : column.values.length;

export const meanOf = ({ observed, weights }: Evidence): number | undefined =>
  ratio(weightedSum(observed, weights), weightedCount(observed, weights));

export function rowsOf({ values, starts, width }: Column): Float32Array[] {
  return Array.from(starts.subarray(1), (end, row) => values.subarray(starts[row] * width, end * width));
}

/** For one class. */
export interface Tally {
  right: number;
  predicted: number;
  actual: number;
}

export const f1Of = ({ right, predicted, actual }: Tally): number | undefined => ratio(2 * right, predicted + actual);
