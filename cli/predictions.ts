// Predictions as text, a batch of lines at a time.

import type { Prediction } from "../trainer/index.js";
import { shortest } from "./output.js";

/** What a spreadsheet would run as a formula. A plain signed number is safe, and must stay a number. */
const FORMULA = /^(?![+-](?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?$)[=+\-@\t\r]/i;

/** The kept columns, then `prediction` and `p_CLASS` for each class, or the values of a model that is no classifier. */
export async function* asCsv(
  batches: AsyncIterable<Prediction[]>,
  keep: readonly string[],
  classes?: readonly string[],
): AsyncGenerator<string> {
  const { default: papa } = await import("papaparse");
  const lines = (rows: unknown[][]): string => `${papa.unparse(rows, { newline: "\n", escapeFormulae: FORMULA })}\n`;
  let hasHeader = false;
  for await (const batch of batches) {
    const { length } = batch[0].output;
    if (!hasHeader) {
      const values = length === 1 ? ["prediction"] : Array.from({ length }, (_, i) => `prediction_${i}`);
      yield lines([[...keep, ...(classes ? ["prediction", ...classes.map((name) => `p_${name}`)] : values)]]);
    }
    hasHeader = true;
    yield lines(
      batch.map(({ kept, label, output }) => [...kept, ...(classes ? [label] : []), ...Array.from(output, shortest)]),
    );
  }
}

export async function* asJsonLines(
  batches: AsyncIterable<Prediction[]>,
  keep: readonly string[],
): AsyncGenerator<string> {
  for await (const batch of batches) {
    const lines = batch.map(({ kept, label, output }) => {
      const columns = keep.length > 0 ? Object.fromEntries(keep.map((name, i) => [name, kept[i]])) : undefined;
      return `${JSON.stringify({ event: "prediction", output: Array.from(output, shortest), label, kept: columns })}\n`;
    });
    yield lines.join("");
  }
}
