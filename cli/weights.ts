// A linear model's weights, and its rows' contributions, as text. A line for each feature suits any number of them.

import { type Contributions, type LinearModel, shortest } from "../inference/index.js";
import { csvLine } from "./csv.js";

const BIAS = "(bias)";
const BASE = "(base)";
/** Lines are written in pieces of about this many characters. */
const PIECE_LENGTH = 2 ** 16;

const outputColumn = ({ classes }: LinearModel): string => (classes ? "class" : "output");

export async function* weightsAsCsv(model: LinearModel): AsyncGenerator<string> {
  const { outputs, features, weights, bias, base, nameOf } = model;
  const line = await csvLine();
  const linesOf = (name: string, weightOf: (output: number) => number): string =>
    outputs.map((output, k) => line([name, output], [shortest(Math.fround(weightOf(k)))])).join("");
  let text = line(["feature", outputColumn(model), "weight"]);
  for (let feature = 0; feature < features; feature++) {
    text += linesOf(nameOf(feature), (k) => weights[k * features + feature]);
    if (text.length < PIECE_LENGTH) continue;
    yield text;
    text = "";
  }
  yield text + linesOf(BIAS, (k) => bias[k]) + linesOf(BASE, () => base);
}

export async function* contributionsAs(
  format: "csv" | "json",
  rows: AsyncIterable<Contributions>,
  model: LinearModel,
  keep: readonly string[],
): AsyncGenerator<string> {
  const { outputs, nameOf } = model;
  const line = await csvLine();
  let text = format === "csv" ? line([...keep, "row", "feature", outputColumn(model), "contribution"]) : "";
  let row = 0;
  for await (const { features, values, kept } of rows) {
    const names = [...features.map(nameOf), BIAS];
    const contributions = values.map((parts) => Array.from(parts, shortest));
    row++;
    if (format === "json") {
      const columns = keep.length > 0 ? Object.fromEntries(keep.map((name, i) => [name, kept[i]])) : undefined;
      text += `${JSON.stringify({ event: "contributions", features: names, outputs, contributions, kept: columns })}\n`;
    } else {
      for (const [k, output] of outputs.entries())
        for (const [i, name] of names.entries())
          text += line([...kept, String(row), name, output], [contributions[k][i]]);
    }
    if (text.length < PIECE_LENGTH) continue;
    yield text;
    text = "";
  }
  yield text;
}
