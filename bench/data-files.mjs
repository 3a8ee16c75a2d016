// The files of the data benchmark, and the inputs that read them. Every label's classes are left to be learned.
import { closeSync, openSync, writeSync } from "node:fs";
import { Random } from "../dist/compute/index.js";

const CSV_BYTES = 100e6;
const label = { type: "class" };
const names = (count) => Array.from({ length: count }, (_, column) => `x${column}`);

/** Rows of `width` cells and a label. They repeat after a megabyte, which no reader can profit by. */
export function writeCsv(file, width, cell, bytes = CSV_BYTES) {
  const random = new Random(0, "bench");
  let block = "";
  while (block.length < 1e6) block += `${names(width).map(() => cell(random))},class${random.below(10)}\n`;
  const fd = openSync(file, "w");
  let written = writeSync(fd, `${names(width)},label\n`);
  while (written < bytes) written += writeSync(fd, block);
  closeSync(fd);
}

const csv = (width, cell, options) => ({
  data: { format: "csv", train: "rows.csv" },
  inputs: { x: { type: "dense", columns: `0..${width - 1}`, ...options }, label },
  write: (file) => writeCsv(file, width, cell),
});

const decimal = (random) => random.normal().toFixed(5);

export const cases = {
  "CSV, 32 decimals": csv(32, decimal),
  "CSV, 32 decimals, standardized": csv(32, decimal, { standardize: true }),
  "CSV, 4 decimals": csv(4, decimal),
  "CSV, 32 doubles in full": csv(32, (random) => random.normal()),
  "CSV, 32 quoted decimals": csv(32, (random) => `"${decimal(random)}"`),
  "CSV, 784 bytes": csv(784, (random) => random.below(256), { dtype: "uint8" }),
};
