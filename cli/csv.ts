// Lines of CSV that a spreadsheet cannot mistake for formulas.

import { plural } from "../util/index.js";

/** What a spreadsheet would run as a formula. A plain signed number is safe, and must stay a number. */
const FORMULA = /^(?![+-](?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?$)[=+\-@\t\r]/i;

export type CsvLine = (cells: readonly (string | number)[]) => string;

export const escapeFlag = {
  type: "boolean",
  describe: "With --no-escape, CSV has no ' before text that a spreadsheet would run as a formula",
} as const;

/** Yields the text that `write` makes of its lines, and then says on standard error how many cells were escaped. */
export async function* formatCsv(
  { escape = true }: { readonly escape?: boolean },
  write: (line: CsvLine) => AsyncIterable<string> | Iterable<string>,
): AsyncGenerator<string> {
  const { default: papa } = await import("papaparse");
  // An empty cell is quoted, or a row of just that one would be a blank line, which readers skip.
  const options = { escapeFormulae: escape && FORMULA, quotes: (cell: unknown) => cell === "" };
  let escaped = 0;
  // Numbers need no quoting, and are written several times as fast without the check for it.
  yield* write((cells) => {
    const texts = cells.slice(0, cells.findLastIndex((cell) => typeof cell === "string") + 1);
    for (const cell of texts) if (escape && typeof cell === "string" && FORMULA.test(cell)) escaped++;
    const left = papa.unparse([texts], options);
    const right = JSON.stringify(cells.slice(texts.length)).slice(1, -1);
    return `${left}${left && right ? "," : ""}${right}\n`;
  });
  if (escaped > 0)
    console.error(
      `Put a ' before ${plural(escaped, "cell")} that a spreadsheet would run as a formula. To keep all text as it is, give --no-escape`,
    );
}
