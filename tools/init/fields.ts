// Tells what each column of a table holds, and so how a model may read it.

import {
  type Column,
  ColumnFinder,
  describe,
  isUsuallyMissing,
  numberIn,
  readingsOf,
  tokenPatterns,
} from "../../data/index.js";
import type { ColumnProfile } from "./column-profile.js";
import type { FileProfile } from "./file-profile.js";
import { isNumeric } from "./missing-values.js";
import { isAmount, isDate, isIdName, isTimeName } from "./text-patterns.js";

/** A model can read all kinds but the last three. */
export type FieldKind =
  | "number"
  | "category"
  | "text"
  | "characters"
  | "vector"
  | "list"
  | "pairs"
  | "date"
  | "id"
  | "constant"
  | "unreadable";

export interface Field {
  readonly position: number;
  /** The column's name or number in a job. */
  readonly column: Column;
  /** The name in messages. */
  readonly title: string;
  readonly name: string;
  readonly profile: ColumnProfile;
  /** The column's cell in each row of the sample, as text and as a number or NaN. */
  readonly texts: readonly string[];
  readonly numbers: readonly number[];
  readonly kind: FieldKind;
  /** The separator of a list that is written as text. */
  readonly separator?: string;
}

/** The share of a column's cells that must be lists for it to be a column of them. */
const MOSTLY = 0.9;
/** Fewer rows may all differ by chance. */
export const FEW_ROWS = 20;
const UNSPACED_SCRIPT = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}]{4}/u;

export function fieldsOf({ table, columns, sample, rows }: FileProfile, isLibsvm: boolean): Field[] {
  const placed = new ColumnFinder(table).save(columns.map((_, position) => position)).columns;
  const fields = columns.map((profile, position): Field => {
    const column = placed[position];
    const texts = sample.map((row) => row[position]);
    const seen = {
      position,
      column,
      title: typeof column === "string" ? describe(column) : `column ${column}`,
      name: table.names?.[position] ?? "",
      profile,
      texts,
      numbers: texts.map((text) => numberIn(text, profile.decimal)),
    };
    const kind = isLibsvm && column === "features" ? "pairs" : kindOf(seen, rows, table.names !== undefined);
    const separator = ["category", "id", "text"].includes(kind) ? separatorIn(seen) : undefined;
    return { ...seen, kind: separator ? "list" : kind, separator };
  });
  if (!isLibsvm) return fields;
  return fields.flatMap((field) => (field.column !== "qid" ? field : field.texts[0] ? { ...field, kind: "id" } : []));
}

function kindOf(field: Omit<Field, "kind">, rows: number, hasHeader: boolean): FieldKind {
  const { profile, name } = field;
  if (profile.missing === rows && profile.texts.distinct < 2) return "constant";
  if (profile.lists > MOSTLY * (rows - profile.missing)) return kindOfLists(field);
  if (profile.nested > 0) return "unreadable";
  // One value among blanks is a flag. As a number it would be lost, since the blanks would be filled with its mean.
  if (profile.labels("value", [])?.length === 1) return profile.blanks > 0 ? "category" : "constant";
  if (isNumeric(profile)) return profile.min === profile.max ? "category" : kindOfNumbers(field, hasHeader);

  const texts = field.texts.filter((text) => !isUsuallyMissing(text));
  const share = (test: (text: string) => boolean): number => texts.filter(test).length / texts.length;
  const distinct = new Set(texts).size;
  if (share(isDate) > 0.9) return "date";
  if (share(isAmount) > 0.9 && distinct > 20 && !isIdName(name)) return "unreadable";
  const words = texts.reduce((sum, text) => sum + (text.match(tokenPatterns.words)?.length ?? 0), 0) / texts.length;
  const isVaried = distinct > texts.length / 2 || (distinct > 200 && words >= 5);
  if (isVaried && !isIdName(name)) {
    const isUnspaced = share((text) => UNSPACED_SCRIPT.test(text)) > 0.5;
    if (isUnspaced || (words >= 2 && share((text) => /\s/.test(text)) > 0.5)) return isUnspaced ? "characters" : "text";
  }
  return texts.length >= FEW_ROWS && distinct > 0.9 * texts.length ? "id" : "category";
}

/** The separator within a column's cells, if one gives far fewer distinct items than there are distinct cells. */
function separatorIn({ texts, profile }: Omit<Field, "kind">): string | undefined {
  const cells = new Set(texts);
  if (profile.lists > 0 || profile.numbers > profile.nonNumeric.total) return undefined;
  return ["|", ";", ","].find((separator) => {
    const lists = [...cells].map((text) => text.split(separator));
    const items = new Set(lists.flat().map((item) => item.trim()));
    return lists.filter(({ length }) => length > 1).length > cells.size / 2 && items.size <= cells.size / 2;
  });
}

function kindOfLists({ profile, name }: Omit<Field, "kind">): FieldKind {
  if (profile.items.total === 0) return "constant";
  const isIdList = isIdName(name.replace(/s$/i, ""));
  if (profile.vectorSize && (profile.hasFractionInList || !isIdList)) return "vector";
  return profile.hasFractionInList ? "unreadable" : "list";
}

function kindOfNumbers({ profile, name, texts, ...field }: Omit<Field, "kind">, hasHeader: boolean): FieldKind {
  const { min, max } = profile;
  const isWhole = profile.wholeNumbers === profile.numbers;
  const isEpoch = [1, 1e3, 1e6, 1e9].some((unit) => min > 1e8 * unit && max < 5e9 * unit);
  if (isTimeName(name) && (isEpoch || (isWhole && min > 1900_0000 && max < 2100_0000))) return "date";

  const numbers = field.numbers.filter((number) => !Number.isNaN(number));
  const numerals = texts.filter((_, row) => !Number.isNaN(field.numbers[row]));
  const distinct = new Set(numerals).size;
  // A leading zero, as in a postcode, shows a code rather than a quantity.
  const isCode = numerals.every((text) => /^\d+$/.test(text)) && numerals.some((text) => /^0\d{3}/.test(text));
  if (isCode || (isIdName(name) && numbers.every(Number.isInteger)))
    return distinct > 0.9 * numbers.length ? "id" : isWhole || isCode ? "category" : "unreadable";
  // pandas and R write their row labels first, with no name, and pandas reads those back as "Unnamed: 0".
  if (field.position === 0 && /^(?:Unnamed: 0)?$/.test(name) && hasHeader && isWhole && distinct === numbers.length)
    return "id";
  const counts =
    isWhole &&
    numbers.length >= FEW_ROWS &&
    max - min < 2 * profile.numbers &&
    numbers.every((number, at) => at === 0 || number > numbers[at - 1]);
  return counts ? "id" : "number";
}

function whyNoDates(texts: readonly string[]): string | undefined {
  const readings = texts.map((text) => readingsOf(text)).filter((both) => both.some(Boolean));
  if (readings.length === 0) return "looks like times, but in a form that is not known; write them as 2020-12-31 23:59";
  const orders = [0, 1].filter((i) => readings.every((both) => both[i]));
  if (orders.length === 1 || readings.every(([one, other]) => one === other)) return undefined;
  const cause =
    orders.length === 0
      ? "some with the day first and some with the month"
      : "which may have the day or the month first";
  return `holds dates, ${cause}; write them as 2020-12-31`;
}

/** Why a model cannot read a field, if it cannot. */
export function whyUnusable(field: Field): string | undefined {
  const { kind, profile, texts, numbers } = field;
  if (kind === "id") return "looks like an id, which says nothing of a new row";
  if (kind === "date") return whyNoDates(texts);
  if (kind === "constant") return "is the same in every row";
  if (kind !== "unreadable") return undefined;
  if (profile.nested + profile.lists > 0)
    return "holds objects, nested lists or lists of measurements that differ in length";
  if (profile.nonNumeric.total === 0) return "holds ids that are too long to be exact as numbers";
  const example = texts.find((text, row) => Number.isNaN(numbers[row]) && !isUsuallyMissing(text));
  return `looks like numbers, but has ${describe(example)}; write plain numbers, with one decimal mark and no unit`;
}

/** Groups `fields` into runs of neighbouring columns. */
export function adjacentRuns(fields: readonly Field[]): Field[][] {
  const runs: Field[][] = [];
  for (const field of fields) {
    if (runs.at(-1)?.at(-1)?.position !== field.position - 1) runs.push([]);
    runs.at(-1)!.push(field);
  }
  return runs;
}
