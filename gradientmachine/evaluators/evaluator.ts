// The interface of an evaluator. The device computes a few numbers for each row or token, and the host scores all of
// them at once, so the score does not depend on the batching.

import { z } from "zod";
import { sumOf, type Tensor } from "../../compute/index.js";
import { appendTo } from "../../util/index.js";
import type { CostOutput } from "../costs/index.js";
import { createSchema, type Declaration, type Parsed, type Schema } from "../declaration.js";
import type { Scaling } from "../scaling.js";

/** The values of all rows. Row i is the items starts[i] up to starts[i + 1], and an item is `width` values. */
export interface Column {
  readonly values: Float32Array;
  readonly starts: Uint32Array;
  readonly width: number;
}

export interface EvaluatorInput {
  readonly observed: Column;
  /** The label as the cost sees it, and its scaling, if it has any. */
  readonly label: Column;
  readonly scaling?: Scaling;
  /** Each row's weight, if the cost has a `rowWeight`. All are above 0. */
  readonly weights?: readonly number[];
  /** For each row, its `group` input. */
  readonly groups?: readonly number[];
  /** Whether the items are tokens. */
  readonly isOfTokens?: boolean;
  /** Whether the label is a mask, of which both columns hold only the cost's `countPixels`. */
  readonly isOfPixels?: boolean;
  /** The label's classes or values, and the names of its classes. */
  readonly size: number;
  readonly names?: readonly string[];
  /** The names of a dense label's values. */
  readonly columns?: readonly string[];
  /** Whether the observed values are CTC's symbols. */
  readonly isAligned?: boolean;
}

const common = {
  name: z
    .string()
    .optional()
    .describe("The name of its score. By default the type or, if several costs have this evaluator, COST.TYPE."),
  cost: z.string().optional().describe("The name of the cost whose output it scores. By default, the first."),
};

export interface BuiltInEvaluator<Options> {
  /** What the cost must be, in words, if `observe` finds nothing or the label is not accepted. */
  readonly needs: string;
  readonly ofSequences?: boolean;
  /** Whether rows need a `group`. */
  readonly needsGroup?: boolean;
  /** Which scores are better, if that is a direction. */
  readonly better?: "higher" | "lower";
  /** False for a label that would give the same score to every model. */
  accepts?(label: Pick<EvaluatorInput, "size" | "names">, options: Options): boolean;
  /**
   * The values to collect, [items, width], or undefined if the evaluator does not suit this cost. An evaluator without
   * this method is for a retrieval cost, and gets each row's `RankedRow`: as `observed`, `label` and `groups`.
   */
  observe?(result: CostOutput, label: Tensor, options: Options): Tensor | undefined;
  /** The score, or undefined where it has no meaning. */
  score(data: EvaluatorInput, options: Options): number | undefined;
  /** Further scores, which are named SCORE.PART. */
  parts?(data: EvaluatorInput, options: Options): [part: string, score: number | undefined][];
}

export function defineEvaluator<const Type extends string, Options extends z.ZodRawShape>(
  definition: Declaration<Type, Options> & BuiltInEvaluator<Parsed<Options>>,
): typeof definition & { readonly schema: Schema<Type, typeof common & Options> } {
  return { ...definition, schema: createSchema(definition, common) };
}

export const ratio = (part: number, whole: number): number | undefined => (whole > 0 ? part / whole : undefined);

/** For each item of a column, its row's weight. */
export function itemWeights({ starts }: Column, weights: readonly number[]): Float64Array {
  const all = new Float64Array(starts.at(-1)!);
  weights.forEach((weight, row) => all.fill(weight, starts[row], starts[row + 1]));
  return all;
}

/** An item's weight: the number of copies of it that it stands for. */
export type ItemWeight = (item: number) => number;

export const UNIT_WEIGHT: ItemWeight = () => 1;

export function itemWeightOf(column: Column, weights?: readonly number[]): ItemWeight {
  const byItem = weights && itemWeights(column, weights);
  return byItem ? (item) => byItem[item] : UNIT_WEIGHT;
}

/** The sum of a column's values, each times its row's weight. */
export function weightedSum(column: Column, weights?: readonly number[]): number {
  const weightOf = itemWeightOf(column, weights);
  return column.values.reduce((sum, value, i) => sum + value * weightOf(Math.floor(i / column.width)), 0);
}

/** The number of a column's values, each counted by its row's weight. */
export const weightedCount = (column: Column, weights?: readonly number[]): number =>
  weights ? column.width * sumOf(itemWeights(column, weights)) : column.values.length;

export const meanOf = ({ observed, weights }: EvaluatorInput): number | undefined =>
  ratio(weightedSum(observed, weights), weightedCount(observed, weights));

export function rowsOf({ values, starts, width }: Column): Float32Array[] {
  return Array.from(starts.subarray(1), (end, row) => values.subarray(starts[row] * width, end * width));
}

/** The rows that share each key. */
export function membersOf(keys: readonly number[]): Uint32Array[] {
  const members = new Map<number, number[]>();
  for (const [row, key] of keys.entries()) appendTo(members, key, row);
  return Array.from(members.values(), (rows) => Uint32Array.from(rows));
}

export interface ClassCounts {
  correct: number;
  predicted: number;
  actual: number;
}

export const f1Of = ({ correct, predicted, actual }: ClassCounts): number | undefined =>
  ratio(2 * correct, predicted + actual);
