// Fits a dense input's encoding: its shape, and the quantiles, means and deviations of its features.

import { product, range } from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import { applyTransform, type Transform, undoTransform } from "../../gradientmachine/index.js";
import { ArrayCell, CellError, type Row, SparseCell } from "../cells/cell.js";
import { areRenamed, indicesIn } from "../cells/column-matching.js";
import { missingNumbers, missingNumberTest } from "../cells/missing.js";
import { limits } from "../limits.js";
import type { DenseEncoding, DenseOptions } from "./dense.js";
import { createImputer } from "./fill.js";
import { type Binding, type FitterContext, type InputFitter, prefitted } from "./input.js";
import { Moments } from "./moments.js";
import { inferShape, numberChecker } from "./numbers.js";
import { QuantileSample } from "./quantiles.js";

type Context = FitterContext<DenseOptions, DenseEncoding>;
type Statistics = Pick<DenseEncoding, "fill" | "mean" | "deviation">;

const QUANTILE_INTERVALS = 256;

export function transformOf(
  { transform }: DenseOptions,
  { quantiles = [], extrapolates = false }: Pick<DenseEncoding, "quantiles" | "extrapolates">,
): Transform | undefined {
  return transform === "quantile" ? { type: transform, quantiles, extrapolates } : transform && { type: transform };
}

/** Throws CellError for a number that has no logarithm, if the transform takes that. */
export function checkDomain({ type }: Transform, numbers: Float64Array, columns: readonly number[]): void {
  const feature = type === "log" ? numbers.findIndex((number) => number <= 0) : -1;
  if (feature < 0) return;
  const advice = "`transform: log1p` takes any number";
  throw new CellError(columns.at(feature) ?? columns[0], "a number above 0", String(numbers[feature]), advice);
}

/** For each of `size` features, its place among those of the earlier model, or −1. */
function pretrainedIndices({ columns, pretrained }: Context, size: number): number[] {
  const before = pretrained?.encoding;
  const places = indicesIn(columns, before?.placement?.columns ?? []);
  const sizeBefore = before ? product(before.shape) : 0;
  if (columns.length === size && sizeBefore === before?.placement?.columns.length) return places;
  return Array.from({ length: size }, (_, feature) => (places[0] === 0 && sizeBefore === size ? feature : -1));
}

/** The statistics that the job asks for: a feature's own from the earlier model, and otherwise those `fitted`. */
function statisticsOf(options: DenseOptions, context: Context, size: number, fitted: Statistics = {}): Statistics {
  const before: Statistics = context.pretrained?.encoding ?? {};
  const places = pretrainedIndices(context, size);
  const each = (pretrained?: readonly number[], own?: readonly number[]): number[] =>
    places.map((place, feature) => pretrained?.[place] ?? own?.[feature] ?? NaN);
  return {
    ...(options.fill === "mean" && { fill: each(before.fill, fitted.fill) }),
    ...(options.standardize && {
      mean: each(before.mean, fitted.mean),
      deviation: each(before.deviation, fitted.deviation),
    }),
  };
}

/** By how many deviations a renamed column's mean may move, and by what factor its deviation. */
const MAX_DRIFT = 5;

/** Whether features with new names may be the earlier ones. If not, the earlier scalers would put them far out of range. */
function areSimilar({ mean = [], deviation = [] }: Statistics, before: Statistics): boolean {
  return (before.deviation ?? []).every(
    (scale, i) =>
      Math.abs(mean[i] - before.mean![i]) <= MAX_DRIFT * scale &&
      Math.abs(Math.log(deviation[i] / scale)) <= Math.log(MAX_DRIFT),
  );
}

function noMeanError(source: string, input: string, feature: number): UsageError {
  const cause = `feature ${feature} of input "${input}" (counting from 0) is missing in every row`;
  return new UsageError(`${source}: ${cause}, so it has no mean; leave it out, or give \`fill\` a number`);
}

/** Fits to columns, lists or arrays, whose first row shows the shape. */
export function createArrayFitter(
  binding: Binding<DenseOptions>,
  context: Context,
  first: Row,
): InputFitter<DenseEncoding> {
  const { name, options, source, columns } = binding;
  const cell = first[columns[0]];
  const shape = inferShape(name, options.shape, columns, first);
  const size = product(shape);
  const common = { type: "dense", shape, dtype: "float32", missing: missingNumbers(options.missing) } as const;
  if (options.transform === "quantile") return createQuantileFitter(binding, context, common);
  if (!options.standardize && options.fill !== "mean") {
    const holdsBytes = columns.length === 1 && cell instanceof ArrayCell && cell.values instanceof Uint8Array;
    const keepsBytes = holdsBytes && options.fill === undefined && !options.transform && !options.optional;
    return prefitted({ ...common, dtype: keepsBytes ? "uint8" : options.dtype });
  }
  const inherited = statisticsOf(options, context, size);
  const isRenamed = areRenamed(context.columns, context.pretrained?.encoding.placement?.columns ?? []);
  if (!isRenamed && !Object.values(inherited).flat().some(Number.isNaN)) return prefitted({ ...common, ...inherited });

  const { read } = createImputer(binding, common);
  const numbers = new Float64Array(size);
  const moments = new Moments();
  const transform = transformOf(options, {});
  const transformed = (x: number): number => (transform ? applyTransform(transform, 0, x) : x);
  let rows = 0;
  return {
    observe(row) {
      read(row, numbers);
      if (options.optional && Number.isNaN(numbers[0])) return true;
      if (transform) checkDomain(transform, numbers, columns);
      for (let index = 0; index < size; index++)
        if (!Number.isNaN(numbers[index])) moments.add(index, transformed(numbers[index]));
      rows++;
      return true;
    },
    finish() {
      if (rows === 0) throw new UsageError(`${source}: every row lacks the label "${name}"`);
      const means = moments.means(size);
      const isOther = isRenamed && !areSimilar(moments.summarize(rows, 0, size, means), inherited);
      const known = isOther ? { ...context, pretrained: undefined } : context;
      const { fill } = statisticsOf(options, known, size, {
        fill: transform ? means.map((mean) => undoTransform(transform, 0, mean)) : means,
      });
      const empty = fill?.findIndex(Number.isNaN) ?? -1;
      if (empty >= 0) throw noMeanError(source, name, empty);
      const own = { fill, ...moments.summarize(rows, 0, size, fill?.map(transformed)) };
      return { ...common, ...statisticsOf(options, known, size, own) };
    },
  };
}

/** A feature keeps its quantiles from the earlier model. `fill: mean` is the value at the middle level, the median. */
function createQuantileFitter(
  binding: Binding<DenseOptions>,
  context: Context,
  common: DenseEncoding,
): InputFitter<DenseEncoding> {
  const size = product(common.shape);
  const sample = new QuantileSample(binding.name, size);
  const { read } = createImputer(binding, common);
  const numbers = new Float64Array(size);
  return {
    observe(row) {
      read(row, numbers);
      for (let index = 0; index < size; index++) if (!Number.isNaN(numbers[index])) sample.add(index, numbers[index]);
      return true;
    },
    finish() {
      const quantiles = pretrainedIndices(context, size).map(
        (place, feature) =>
          context.pretrained?.encoding.quantiles?.[place] ?? sample.quantilesOf(feature, QUANTILE_INTERVALS),
      );
      const fitted = { quantiles, extrapolates: context.isLabel };
      const levels = sample.values.map((values, feature) => {
        const moments = new Moments();
        for (const value of values) moments.add(0, applyTransform({ type: "quantile", ...fitted }, feature, value));
        return moments.summarize(values.length, 0, 1);
      });
      const own = {
        fill: quantiles.map((values) => values[QUANTILE_INTERVALS / 2]),
        mean: levels.flatMap(({ mean }) => mean),
        deviation: levels.flatMap(({ deviation }) => deviation),
      };
      return { ...common, ...fitted, ...statisticsOf(binding.options, context, size, own) };
    },
  };
}

/** Fits to index:value pairs, where only the whole file shows the range of indices. */
export function createPairFitter(
  { name, options, source, columns, marks }: Binding<DenseOptions>,
  context: Context,
): InputFitter<DenseEncoding> {
  if (options.transform)
    throw new UsageError(`inputs.${name}.transform: expected columns or lists, found index:value pairs`);
  const before = context.pretrained?.encoding;
  if (before?.firstIndex !== undefined && product(options.shape ?? before.shape) === product(before.shape))
    return prefitted({ ...before, shape: options.shape ?? before.shape });
  const [column] = columns;
  const { dtype, standardize } = options;
  const check = numberChecker(dtype, marks);
  const missing = missingNumbers(options.missing);
  const isMissing = options.fill === undefined ? () => false : missingNumberTest(missing);
  /** By index, the rows in which it is missing. A row that does not list an index has a 0 there. */
  const missingCounts = new Map<number, number>();
  const moments = new Moments();
  let rows = 0;
  let lowest = Infinity;
  let highest = -1;
  return {
    observe(row) {
      const { pairs, first, end } = row[column] as SparseCell;
      const { indices, values } = pairs;
      for (let entry = first; entry < end; entry++) {
        const index = indices[entry];
        if (index >= limits.rowSize) throw new CellError(column, `an index below ${limits.rowSize}`, String(index));
        lowest = Math.min(lowest, index);
        highest = Math.max(highest, index);
        if (isMissing(values[entry], marks[column].decimal))
          missingCounts.set(index, (missingCounts.get(index) ?? 0) + 1);
        else if (standardize || options.fill === "mean") moments.add(index, check(values[entry], column));
      }
      rows++;
      return true;
    },
    finish() {
      if (highest < 0) throw new UsageError(`${source}: no row has an index:value pair for input "${name}"`);
      // Index i is position i whenever the job's shape is large enough.
      const fitsAsWritten = options.shape !== undefined && highest < product(options.shape);
      const firstIndex = options.firstIndex ?? (lowest === 0 || fitsAsWritten ? 0 : 1);
      const shape = options.shape ?? [Math.max(1, highest + 1 - firstIndex)];
      const size = product(shape);
      const meanOf = (index: number): number => {
        const known = rows - (missingCounts.get(index) ?? 0);
        if (known === 0) throw noMeanError(source, name, index - firstIndex);
        return moments.summarize(known, index, 1).mean[0];
      };
      const fill = options.fill === "mean" ? range(size).map((feature) => meanOf(firstIndex + feature)) : undefined;
      for (const [index, count] of missingCounts)
        for (let row = 0; row < count; row++) moments.add(index, fill?.[index - firstIndex] ?? Number(options.fill));
      const statistics = standardize && moments.summarize(rows, firstIndex, size);
      return { type: "dense", shape, dtype, firstIndex, missing, ...(fill && { fill }), ...statistics };
    },
  };
}
