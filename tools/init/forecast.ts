// A first job for a quantity over time: a linear map from its past to its future, and a small net for the rest.

import { DateRange, readingsOf } from "../../data/index.js";
import { UsageError } from "../../files/index.js";
import { formatList, plural } from "../../util/index.js";
import { BEST_COMMENT, type Draft, type JobEntry } from "./draft.js";
import type { Field } from "./fields.js";
import { missingAmongNumbers, placeholderNumbersIn } from "./missing-values.js";

const MIN_ROWS = 30;

/** The number of the sample's rows that differ in some of `fields`. */
const countDistinct = (fields: readonly Field[]): number =>
  new Set(fields.at(0)?.texts.map((_, row) => JSON.stringify(fields.map(({ texts }) => texts[row]))) ?? [""]).size;

const areDistinct = (...fields: Field[]): boolean => countDistinct(fields) === fields[0].texts.length;

const MAX_SERIES_CHOICES = 12;

/** The fewest columns, up to two, that tell apart the rows of one time. Unlike measurements, they must often repeat. */
function seriesOf(file: string, time: Field, features: readonly Field[]): Field[] {
  const choices = features
    .filter((field) => field.kind === "category" || (field.kind === "number" && field.numbers.every(Number.isInteger)))
    .filter((field) => countDistinct([field]) * 5 <= field.texts.length)
    .sort((a, b) => countDistinct([a]) - countDistinct([b]))
    .slice(0, MAX_SERIES_CHOICES);
  const pairs = choices.flatMap((first, i) => choices.slice(i + 1).map((second) => [first, second]));
  const sets = [[], ...choices.map((field) => [field]), ...pairs];
  // A few repeated rows must not make a measurement that differs between them part of the series' name.
  const series = sets.find((fields) => countDistinct([time, ...fields]) >= 0.98 * time.texts.length);
  if (!series)
    throw new UsageError(
      `${file}: many rows have the same ${time.title}, and no one or two columns tell their series apart`,
    );
  const keys = time.texts.map((_, row) => [time, ...series].map(({ texts }) => texts[row]).join(", "));
  const seen = new Set<string>();
  const repeated = keys.find((key) => seen.size === seen.add(key).size);
  if (repeated !== undefined)
    throw new UsageError(`${file}: several rows are for ${JSON.stringify(repeated)}; keep one of them`);
  return series;
}

/** Past this ratio of their mean sizes, the errors of the largest series would hide all that the smallest does. */
const MAX_SIZE_RATIO = 20;

function differInSize(series: readonly Field[], { numbers }: Field, placeholders?: readonly number[]): boolean {
  const totals = new Map<string, { sum: number; count: number }>();
  for (const [row, number] of numbers.entries()) {
    if (!Number.isFinite(number) || placeholders?.includes(number)) continue;
    const key = JSON.stringify(series.map(({ texts }) => texts[row]));
    const { sum, count } = totals.get(key) ?? { sum: 0, count: 0 };
    totals.set(key, { sum: sum + Math.abs(number), count: count + 1 });
  }
  // The logarithm of 1 + x leaves sizes below 1 as they are.
  const sizes = Array.from(totals.values(), ({ sum, count }) => Math.max(1, sum / count)).sort((a, b) => a - b);
  return sizes.at(-1)! > MAX_SIZE_RATIO * sizes[0];
}

/** Whether the one thing to predict from is a time that differs in every row. */
export const isOneSeries = (features: readonly Field[], rows: number): boolean =>
  features.length === 1 &&
  features[0].kind === "date" &&
  features[0].profile.missing === 0 &&
  rows >= MIN_ROWS &&
  areDistinct(features[0]);

export function draftForecast(
  file: string,
  features: readonly Field[],
  label: Field,
  rows: number,
  given?: number,
): Draft {
  const time = features.find(({ kind }) => kind === "date");
  if (!time) throw new UsageError(`${file}: --horizon needs a column of dates or times`);
  const series = seriesOf(file, time, features);
  const length = Math.floor(rows / countDistinct(series));
  const horizon = given ?? Math.min(7, Math.ceil(length / 50));
  const past = Math.min(Math.max(56, 4 * horizon), Math.floor(length / 5));
  if (past < 1 || length < past + 4 * horizon)
    throw new UsageError(`${file}: a series of ${plural(length, "row")} is too short to forecast ${horizon} ahead`);

  const dates = new DateRange();
  const readings = time.texts.map((text) => readingsOf(text));
  const order = readings.every(([dayFirst]) => dayFirst) ? 0 : 1;
  for (const both of readings) if (both[order]) dates.add(both[order].localMs);
  // The trend is left out, since later dates lie outside its range, and the past values show the level anyway.
  const parts = dates.parts.filter((part) => part !== "trend");
  const placeholders = placeholderNumbersIn(label);
  const texts = [...missingAmongNumbers(label.profile), ...(placeholders ?? [])];
  const missing = texts.length > 0 ? texts : undefined;
  const optional = label.profile.numbers < rows || placeholders !== undefined || undefined;
  const transform = differInSize(series, label, placeholders) ? "log1p" : undefined;
  const why = transform ? ["The series differ so much in size that their logarithms are learned."] : [];
  const scaled = { type: "dense", transform, standardize: true, missing };
  const unread = features.filter((field) => field !== time && !series.includes(field)).map(({ title }) => title);
  const columns = series.map(({ column }) => column);
  const context: JobEntry[] = [
    ...(parts.length > 0 ? [["calendar", { type: "date", column: time.column, parts }] as const] : []),
    ...(columns.length > 0 ? [["series", { type: "ids", columns }] as const] : []),
  ];
  const vectors: JobEntry[] =
    columns.length > 0 ? [["seriesVectors", { type: "embedding", input: "series", size: 8, capacity: 2 ** 16 }]] : [];
  const others = context.map(([name]) => (name === "series" ? "seriesVectors" : name));
  return {
    summary: `The model forecasts the next ${plural(horizon, "value")} of ${label.title} from the last ${past}; --horizon changes that`,
    data: [["window", { past, horizon, by: time.column, series: columns.length > 1 ? columns : columns[0] }]],
    validation: ["validation", { last: 0.15 }, "The latest windows are held out, and scored after each pass."],
    warnings: {
      inputs:
        unread.length > 0
          ? [`Left out ${formatList(unread, 5)}; an input may read a column's past as COLUMN.past`]
          : [],
      label: [],
    },
    model: (isValidated) => ({
      inputs: [
        ["past", { ...scaled, column: `${label.column}.past`, fill: "mean" }],
        ...context,
        ["label", { ...scaled, column: `${label.column}.next`, shape: [horizon], optional }, ...why],
      ],
      layers: [
        ...vectors,
        ["linear", { type: "fc", input: "past", size: horizon }],
        ["hidden", { type: "fc", input: ["past", ...others], size: 32, activation: "relu" }],
        ["rest", { type: "fc", size: horizon }],
        ["out", { type: "add", input: ["linear", "rest"] }],
      ],
      rest: [
        ["parameters", { rest: { initializer: { type: "constant", value: 0 }, weightDecay: 1 } }],
        ["cost", { type: "squaredError", label: "label" }],
        ["evaluators", ["rmse", "mae"]],
        ["optimizer", { type: "adam", learningRate: 0.003 }],
        isValidated
          ? [
              "train",
              {
                passes: rows > 20_000 ? 20 : 200,
                batchSize: 32,
                best: transform ? "cost" : "rmse",
                patience: rows > 20_000 ? 4 : 30,
              },
              BEST_COMMENT,
            ]
          : ["train", { passes: 100, batchSize: 32 }],
      ],
    }),
  };
}
