// Tables for a terminal.

// yargs has loaded this package already, so it adds nothing to the start-up.
import stringWidth from "string-width";

export type Row = readonly (string | number)[];

/** Text from files and other processes must not control the terminal. */
export const stripControls = (text: string): string => text.replaceAll(/\p{Cc}/gu, " ");

/** Aligns the cells by their width on the screen, where a character such as 层 takes two columns. */
export function alignColumns(rows: readonly Row[]): string {
  const cells = rows.map((row) => row.map((cell) => stripControls(cell.toLocaleString("en"))));
  const widths: number[] = [];
  for (const row of cells)
    for (const [i, cell] of row.entries()) widths[i] = Math.max(widths[i] ?? 0, stringWidth(cell));
  const pad = (cell: string, i: number): string => cell + " ".repeat(widths[i] - stringWidth(cell));
  return cells.map((row) => row.map(pad).join("  ").trimEnd()).join("\n");
}

/** Returns no text if there are no rows. */
export const formatTable = (header: Row, rows: readonly Row[]): string =>
  rows.length === 0 ? "" : alignColumns([header, ...rows]);
