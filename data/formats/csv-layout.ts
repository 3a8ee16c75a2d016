// Works out from a CSV file's first rows how it was saved: its delimiter, title and header.

import { UsageError } from "../../files/index.js";
import { describe } from "../cells/cell.js";
import { parseNumber } from "../cells/numerals.js";
import { isBlank, type NumberedRows, splitRows } from "./csv-rows.js";
import type { CsvCell } from "./csv-simple.js";
import { foldName, type Table } from "./format.js";

export const SAMPLE_LINES = 50;

type Sample = readonly (readonly string[])[];

export interface CsvLayout {
  table: Table;
  /** The number of rows above the data. */
  firstRow: number;
}

/** The delimiter that cuts the most rows to one width. Commas lose a tie to tabs and semicolons, as in `0,5;1,5`. */
export function chooseDelimiter(text: string, wanted: readonly string[]): string {
  // If the whole header is one wanted name, semicolons and bars are part of the cells.
  if (countWanted(text.split("\n", 1), wanted) > 0) return ",";
  let best = { delimiter: ",", count: 0 };
  for (const delimiter of ["\t", ";", ",", "|"].filter((candidate) => text.includes(candidate))) {
    const { rows } = splitRows(text, { delimiter, quotes: true }, 1, { enough: SAMPLE_LINES });
    const sample = rows.filter((row) => !row.every(isBlank)).slice(0, SAMPLE_LINES);
    const { count } = commonestWidth(sample.filter((row) => row.length > 1));
    if (count > best.count) best = { delimiter, count };
  }
  return best.delimiter;
}

/** With `isForPrediction`, only what stands above a header that is known by its names can be a title. */
export function findLayout(
  source: string,
  { rows, lines }: NumberedRows,
  options: { delimiter?: string; header?: boolean; isForPrediction?: boolean; unit?: "line" | "row" },
  wanted: readonly string[],
): CsvLayout {
  const { delimiter, header: isHeaded, isForPrediction, unit = "line" } = options;
  const sample = rows.slice(0, SAMPLE_LINES).map((row) => row.map(String));
  const hasHeader = isHeaded ?? true;
  const named = hasHeader ? findNamedHeader(sample, wanted) : undefined;
  const guessed = hasHeader ? findFilledRow(sample) : countTitles(sample);
  const titles = named ?? (isForPrediction ? Number(isSeparatorLine(sample[0])) : guessed);
  const firstRow = hasHeader ? titles + 1 : titles;
  const body = sample.slice(firstRow);

  const notes = sample.slice(0, titles).map((row, index) => {
    const title = row.filter((cell) => !isBlank(cell)).join(" ");
    return `${source}, ${unit} ${lines[index]}: skipped the title ${describe(title)}`;
  });
  if (!hasHeader) return { table: { source, width: commonestWidth(body).width, delimiter, notes }, firstRow };

  const header = (sample[titles] ?? []).map((name) => name.trim());
  // Taking a row of data for the header would lose it.
  if (isHeaded === undefined && named === undefined) {
    const place = `${source}, ${unit} ${lines[titles]}`;
    const text = describe(header.join(delimiter ?? ","));
    const other = header.length === 1 ? /[\t;,|]/.exec(header[0])?.[0] : undefined;
    if (isForPrediction && other && countWanted(header[0].split(other), wanted) > 0)
      throw new UsageError(
        `${place}: expected ${JSON.stringify(delimiter)} between cells, found ${text}; data.delimiter changes that`,
      );
    const isAboveNumbers = body.length > 0 && body[0].some(isNumeral);
    if (header.some(isNumeral) || (isForPrediction && !isAboveNumbers)) {
      throw new UsageError(
        `${place}: expected column names, found ${header.some(isNumeral) ? "numbers" : text}; ` +
          `set data.header to false if this ${unit} is data, or to true if it is the header`,
      );
    }
    notes.push(`${place}: took ${text} for the header; set data.header to false if it is data`);
  }
  const width = widthUnder(header, body);
  return { table: { source, names: header.slice(0, width), width, delimiter, notes }, firstRow };
}

const isNumeral = (text: string): boolean => !Number.isNaN(parseNumber(text.replace(",", ".")));

/** Excel's `sep=;`. */
const isSeparatorLine = (row: readonly string[]): boolean => row[0].startsWith("sep=") && countFilled(row) === 1;

/** The commonest width of `rows`; in a tie, the first. */
function commonestWidth(rows: readonly (readonly CsvCell[])[]): { width: number; count: number } {
  const counts = new Map<number, number>();
  for (const { length } of rows) counts.set(length, (counts.get(length) ?? 0) + 1);
  let best = { width: 0, count: 0 };
  for (const [width, count] of counts) if (count > best.count) best = { width, count };
  return best;
}

function countFilled(row: readonly string[]): number {
  return row.filter((cell) => !isBlank(cell)).length;
}

function countWanted(row: readonly string[], wanted: readonly string[]): number {
  const names = new Set(row.map(foldName));
  return wanted.filter((name) => Number.isNaN(parseNumber(name)) && names.has(foldName(name))).length;
}

/** The first row with the most wanted names, if any has one. */
function findNamedHeader(sample: Sample, wanted: readonly string[]): number | undefined {
  const scores = sample.map((row) => countWanted(row, wanted));
  const best = Math.max(...scores);
  return best > 0 ? scores.indexOf(best) : undefined;
}

/** The first row that is mostly filled. */
function findFilledRow(sample: Sample): number {
  const { width } = commonestWidth(sample);
  const mostlyFilled = (row: readonly string[]): boolean => countFilled(row) + (isBlank(row[0]) ? 1 : 0) > width / 2;
  return Math.max(0, sample.findIndex(mostlyFilled));
}

/** With no header to go by, a title is a lone cell of text above a wider table, or Excel's `sep=;`. */
function countTitles(sample: Sample): number {
  const isTitle = (row: readonly string[]): boolean =>
    (row.length !== 2 || row[0] === "sep=") &&
    countFilled(row) === 1 &&
    !isBlank(row[0]) &&
    !/^[\s\d.,;+-]*$/.test(row[0]);
  const firstRow = sample.findIndex((row) => !isTitle(row));
  return firstRow > 0 && commonestWidth(sample.slice(firstRow)).width > 1 ? firstRow : 0;
}

/** The header's width, unless either it or every row has a trailing delimiter that the other lacks. */
function widthUnder(header: readonly string[], body: Sample): number {
  const { width, count } = commonestWidth(body);
  const shared = Math.min(width, header.length);
  const onlyBlanksDiffer = [header, ...body].every((row) => row.slice(shared).every(isBlank));
  return count > 0 && count === body.length && onlyBlanksDiffer ? width : header.length;
}
