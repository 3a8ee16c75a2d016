// Compares what ONNX Runtime makes of an export with the model's own predictions.
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect } from "vitest";
import { chunks } from "../../gradientmachine/support.js";
import { loadOnnx } from "../../../examples/serving/onnx.mjs";

const TOLERANCE = 1e-4;

/** `expected` has each row's values, end to end. Returns the largest difference. */
export async function expectPredictions(file: string, rows: object[], expected: number[][], batchSizes: number[]) {
  const served = await loadOnnx(file);
  let worst = 0;
  for (const [turn, size] of batchSizes.entries()) {
    const found: number[][] = [];
    for (const batch of chunks(rows, size)) found.push(...(await served.predict(batch, 1 + 20 * turn)));
    expect(found.map((row) => row.length)).toEqual(expected.map((row) => row.length));
    found.forEach((row, i) => row.forEach((value, j) => (worst = Math.max(worst, Math.abs(value - expected[i][j])))));
  }
  await served.release();
  expect(worst).toBeLessThan(TOLERANCE);
  return worst;
}

export async function python(script: string, ...args: string[]): Promise<string> {
  return (await promisify(execFile)(process.env.SCULL_TEST_PYTORCH!, ["-c", script, ...args])).stdout;
}

const CHECK = `import onnx, sys
for file in sys.argv[1:]: onnx.checker.check_model(file, full_check=True)
print(len(sys.argv) - 1)`;

export async function expectValid(files: string[]): Promise<void> {
  expect(files).not.toEqual([]);
  expect(Number(await python(CHECK, ...files))).toBe(files.length);
}
