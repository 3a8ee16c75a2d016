// Infers the decimal mark of each column of numbers, by all the evidence that its files hold.
//
// A numeral such as 0.5 or 1.250,5 can be read in only one way, and so proves its column's mark. Most columns are decided
// by the first rows that hold any mark. Only if those leave a doubt are the files read through once more.

import { z } from "zod";
import { range } from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import { type Chunk, locateCell } from "../formats/format.js";
import { limits } from "../limits.js";
import { type Cell, copyText, describe } from "./cell.js";
import { type DecimalMark, parseFormatted } from "./numerals.js";

const decimalSchema = z.enum([".", ","]);

export const decimalField = decimalSchema
  .optional()
  .describe("The decimal mark of numbers that are text. By default, the one that the training column shows.");

/** For each of an input's columns, its mark, or null if the training data showed none. */
export const decimalsSchema = z.array(decimalSchema.nullable()).optional();

/** This many numerals with a decimal comma, and none with a point, decide a column's mark. */
const MIN_COMMAS = 20;

const MAX_NUMERAL_LENGTH = 64;

const other = (mark: DecimalMark): DecimalMark => (mark === "." ? "," : ".");

/** The decimal marks in some rows of one column. */
class MarkCounts {
  /** The number of numerals that can be read only with each mark. */
  readonly unambiguousCounts = { ".": 0, ",": 0 };
  /** The first numeral that can be read either way, and its location, by the mark that it holds. */
  readonly ambiguous: { [Mark in DecimalMark]?: { text: string; place: string } } = {};
  /** Whether a number has no mark, as one below 1,000 has none where thousands are grouped. */
  hasPlainInteger = false;

  get proven(): DecimalMark | undefined {
    const { ".": points, ",": commas } = this.unambiguousCounts;
    return points + commas === 0 ? undefined : commas > points ? "," : ".";
  }

  get isDecisive(): boolean {
    const { ".": points, ",": commas } = this.unambiguousCounts;
    return commas === 0 ? points > 0 : points === 0 && commas >= MIN_COMMAS;
  }

  get hasMarks(): boolean {
    return (this.proven ?? this.ambiguous["."] ?? this.ambiguous[","]) !== undefined;
  }

  add(text: string, locate: () => string): void {
    const mark = /[.,]/.exec(text)?.[0] as DecimalMark | undefined;
    if (!mark) {
      this.hasPlainInteger ||= /^\s*[+-]?\d+\s*$/.test(text);
      return;
    }
    if (text.length > MAX_NUMERAL_LENGTH) return;
    const readings = [mark, other(mark)].filter((decimal) => !Number.isNaN(parseFormatted(text, decimal)));
    if (readings.length === 1) this.unambiguousCounts[readings[0]]++;
    if (readings.length === 2) this.ambiguous[mark] ??= { text: copyText(text), place: locate() };
  }
}

/** A column whose cells are read as numbers. Its mark is unknown for as long as no cell has one. */
export interface NumberColumn {
  decimal?: DecimalMark;
  /** The numerals in a cell of text, if it may hold several. */
  readonly split?: (text: string) => readonly string[];
  /** The key of the job that would give its mark. Without one, a column that stays ambiguous is read with points. */
  readonly key?: string;
}

/** Rows, with each of the columns and its position in them. */
export interface NumberRows {
  readonly chunk: Chunk;
  readonly columns: readonly (readonly [column: NumberColumn, position: number])[];
}

/**
 * Sets the mark of every column that lacks one and has a mark in `rows`. `all` reads the files again, if they can be.
 * An ambiguous column, such as of 1.250, may be an error in training. In test and prediction files its point is decimal.
 */
export async function inferMarks(
  rows: NumberRows,
  isTraining: boolean,
  all?: () => AsyncIterable<NumberRows>,
): Promise<void> {
  let evidence = new Map<NumberColumn, MarkCounts>();
  countMarks(rows, evidence);
  const shown = [...evidence].filter(([, seen]) => seen.hasMarks);
  for (const [column, seen] of shown) if (seen.isDecisive) column.decimal = seen.proven;
  const common = commonMark(rows.columns.map(([column]) => column));
  for (const [column, seen] of shown) if ((seen.proven ?? common) === common) column.decimal ??= common;

  if (all && shown.some(([column]) => !column.decimal)) {
    evidence = new Map();
    for await (const some of all()) countMarks(some, evidence);
  }
  const undecided = [...evidence].filter(([column, seen]) => !column.decimal && seen.hasMarks);
  for (const [column, seen] of undecided) column.decimal = seen.proven;
  const isInDoubt = !isTraining && undecided.some(([column]) => !column.decimal);
  const fallback = commonMark(rows.columns.map(([column]) => column)) ?? (isInDoubt ? markOfFile(rows) : undefined);
  for (const [column, seen] of undecided)
    column.decimal ??= fallback ?? defaultMark(column, seen, rows.chunk, isTraining);
  restoreText(rows);
}

/** The mark of all the columns that have one, if they agree. */
export function commonMark(columns: readonly NumberColumn[]): DecimalMark | undefined {
  const marks = new Set(columns.flatMap(({ decimal }) => decimal ?? []));
  return marks.size === 1 ? [...marks][0] : undefined;
}

/** The mark that all the columns of delimited text prove, those too that no input reads, such as a label's. */
function markOfFile({ chunk }: NumberRows): DecimalMark | undefined {
  if (chunk.table.delimiter === undefined) return undefined;
  const evidence = new Map<NumberColumn, MarkCounts>();
  countMarks({ chunk, columns: range(chunk.table.width).map((position) => [{}, position]) }, evidence);
  return commonMark([...evidence.values()].map(({ proven }) => ({ decimal: proven })));
}

function countMarks({ chunk, columns }: NumberRows, into: Map<NumberColumn, MarkCounts>): void {
  const undecided = columns.filter(([column]) => !column.decimal);
  const positions = undecided.map(([, position]) => position);
  const evidence = undecided.map(([column]) => into.get(column) ?? into.set(column, new MarkCounts()).get(column)!);
  // The numbers of delimited text were numerals with points. Those of other formats say nothing of marks.
  const isText = chunk.table.delimiter !== undefined;

  function add(cell: Cell, row: number, at: number, depth = 0): void {
    if (Array.isArray(cell) && depth <= limits.nesting) {
      for (const item of cell as Cell[]) if (isText || typeof item !== "number") add(item, row, at, depth + 1);
    } else if (typeof cell === "string" || (isText && typeof cell === "number")) {
      const locate = (): string => locateCell(chunk, row, positions[at]);
      for (const text of undecided[at][0].split?.(String(cell)) ?? [String(cell)]) evidence[at].add(text, locate);
    }
  }
  for (let row = 0; row < chunk.rows.length && undecided.length > 0; row++) {
    const cells = chunk.rows[row];
    for (let at = 0; at < positions.length; at++) {
      const cell = cells[positions[at]];
      if (Number.isInteger(cell)) evidence[at].hasPlainInteger = true;
      else add(cell, row, at);
    }
  }
}

/** The mark of a column whose numerals can all be read either way. Three decimals throughout are common. */
function defaultMark({ key }: NumberColumn, seen: MarkCounts, { table }: Chunk, isTraining: boolean): DecimalMark {
  const hasPointsOnly = seen.ambiguous[","] === undefined;
  if (key === undefined) return ".";
  if (hasPointsOnly && table.delimiter !== ";" && !(isTraining && seen.hasPlainInteger)) return ".";
  const { text, place } = seen.ambiguous[","] ?? seen.ambiguous["."]!;
  const readings = [".", ","].map((mark) => `"${mark}" to read it as ${parseFormatted(text, mark as DecimalMark)}`);
  const setting = isTraining ? `set ${key}` : `give --set ${key}=MARK, or set it in the job,`;
  throw new UsageError(
    `${place}: ${describe(text)} may have decimals or grouped thousands, and no other number shows which; ` +
      `${setting} to ${readings.join(", or to ")}`,
  );
}

/** The CSV splitter reads points as decimal marks, so columns with decimal commas get their text back. */
function restoreText({ chunk, columns }: NumberRows): void {
  if (chunk.table.delimiter === undefined) return;
  const asText = (cell: Cell): Cell => {
    if (Array.isArray(cell)) return (cell as Cell[]).map(asText);
    return typeof cell === "number" && !Number.isInteger(cell) ? String(cell) : cell;
  };
  for (const [{ decimal }, position] of columns)
    if (decimal === ",") for (const row of chunk.rows) (row as Cell[])[position] = asText(row[position]);
}
