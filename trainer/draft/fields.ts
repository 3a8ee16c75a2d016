// Tells what each column of a table holds, and so how a model may read it.

import { describe, isMissing, numberIn } from "../data/cells.js";
import { type Column, ColumnFinder } from "../data/columns.js";
import { tokenPatterns } from "../data/tokens.js";
import { isAmount, isDate, namesId, namesTime } from "./forms.js";
import type { Census, Flaw, Survey } from "./survey.js";

/** The kinds that a model can read. */
export type Readable = "number" | "category" | "text" | "characters" | "vector" | "pairs";
export type Kind = Readable | "id" | "date" | "constant" | "unreadable";

export interface Field {
  readonly position: number;
  /** As a job names it. */
  readonly column: Column;
  /** For messages. */
  readonly title: string;
  readonly name: string;
  readonly census: Census;
  /** Its cell in each row of the sample, as text and as a number or NaN. */
  readonly texts: readonly string[];
  readonly numbers: readonly number[];
  readonly kind: Kind;
}

/** The share of a column's cells that may be bad rows before it is of another kind. */
const STRAY = 0.01;
/** Fewer rows may all differ by chance. */
export const FEW_ROWS = 20;
const UNSPACED_SCRIPT = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}]{4}/u;

export function fieldsOf({ table, columns, sample, rows }: Survey, isLibsvm: boolean): Field[] {
  const placed = new ColumnFinder(table).place(columns.map((_, position) => position)).columns;
  const fields = columns.map((census, position): Field => {
    const [column, texts] = [placed[position], sample.map((row) => row[position])];
    const seen = {
      position,
      column,
      title: typeof column === "string" ? describe(column) : `column ${column}`,
      name: table.names?.[position] ?? "",
      census,
      texts,
      numbers: texts.map((text) => numberIn(text, table.decimal ?? ".")),
    };
    return { ...seen, kind: isLibsvm && column === "features" ? "pairs" : kindOf(seen, rows) };
  });
  if (!isLibsvm) return fields;
  return fields.flatMap((field) => (field.column !== "qid" ? field : field.texts[0] ? { ...field, kind: "id" } : []));
}

/** The rows that an input of the field's kind would refuse, in the file of `census`. */
export function refusedIn(census: Census, kind: Kind): Flaw | undefined {
  if (kind === "number") return census.unlike;
  return kind === "text" || kind === "characters" ? census.textless : undefined;
}

function kindOf(field: Omit<Field, "kind">, rows: number): Kind {
  const { census, name } = field;
  if (census.nested > 0)
    return census.vectorSize && census.nested + census.missing.count === rows ? "vector" : "unreadable";
  const values = census.values;
  // One word among blanks is a tick, and says something. One number among them does not, once they take its value.
  if (census.missing.count === rows || (values?.length === 1 && (census.blank.count === 0 || census.numbers > 0)))
    return census.numbers > 0 && census.blank.count > 0 ? "category" : "constant";
  if (census.unlike.count <= STRAY * census.numbers && (census.unlike.count === 0 || (values?.length ?? Infinity) > 20))
    return kindOfNumbers(field);

  const texts = field.texts.filter((text) => !isMissing(text));
  const share = (test: (text: string) => boolean): number => texts.filter(test).length / texts.length;
  const distinct = new Set(texts).size;
  if (share(isDate) > 0.9) return "date";
  if (share(isAmount) > 0.9 && distinct > 20 && !namesId(name)) return "unreadable";
  const words = texts.reduce((sum, text) => sum + (text.match(tokenPatterns.words)?.length ?? 0), 0) / texts.length;
  const isVaried = distinct > texts.length / 2 || (distinct > 200 && words >= 5);
  if (isVaried && !namesId(name)) {
    const isUnspaced = share((text) => UNSPACED_SCRIPT.test(text)) > 0.5;
    if (isUnspaced || (words >= 2 && share((text) => /\s/.test(text)) > 0.5))
      return census.textless.count > STRAY * rows ? "unreadable" : isUnspaced ? "characters" : "text";
  }
  return texts.length >= FEW_ROWS && distinct > 0.9 * texts.length ? "id" : "category";
}

function kindOfNumbers({ census, name, texts, ...field }: Omit<Field, "kind">): Kind {
  const { least, most } = census;
  const isWhole = census.wholeNumbers === census.numbers;
  const isEpoch = [1, 1e3, 1e6, 1e9].some((unit) => least > 1e8 * unit && most < 5e9 * unit);
  if (namesTime(name) && (isEpoch || (isWhole && least > 1900_0000 && most < 2100_0000))) return "date";

  const numbers = field.numbers.filter((number) => !Number.isNaN(number));
  const distinct = new Set(texts.filter((text) => !isMissing(text))).size;
  // A leading zero, as in a postcode, is no quantity's.
  const isCode =
    texts.every((text) => /^\d+$/.test(text) || isMissing(text)) && texts.some((text) => /^0\d{3}/.test(text));
  if (isCode || (namesId(name) && numbers.every(Number.isInteger)))
    return distinct > 0.9 * numbers.length ? "id" : isWhole || isCode ? "category" : "unreadable";
  const counts =
    isWhole &&
    numbers.length >= FEW_ROWS &&
    most - least < 2 * census.numbers &&
    numbers.every((number, at) => at === 0 || number > numbers[at - 1]);
  return counts ? "id" : "number";
}

/** Why a model cannot read a field, if it cannot. */
export function objectionTo({ kind, census }: Field): string | undefined {
  switch (kind) {
    case "id":
      return "looks like an id, which says nothing of a new row";
    case "date":
      return "looks like a date or time; make numbers of it, such as an age or a weekday, if it matters";
    case "constant":
      return "is the same in every row";
    case "unreadable":
      if (census.nested > 0) return "holds lists or objects, and only lists of as many numbers in every row are read";
      if (census.textless.count > 0 && census.numbers === 0)
        return `is null or absent in ${census.textless.count} rows, where an input of text needs at least ""`;
      if (census.unlike.count === 0) return "holds ids that are too long to be exact as numbers";
      return `looks like numbers, but has ${census.unlike.first}; write plain numbers, with no unit or grouping`;
    default:
      return undefined;
  }
}
