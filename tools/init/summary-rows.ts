// Finds the rows that a spreadsheet has beside its data: one of units under the header, totals at either end, and subtotals.

import { range } from "../../compute/index.js";
import { describe, numberIn, type RowPattern } from "../../data/index.js";
import type { ColumnProfile } from "./column-profile.js";
import type { FileProfile, Texts } from "./file-profile.js";
import { isPlaceholder, isSummaryName, subtotalGroup } from "./text-patterns.js";

interface SummaryRow {
  readonly pattern: RowPattern;
  readonly warning: string;
}

/** How far, relatively, a spreadsheet's total may be from the sum of the rounded numbers that it shows. */
const SUM_ROUNDING = 1e-3;
/** Among fewer rows, one may be the sum of the others by chance. */
const MIN_ROWS = 8;
/** Files that were joined each bring their row of units. */
const MAX_REPEATS = 3;

/** `data.skip` takes 100 entries. */
const MAX_SUBTOTALS = 90;

export function summaryRowsIn(file: FileProfile): SummaryRow[] {
  const { table, names, rows, first, last } = file;
  if (rows < MIN_ROWS) return [];
  const rowOf = (what: string, row: Texts, positions: readonly number[]): SummaryRow[] => {
    const cells = positions.slice(0, 3).map((at) => [names[at], row[at]] as const);
    if (cells.length === 0) return [];
    const [name, text] = cells[0];
    const mark = text === "" ? `nothing in column ${describe(name)}` : describe(text);
    const warning = `Left out the row of ${table.source} that has ${mark}: it looks like ${what}`;
    return [{ pattern: Object.fromEntries(cells), warning }];
  };
  // Totals match the columns' sums only once subtotals are removed.
  const subtotals = subtotalsIn(file);
  if (subtotals.length > 0) return subtotals;
  return [
    ...rowOf("units", first, unitsIn(first, file)),
    ...rowOf("totals", first, totalsIn(first, [], file)),
    ...last.flatMap((row, at) => rowOf("totals", row, totalsIn(row, last.slice(at + 1), file))),
  ];
}

/** The rows whose cell names another value of its column, and says that it is that one's total. */
function subtotalsIn({ table, names, columns }: FileProfile): SummaryRow[] {
  const found = columns.flatMap(({ texts: { byText } }, at) =>
    [...(byText ?? [])]
      .filter(([text, count]) => count < (byText!.get(subtotalGroup(text) ?? "") ?? 0))
      .map(([text]) => ({
        pattern: { [names[at]]: text },
        warning: `Left out the rows of ${table.source} that have ${describe(text)}: it looks like a subtotal`,
      })),
  );
  return found.length <= MAX_SUBTOTALS ? found : [];
}

const holdsNumbers = ({ numbers, nonNumeric }: ColumnProfile): boolean => numbers > nonNumeric.total;

function numberAt(row: Texts, at: number, { columns }: FileProfile): number {
  return numberIn(row[at], columns[at].decimal);
}

/** The columns in which `row` has a unit, if it has no number where other rows do. */
function unitsIn(row: Texts, file: FileProfile): number[] {
  const numeric = range(row.length).filter((at) => holdsNumbers(file.columns[at]));
  if (numeric.some((at) => !Number.isNaN(numberAt(row, at, file)))) return [];
  const isRare = (at: number): boolean => (file.columns[at].nonNumeric.byText?.get(row[at]) ?? Infinity) <= MAX_REPEATS;
  return numeric.filter((at) => isRare(at) && !isPlaceholder(row[at]));
}

/** The columns that show `row` to sum up all others but the `later` ones, if any do. */
function totalsIn(row: Texts, later: readonly Texts[], file: FileProfile): number[] {
  const all = range(row.length);
  const filled = all.filter((at) => holdsNumbers(file.columns[at]) && !Number.isNaN(numberAt(row, at, file)));
  const sums = filled.filter((at) => {
    const { sum, nonzeros, min, max } = file.columns[at];
    const number = numberAt(row, at, file);
    const others = [row, ...later].reduce((rest, texts) => rest - (numberAt(texts, at, file) || 0), sum);
    return nonzeros > 2 && (number === max || number === min) && Math.abs(number / others - 1) < SUM_ROUNDING;
  });
  const marker = all.find((at) => isSummaryName(row[at]) && (file.columns[at].texts.byText?.get(row[at]) ?? 1) === 1);
  if (marker !== undefined && (sums.length > 0 || row.includes(""))) return [marker];
  // Where some columns have a sum and others a mean, the cells of text are blank.
  const hasNoText = all.every((at) => filled.includes(at) || row[at] === "");
  if (2 * sums.length <= filled.length && !(sums.length > 0 && hasNoText && row.includes(""))) return [];
  // Another file has other sums, so prefer a word or a blank that only this row has.
  const isOwn = (at: number): boolean => {
    const { texts, blanks } = file.columns[at];
    return !filled.includes(at) && (row[at] === "" ? blanks : texts.byText?.get(row[at])) === 1;
  };
  const own = all.filter(isOwn);
  return own.length > 0 ? own : sums;
}
