// The files of the data benchmark, and the inputs that read them. Every label's classes are left to be learned.
import { closeSync, mkdirSync, openSync, writeFileSync, writeSync } from "node:fs";
import { join } from "node:path";
import { Random } from "../dist/compute/index.js";

const TEXT_BYTES = 100e6;
const label = { type: "class" };
const names = (count) => Array.from({ length: count }, (_, column) => `x${column}`);

/** Rows of `width` cells and a label. They repeat after a megabyte, which no reader can profit by. */
export function writeCsv(file, width, cell, bytes = TEXT_BYTES) {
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

/** Rows of 50 entries with four digits each, which repeat after a megabyte. */
const libsvm = (features) => ({
  data: { format: "libsvm", train: "rows.libsvm" },
  inputs: { features: { type: "sparse" }, label },
  write(file) {
    const random = new Random(0, "bench");
    const pair = (_, run) => `${(run * features) / 50 + random.below(features / 50)}:${random.uniform().toFixed(4)}`;
    let block = "";
    while (block.length < 1e6) block += `${random.below(2)} ${Array.from({ length: 50 }, pair).join(" ")}\n`;
    writeFileSync(file, block.repeat(Math.ceil(TEXT_BYTES / block.length)));
  },
});

/** As Spark writes it by default: Snappy, and columns that may be null. */
const parquet = (rows, columnsOf, x) => ({
  data: { format: "parquet", train: "rows.parquet" },
  inputs: { x: { type: "dense", ...x }, label },
  async write(filename) {
    const { parquetWriteFile } = await import("hyparquet-writer");
    const random = new Random(0, "bench");
    const column = (cell) => Array.from({ length: rows }, () => cell(random));
    const labels = { name: "label", data: column(() => `class${random.below(10)}`) };
    parquetWriteFile({ filename, columnData: [...columnsOf(column), labels], rowGroupSize: 100_000 });
  },
});

/** Photos of ImageNet's usual 500 × 375 pixels and about its bytes a file, made by enlarging noise. */
const jpeg = (size, count = 500) => ({
  data: { format: "images", train: "photos" },
  inputs: { image: { type: "image", size }, label },
  async write(folder) {
    const { default: sharp } = await import("sharp");
    const random = new Random(0, "bench");
    const raw = { width: 160, height: 120, channels: 3 };
    const noise = Uint8Array.from({ length: 160 * 120 * 3 }, () => random.below(256));
    const photo = await sharp(noise, { raw }).resize(500, 375).jpeg({ quality: 90 }).toBuffer();
    for (let index = 0; index < count; index++) {
      mkdirSync(join(folder, `class${index % 10}`), { recursive: true });
      writeFileSync(join(folder, `class${index % 10}`, `${index}.jpg`), photo);
    }
  },
});

export const cases = {
  "CSV, 32 decimals": csv(32, decimal),
  "CSV, 32 decimals, standardized": csv(32, decimal, { standardize: true }),
  "CSV, 4 decimals": csv(4, decimal),
  "CSV, 32 doubles in full": csv(32, (random) => random.normal()),
  "CSV, 32 quoted decimals": csv(32, (random) => `"${decimal(random)}"`),
  "CSV, 784 bytes": csv(784, (random) => random.below(256), { dtype: "uint8" }),
  "LIBSVM, 50 of 100,000 features": libsvm(100_000),
  "Parquet, 32 floats": parquet(
    500_000,
    (column) => names(32).map((name) => ({ name, type: "FLOAT", data: column((random) => random.normal()) })),
    { columns: "0..31" },
  ),
  "JPEG, to 224 pixels": jpeg(224),
  "JPEG, to 32 pixels": jpeg(32),
};
