// Chooses the column to predict, and tells whether it holds classes or a quantity.

import { UsageError } from "../../files/index.js";
import { describe } from "../data/cells.js";
import { foldName } from "../data/formats/format.js";
import { type Label, lookOf } from "../data/inputs/labels.js";
import { type Field, objectionTo } from "./fields.js";
import { LABEL_NAMES, namesClass } from "./forms.js";
import { pictureIn } from "./picture.js";
import { commonest, momentsOf } from "./statistics.js";
import type { Census } from "./survey.js";

export type Task =
  | { readonly type: "regression"; readonly mean: number; readonly deviation: number }
  | {
      readonly type: "classes";
      /** For two classes, the second is the positive one. */
      readonly classes: readonly Label[];
      /** The spellings of the second class, if a job must say which it is. */
      readonly positive?: readonly string[];
      /** Whether a value of a test file is one of the classes. */
      knows(value: Label): boolean;
    };

/** Whole numbers with more distinct values are a quantity, unless more shows them to be classes. */
const MOST_NUMBERED_CLASSES = 20;
/** Rows of the commonest class for each of the rarest. */
const IMBALANCE = 8;

export function guessLabel(file: string, fields: readonly Field[]): { field: Field; why: string } {
  const candidates = fields.filter(({ kind, census }) => kind === "number" || (kind === "category" && census.values));
  if (candidates.length === 0)
    throw new UsageError(`${file}: no column holds classes or numbers to predict, so there is no label`);
  for (const name of LABEL_NAMES) {
    const field = candidates.find((candidate) => foldName(candidate.name) === name);
    if (field) return { field, why: "by its name" };
  }
  // Either end of a row may be the label. The other is then a corner, which is mostly of one shade.
  const ends = [candidates.at(-1)!, candidates[0]]
    .filter((end) => pictureIn(fields.filter((field) => field !== end)) && !pictureIn(fields))
    .sort((a, b) => evennessOf(b) - evennessOf(a));
  if (ends.length > 0) return { field: ends[0], why: "as the column beside the pixels" };
  return { field: candidates.at(-1)!, why: "as the last column of classes or numbers" };
}

/** The rarest value's rows over the commonest's, roughly. */
const evennessOf = ({ texts }: Field): number => texts.length / new Set(texts).size / commonest(texts);

/** `test` is the label's column in the test file. */
export function taskOf(file: string, label: Field, ofPicture: boolean, test?: Census): Task {
  const { census, kind, title, name } = label;
  const { values } = census;
  const refuse = (why: string): UsageError => new UsageError(`${file}: ${title} cannot be the label, since it ${why}`);
  if (kind === "constant") throw refuse("is the same in every row that was read; if the file is sorted, shuffle it");
  const isNumeric = census.numbers > 0 && (kind === "number" || (kind === "id" && census.unlike.count === 0));
  if (isNumeric && !holdsClasses(census, ofPicture || namesClass(name)))
    return { type: "regression", ...momentsOf(label.numbers) };
  if (!isNumeric && kind !== "category") throw refuse(objectionTo(label) ?? "holds neither classes nor one number");
  if (!values) throw refuse("has too many distinct values to be classes");
  if (values.length < 2) throw refuse("has one value, and is otherwise empty");
  return classesOf(values, test?.values ?? []);
}

function holdsClasses({ values, numbers, wholeNumbers, least, most }: Census, isHinted: boolean): boolean {
  if (!values) return false;
  const distinct = values.filter(({ key }) => /^-?\d|^true$|^false$/.test(key)).length;
  if (distinct <= 2) return true;
  if (wholeNumbers < numbers || numbers < 3 * distinct) return false;
  return isHinted || (distinct <= MOST_NUMBERED_CLASSES && most - least < 2 * distinct);
}

function classesOf(values: readonly Label[], tested: readonly Label[]): Task {
  const keys = new Set(values.map(({ key }) => key));
  const looks = [...new Set(values.map(({ key }) => lookOf(key)))];
  if (looks.length !== 2) return { type: "classes", classes: values, knows: ({ key }) => keys.has(key) };

  // `positive` can join the spellings of two classes, and make the rare one that which AUC and F1 are about.
  const spellings = (look: string, some: readonly Label[]): Label[] => some.filter(({ key }) => lookOf(key) === look);
  const sides = looks.map((look): Label => {
    const own = spellings(look, values);
    return { ...own[0], count: own.reduce((sum, { count }) => sum + count, 0) };
  });
  const knows = ({ key }: Label): boolean => looks.includes(lookOf(key));
  const isTurned = sides[1].count >= IMBALANCE * sides[0].count;
  const isRespelled = values.length > 2 || tested.some((value) => knows(value) && !keys.has(value.key));
  const classes = isTurned ? sides.toReversed() : sides;
  const positive = new Set(spellings(lookOf(classes[1].key), [...values, ...tested]).map(({ text }) => text));
  return { type: "classes", classes, knows, positive: isTurned || isRespelled ? [...positive] : undefined };
}

/** A warning, if some classes are far rarer than others. */
export function imbalanceOf(task: Task): string | undefined {
  if (task.type !== "classes") return undefined;
  const sorted = task.classes.toSorted((a, b) => b.count - a.count);
  const [most, least] = [sorted[0], sorted.at(-1)!];
  if (most.count < IMBALANCE * least.count) return undefined;
  const rows = sorted.reduce((sum, { count }) => sum + count, 0);
  const share = ({ text, count }: Label): string =>
    `${describe(text)} has ${count} (${((100 * count) / rows).toFixed(1)}%)`;
  return (
    `The classes are imbalanced: of ${rows} rows, ${share(most)} and ${share(least)}. ` +
    `Accuracy hides mistakes in rare classes, so judge by ${sorted.length === 2 ? "auc or f1" : "f1"}`
  );
}
