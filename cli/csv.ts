// Lines of CSV that a spreadsheet cannot mistake for formulas.

/** What a spreadsheet would run as a formula. A plain signed number is safe, and must stay a number. */
const FORMULA = /^(?![+-](?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?$)[=+\-@\t\r]/i;

type CsvLine = (cells: readonly (string | number)[]) => string;

export async function loadCsvFormatter(): Promise<CsvLine> {
  const { default: papa } = await import("papaparse");
  // An empty cell is quoted, or a row of just that one would be a blank line, which readers skip.
  const options = { escapeFormulae: FORMULA, quotes: (cell: unknown) => cell === "" };
  // Numbers need no quoting, and are written several times as fast without the check for it.
  return (cells) => {
    const texts = cells.findLastIndex((cell) => typeof cell === "string") + 1;
    const left = papa.unparse([cells.slice(0, texts)], options);
    const right = JSON.stringify(cells.slice(texts)).slice(1, -1);
    return `${left}${left && right ? "," : ""}${right}\n`;
  };
}
