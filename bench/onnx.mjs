// Compares ONNX Runtime's predictions from a run's export with `scull predict`, for every row of a CSV file.
//   node bench/onnx.mjs RUN FILE
// The graph's inputs are made from the exported JSON alone. It prints one JSON line.
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import Papa from "papaparse";
import { loadOnnx } from "../examples/serving/onnx.mjs";

/** Taken in turn. */
const BATCH_SIZES = [1, 7, 256];

const [run, file] = process.argv.slice(2);
const main = join(import.meta.dirname, "../dist/cli/main.js");
const scull = (...args) => execFileSync(process.execPath, [main, ...args], { encoding: "utf8", maxBuffer: Infinity });

const folder = mkdtempSync(join(tmpdir(), "scull-onnx-"));
process.on("exit", () => rmSync(folder, { recursive: true }));
scull("export", run, "--format", "onnx", "--out", join(folder, "model.onnx"));
const model = await loadOnnx(join(folder, "model.onnx"));

const expected = scull("predict", run, file, "--device", "cpu", "--json")
  .trimEnd()
  .split("\n")
  .map((line) => JSON.parse(line).output);

const text = (file.endsWith(".gz") ? gunzipSync(readFileSync(file)) : readFileSync(file)).toString();
const header = typeof model.manifest.inputs[0].columns[0] === "string";
const { data } = Papa.parse(text, { header, delimiter: ",", skipEmptyLines: true });
// A title above the table has fewer cells.
const rows = data.filter((row) => row.length === data.at(-1).length);
if (rows.length !== expected.length) throw new Error(`read ${rows.length} rows, and scull read ${expected.length}`);

let [done, largestDifference] = [0, 0];
for (let turn = 0; done < rows.length; turn++) {
  for (const found of await model.predict(rows.slice(done, done + BATCH_SIZES[turn % BATCH_SIZES.length]))) {
    const differences = expected[done++].map((value, i) => Math.abs(value - found[i]));
    largestDifference = Math.max(largestDifference, ...differences);
  }
}
await model.release();
console.log(JSON.stringify({ rows: done, largestDifference }));
