// Tells what each column of a table holds, and so how a model may read it.

import { type Column, ColumnFinder, describe, isUsuallyMissing, numberIn, tokenPatterns } from "../../data/index.js";
import type { Census } from "./census.js";
import { isAmount, isDate, namesId, namesTime } from "./forms.js";
import { isNumeric } from "./spellings.js";
import type { Survey } from "./survey.js";

/** The kinds that a model can read. */
export type Readable = "number" | "category" | "text" | "characters" | "vector" | "list" | "pairs";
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
  /** For a list that is written with one. */
  readonly separator?: string;
}

/** The share of a column's cells that must be lists for it to be a column of them. */
const MOSTLY = 0.9;
/** Fewer rows may all differ by chance. */
export const FEW_ROWS = 20;
const UNSPACED_SCRIPT = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}]{4}/u;

export function fieldsOf({ table, columns, sample, rows }: Survey, isLibsvm: boolean): Field[] {
  const placed = new ColumnFinder(table).place(columns.map((_, position) => position)).columns;
  const fields = columns.map((census, position): Field => {
    const column = placed[position];
    const texts = sample.map((row) => row[position]);
    const seen = {
      position,
      column,
      title: typeof column === "string" ? describe(column) : `column ${column}`,
      name: table.names?.[position] ?? "",
      census,
      texts,
      numbers: texts.map((text) => numberIn(text, census.decimal)),
    };
    const kind = isLibsvm && column === "features" ? "pairs" : kindOf(seen, rows);
    const separator = ["category", "id", "text"].includes(kind) ? separatorIn(seen) : undefined;
    return { ...seen, kind: separator ? "list" : kind, separator };
  });
  if (!isLibsvm) return fields;
  return fields.flatMap((field) => (field.column !== "qid" ? field : field.texts[0] ? { ...field, kind: "id" } : []));
}

function kindOf(field: Omit<Field, "kind">, rows: number): Kind {
  const { census, name } = field;
  if (census.missing === rows && census.texts.distinct < 2) return "constant";
  if (census.lists > MOSTLY * (rows - census.missing)) return kindOfLists(field);
  if (census.nested > 0) return "unreadable";
  // One value among blanks is a tick, and says something, which it would not once they took its number.
  if (census.labels("value", [])?.length === 1) return census.blanks > 0 ? "category" : "constant";
  if (isNumeric(census)) return census.least === census.most ? "category" : kindOfNumbers(field);

  const texts = field.texts.filter((text) => !isUsuallyMissing(text));
  const share = (test: (text: string) => boolean): number => texts.filter(test).length / texts.length;
  const distinct = new Set(texts).size;
  if (share(isDate) > 0.9) return "date";
  if (share(isAmount) > 0.9 && distinct > 20 && !namesId(name)) return "unreadable";
  const words = texts.reduce((sum, text) => sum + (text.match(tokenPatterns.words)?.length ?? 0), 0) / texts.length;
  const isVaried = distinct > texts.length / 2 || (distinct > 200 && words >= 5);
  if (isVaried && !namesId(name)) {
    const isUnspaced = share((text) => UNSPACED_SCRIPT.test(text)) > 0.5;
    if (isUnspaced || (words >= 2 && share((text) => /\s/.test(text)) > 0.5)) return isUnspaced ? "characters" : "text";
  }
  return texts.length >= FEW_ROWS && distinct > 0.9 * texts.length ? "id" : "category";
}

/** What parts the items of a column's cells, if far fewer of those than of the cells differ. */
function separatorIn({ texts, census }: Omit<Field, "kind">): string | undefined {
  const cells = new Set(texts);
  if (census.lists > 0 || census.numbers > census.oddities.total) return undefined;
  return ["|", ";", ","].find((separator) => {
    const lists = [...cells].map((text) => text.split(separator));
    const items = new Set(lists.flat().map((item) => item.trim()));
    return lists.filter(({ length }) => length > 1).length > cells.size / 2 && items.size <= cells.size / 2;
  });
}

function kindOfLists({ census, name }: Omit<Field, "kind">): Kind {
  if (census.items.total === 0) return "constant";
  const namesIds = namesId(name.replace(/s$/i, ""));
  if (census.vectorSize && (census.hasFractionInList || !namesIds)) return "vector";
  return census.hasFractionInList ? "unreadable" : "list";
}

function kindOfNumbers({ census, name, texts, ...field }: Omit<Field, "kind">): Kind {
  const { least, most } = census;
  const isWhole = census.wholeNumbers === census.numbers;
  const isEpoch = [1, 1e3, 1e6, 1e9].some((unit) => least > 1e8 * unit && most < 5e9 * unit);
  if (namesTime(name) && (isEpoch || (isWhole && least > 1900_0000 && most < 2100_0000))) return "date";

  const numbers = field.numbers.filter((number) => !Number.isNaN(number));
  const numerals = texts.filter((_, row) => !Number.isNaN(field.numbers[row]));
  const distinct = new Set(numerals).size;
  // A leading zero, as in a postcode, is no quantity's.
  const isCode = numerals.every((text) => /^\d+$/.test(text)) && numerals.some((text) => /^0\d{3}/.test(text));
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
export function objectionTo(field: Field): string | undefined {
  const { kind, census } = field;
  switch (kind) {
    case "id":
      return "looks like an id, which says nothing of a new row";
    case "date":
      return "looks like a date or time; make numbers of it, such as an age or a weekday, if it matters";
    case "constant":
      return "is the same in every row";
    case "unreadable":
      if (census.nested + census.lists > 0)
        return "holds objects, nested lists or lists of measurements that differ in length";
      if (census.oddities.total === 0) return "holds ids that are too long to be exact as numbers";
      return `looks like numbers, but has ${describe(oddityIn(field))}; write plain numbers, with one decimal mark and no unit`;
    default:
      return undefined;
  }
}

const oddityIn = ({ texts, numbers }: Field): string | undefined =>
  texts.find((text, row) => Number.isNaN(numbers[row]) && !isUsuallyMissing(text));
