// Chooses the column to predict, and tells whether it holds classes or a quantity.

import { describe, findLookalikes, foldName, type Label, USUAL_MISSING } from "../../data/index.js";
import { UsageError } from "../../files/index.js";
import { formatPercent } from "../../util/index.js";
import type { ColumnProfile } from "./column-profile.js";
import { type Field, whyUnusable } from "./fields.js";
import { findImage } from "./image.js";
import {
  falselyMissing,
  isNumeric,
  missingAmongNumbers,
  missingExcept,
  placeholderNumbersIn,
} from "./missing-values.js";
import { maxFrequency, skewness } from "./statistics.js";
import { isClassName, LABEL_NAMES } from "./text-patterns.js";

export type LabelTask =
  | {
      readonly type: "regression";
      readonly rows: number;
      readonly transform?: "log" | "log1p";
      readonly missing?: readonly number[];
    }
  | {
      readonly type: "classes";
      /** The number of rows that have a label. */
      readonly rows: number;
      /** For two classes, the second is the positive one. */
      readonly classes: readonly Label[];
      /** Whether they are whole numbers, which only a guess has made classes. */
      readonly mayBeQuantity: boolean;
      /** What the label's input must say, besides its column. */
      readonly options: { positive?: string; lookalikes?: "merge"; missing?: readonly string[] };
    };

/** Whole numbers with more distinct values are a quantity, unless more shows them to be classes. */
const MAX_NUMBERED_CLASSES = 20;
/** Rows of the commonest class for each of the rarest. */
const IMBALANCE = 8;

export const mayBeLabel = ({ kind, profile }: Field): boolean =>
  kind === "number" || (kind === "category" && profile.texts.byText !== undefined);

/** The field with the likeliest of the names that a label often has. */
export const findNamedLabel = (fields: readonly Field[]): Field | undefined =>
  LABEL_NAMES.flatMap((name) => fields.filter((field) => foldName(field.name) === name)).at(0);

export function guessLabel(file: string, fields: readonly Field[]): { field: Field; why: string } {
  const candidates = fields.filter(mayBeLabel);
  if (candidates.length === 0)
    throw new UsageError(`${file}: no column holds classes or numbers to predict, so there is no label`);
  const named = findNamedLabel(candidates);
  if (named) return { field: named, why: "by its name" };
  // The label may be the first or last column. The other is then a corner pixel, which hardly varies.
  const ends = [candidates.at(-1)!, candidates[0]]
    .filter((end) => findImage(fields.filter((field) => field !== end)) && !findImage(fields))
    .sort((a, b) => evennessOf(b) - evennessOf(a));
  if (ends.length > 0) return { field: ends[0], why: "as the column beside the pixels" };
  return { field: candidates.at(-1)!, why: "as the last column of classes or numbers" };
}

/** The rarest value's rows over the commonest's, roughly. */
const evennessOf = ({ texts }: Field): number => texts.length / new Set(texts).size / maxFrequency(texts);

/** `setting` gives what the user has set a key of the job to. The label's `type` settles what its numbers are. */
export function taskOf(file: string, label: Field, isOfImage: boolean, setting: (path: string) => unknown): LabelTask {
  const type = setting("inputs.label.type");
  const lookalikes = setting("inputs.label.lookalikes");
  const { profile, kind, title, name } = label;
  const refuse = (why: string): UsageError => new UsageError(`${file}: ${title} cannot be the label, since it ${why}`);
  const hasNumbers = isNumeric(profile) && ["number", "id", "category"].includes(kind);
  const isHinted = isOfImage || isClassName(name) || kind === "category";
  if (type === "dense" && !hasNumbers) throw refuse("holds no numbers, which inputs.label.type: dense needs");
  if (hasNumbers && (type === undefined ? !holdsClasses(profile, isHinted) : type === "dense")) {
    const missing = placeholderNumbersIn(label);
    return { type: "regression", rows: profile.numbers, transform: transformFor(label, missing), missing };
  }
  if (kind === "list")
    throw refuse("holds lists; a job can predict those with a `class` input that has `multiple: true`");
  if (!hasNumbers && kind !== "category")
    throw refuse((kind !== "date" && whyUnusable(label)) || "holds neither classes nor one number");

  const values = falselyMissing(profile);
  const missingTexts = hasNumbers ? missingAmongNumbers(profile) : [];
  const missing =
    values.length + missingTexts.length > 0 ? [...missingExcept(values, [profile]), ...missingTexts] : undefined;
  const spellings = profile.labels("value", missing ?? USUAL_MISSING)?.map(({ text }) => text);
  if (!spellings) throw refuse("has too many distinct values to be classes");
  // Y and y are one answer, but among more classes A and a may be two letters.
  const pairs = findLookalikes(spellings);
  const isAlphabet = spellings.length - pairs.length > 2 && pairs.some(([one]) => one.length === 1);
  const merges = lookalikes === undefined ? pairs.length > 0 && !isAlphabet : lookalikes === "merge";
  const classes = profile.labels(merges ? "look" : lookalikes ? "text" : "value", missing ?? USUAL_MISSING)!;
  if (classes.length < 2) throw refuse("has one value, and is otherwise empty");

  // `positive` makes AUC and F1 refer to the rare class.
  const isReversed = classes.length === 2 && classes[1].count >= IMBALANCE * classes[0].count;
  return {
    type: "classes",
    rows: classes.reduce((sum, { count }) => sum + count, 0),
    classes: isReversed ? classes.toReversed() : classes,
    mayBeQuantity: hasNumbers && !isOfImage && classes.length > 2 && type === undefined,
    options: { positive: isReversed ? classes[0].text : undefined, lookalikes: merges ? "merge" : undefined, missing },
  };
}

/** Past this skewness, a few large values make up most of the squared error. */
const MAX_SKEWNESS = 3;

/** A logarithm, if it takes away a long tail. Where many values are 0, the estimates would fall far below the mean. */
function transformFor({ numbers, profile }: Field, missing?: readonly number[]): "log" | "log1p" | undefined {
  const known = numbers.filter((number) => Number.isFinite(number) && !missing?.includes(number));
  if (profile.min < 0 || profile.nonzeros < 0.9 * profile.numbers || skewness(known) < MAX_SKEWNESS) return undefined;
  const transform = profile.min > 0 ? "log" : "log1p";
  return Math.abs(skewness(known.map((x) => Math[transform](x)))) < MAX_SKEWNESS / 2 ? transform : undefined;
}

function holdsClasses(profile: ColumnProfile, isHinted: boolean): boolean {
  const { numbers, wholeNumbers, min, max } = profile;
  const distinct = profile.labels("value", [])?.filter(({ key }) => /^-?\d|^true$|^false$/.test(key)).length;
  if (distinct === undefined) return false;
  if (distinct <= 2) return true;
  if (wholeNumbers < numbers || numbers < 3 * distinct) return false;
  return isHinted || (distinct <= MAX_NUMBERED_CLASSES && max - min < 2 * distinct);
}

/** A warning, if some classes are far rarer than others. */
export function imbalanceOf(task: LabelTask): string | undefined {
  if (task.type !== "classes") return undefined;
  const sorted = task.classes.toSorted((a, b) => b.count - a.count);
  const max = sorted[0];
  const min = sorted.at(-1)!;
  if (max.count < IMBALANCE * min.count) return undefined;
  const share = ({ text, count }: Label): string =>
    `${describe(text)} has ${count} (${formatPercent(count / task.rows)})`;
  return (
    `The classes are imbalanced: of ${task.rows} rows, ${share(max)} and ${share(min)}. ` +
    `Accuracy hides mistakes in rare classes, so judge by ${sorted.length === 2 ? "auc or f1" : "f1"}`
  );
}

/** `guess` says how the label was chosen, unless the user named it. */
export function labelSummary({ label, guess, task }: { label: Field; guess?: string; task: LabelTask }): string {
  const names = task.type === "classes" ? task.classes.map(({ text }) => describe(text)) : [];
  const what =
    task.type === "regression"
      ? "a number to estimate"
      : `${names.length} classes: ${[...names.slice(0, 3), ...(names.length > 3 ? ["..."] : [])].join(", ")}`;
  const how = guess === undefined ? "" : `. It was guessed, ${guess}; --label names another`;
  const doubt =
    task.type === "classes" && task.mayBeQuantity
      ? ". If its numbers are counts or amounts, give scull init --set inputs.label.type=dense to estimate them"
      : "";
  return `The label is ${label.title}, ${task.type === "regression" ? "" : "with "}${what}${how}${doubt}`;
}
