// Loads a job's training and test data into memory.

import { resolve } from "node:path";
import { crc32 } from "node:zlib";
import { Random } from "../../compute/index.js";
import type { Files } from "./formats/index.js";
import { allocate, rowBytesOf, typeOf, type Encoding } from "./inputs/index.js";
import { checkHeldBytes, limits } from "./limits.js";
import { encodingOf, learnEncoding, openFile, type DataSpec, type FileEncoder, type Rows } from "./read.js";

export interface LoadedData {
  encoding: Encoding;
  train: Rows;
  test?: Rows;
  /** Lines for the user, such as the value counts of a label. */
  notes: string[];
  /** A checksum of the encoded training rows, by which two processes can tell that they hold the same data. */
  digest: string;
}

/** Reads `data.train` and `data.test` whole. The encoding is learned from the training data, unless one is given. */
export async function loadData(spec: DataSpec, options: { seed: number; encoding?: Encoding }): Promise<LoadedData> {
  const { data } = spec;
  if (data.format === "random") {
    const encoding = options.encoding ?? mapValues(spec.inputs, (input, name) => typeOf(input).assume(name, input));
    const train = makeRandomRows(spec, encoding, data.rows, options.seed);
    return { encoding, train, notes: [], digest: digestOf(train) };
  }

  const locate = (file: Files): Files =>
    typeof file === "string" ? resolve(data.dir, file) : mapValues(file, (path) => resolve(data.dir, path));
  const trainFile = locate(data.train);
  const { encoding, count } = options.encoding ? { encoding: options.encoding } : await learnEncoding(spec, trainFile);
  const train = await loadFile(spec, encoding, trainFile, "train", count);
  const test = data.test === undefined ? undefined : await loadFile(spec, encoding, locate(data.test), "test");
  const notes = [...train.notes, ...(test?.notes ?? [])];
  return { encoding, train: train.rows, test: test?.rows, notes, digest: digestOf(train.rows) };
}

async function loadFile(
  spec: DataSpec,
  encoding: Encoding,
  file: Files,
  role: "train" | "test",
  expectedCount = 0,
): Promise<{ rows: Rows; notes: string[] }> {
  let values: Rows["values"] = {};
  let count = 0;
  let capacity = 0;
  let reader: FileEncoder | undefined;
  for await (const [chunk, encoder] of openFile(spec, encoding, file, { inputs: Object.keys(spec.inputs) })) {
    reader = encoder;
    const needed = Math.max(count + chunk.rows.length, chunk.table.count ?? expectedCount);
    if (needed > capacity) {
      checkHeldBytes(chunk.table.source, needed, encoder.rowBytes);
      capacity = Math.max(needed, Math.min(2 * capacity, Math.floor(limits.heldBytes / encoder.rowBytes)));
      const grown = encoder.allocate(capacity);
      for (const [name, array] of Object.entries(values)) grown[name].set(array);
      values = grown;
    }
    encoder.encode(chunk, 0, chunk.rows.length, values, count);
    count += chunk.rows.length;
  }
  if (count < capacity) values = mapValues(values, (array) => array.slice(0, (array.length / capacity) * count));
  return { rows: { count, values }, notes: reader?.review(role) ?? [] };
}

function makeRandomRows(spec: DataSpec, encoding: Encoding, count: number, seed: number): Rows {
  const rowBytes = Object.keys(spec.inputs).reduce(
    (sum, name) => sum + rowBytesOf(encodingOf(spec, encoding, name)),
    0,
  );
  checkHeldBytes("data.rows", count, rowBytes);
  const values = mapValues(spec.inputs, (input, name) => {
    const array = allocate(encoding[name], count);
    typeOf(input).randomize(array, encoding[name], new Random(seed, "data", name));
    return array;
  });
  return { count, values };
}

function digestOf({ count, values }: Rows): string {
  const names = Object.keys(values).toSorted();
  const checksum = names.reduce((sum, name) => crc32(values[name], crc32(name, sum)), 0);
  return `${count}-${checksum.toString(16).padStart(8, "0")}`;
}

function mapValues<A, B>(record: Record<string, A>, map: (value: A, key: string) => B): Record<string, B> {
  return Object.fromEntries(Object.entries(record).map(([key, value]) => [key, map(value, key)]));
}
