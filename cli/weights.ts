// A linear model's weights, and its rows' contributions, as text. A line for each feature suits any number of them.

import { type Contributions, type LinearModel, shortestDecimal } from "../inference/index.js";
import type { CsvLine } from "./csv.js";

const BIAS = "(bias)";
const BASE = "(base)";
/** Lines are written in chunks of about this many characters. */
const CHUNK_LENGTH = 2 ** 16;

const outputColumn = ({ classes }: LinearModel): string => (classes ? "class" : "output");

export function* weightsAsCsv(line: CsvLine, model: LinearModel): Generator<string> {
  const { outputs, features, weights, bias, base, nameOf } = model;
  const formatLines = (name: string, weightOf: (output: number) => number): string =>
    outputs.map((output, k) => line([name, output, shortestDecimal(Math.fround(weightOf(k)))])).join("");
  let text = line(["feature", outputColumn(model), "weight"]);
  for (let feature = 0; feature < features; feature++) {
    text += formatLines(nameOf(feature), (k) => weights[k * features + feature]);
    if (text.length < CHUNK_LENGTH) continue;
    yield text;
    text = "";
  }
  yield text + formatLines(BIAS, (k) => bias[k]) + formatLines(BASE, () => base);
}

export async function* contributionsAs(
  format: CsvLine | "json",
  rows: AsyncIterable<Contributions>,
  model: LinearModel,
  keep: readonly string[],
): AsyncGenerator<string> {
  const { outputs, nameOf } = model;
  let text = format === "json" ? "" : format([...keep, "row", "feature", outputColumn(model), "contribution"]);
  let row = 0;
  for await (const { features, values, kept } of rows) {
    const names = [...features.map(nameOf), BIAS];
    const contributions = values.map((parts) => Array.from(parts, shortestDecimal));
    row++;
    if (format === "json") {
      const columns = keep.length > 0 ? Object.fromEntries(keep.map((name, i) => [name, kept[i]])) : undefined;
      text += `${JSON.stringify({ event: "contributions", features: names, outputs, contributions, kept: columns })}\n`;
    } else {
      for (const [k, output] of outputs.entries())
        for (const [i, name] of names.entries())
          text += format([...kept, String(row), name, output, contributions[k][i]]);
    }
    if (text.length < CHUNK_LENGTH) continue;
    yield text;
    text = "";
  }
  yield text;
}
