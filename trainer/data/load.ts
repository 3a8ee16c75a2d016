// Loads a job's training and test data into memory.

import { resolve } from "node:path";
import { crc32 } from "node:zlib";
import { Random } from "../../compute/index.js";
import type { Files } from "./formats/index.js";
import { typeOf, type Encoding, type InputOptions } from "./inputs/index.js";
import type { Bounds, Input, Role } from "./inputs/input.js";
import { learnEncoding, openFile, storesFor, type DataSpec, type FileEncoder } from "./read.js";
import { checkHeldBytes, finishRows, reserveRows, rowBytesOf, type Rows } from "./store.js";

export interface LoadedData {
  encoding: Encoding;
  train: Rows;
  test?: Rows;
  /** Lines for the user, such as the value counts of a label. */
  notes: string[];
  /** A checksum of the encoded training rows, by which two processes can tell that they hold the same data. */
  digest: string;
}

interface LoadOptions {
  seed: number;
  encoding?: Encoding;
  bounds?: Bounds;
}

/** Reads `data.train` and `data.test` whole. The encoding is learned from the training data, unless one is given. */
export async function loadData(spec: DataSpec, options: LoadOptions): Promise<LoadedData> {
  const { data } = spec;
  if (data.format === "random") return makeRandomData(spec, data.rows, options);

  const locate = (file: Files): Files =>
    typeof file === "string" ? resolve(data.dir, file) : mapValues(file, (path) => resolve(data.dir, path));
  const trainFile = locate(data.train);
  const { encoding, count } = options.encoding ? { encoding: options.encoding } : await learnEncoding(spec, trainFile);
  const train = await loadFile(spec, encoding, trainFile, "train", options.bounds, count);
  const test =
    data.test === undefined ? undefined : await loadFile(spec, encoding, locate(data.test), "test", options.bounds);
  const notes = [...train.notes, ...(test?.notes ?? [])];
  return { encoding, train: train.rows, test: test?.rows, notes, digest: digestOf(train.rows) };
}

async function loadFile(
  spec: DataSpec,
  encoding: Encoding,
  file: Files,
  role: Role,
  bounds?: Bounds,
  expectedCount = 0,
): Promise<{ rows: Rows; notes: string[] }> {
  const inputs = Object.keys(spec.inputs);
  const stores = storesFor(spec, encoding, inputs);
  let count = 0;
  let reader: FileEncoder | undefined;
  for await (const [chunk, encoder] of openFile(spec, encoding, file, { inputs, bounds })) {
    reader = encoder;
    count += chunk.rows.length;
    reserveRows(chunk.table.source, stores, Math.max(count, chunk.table.count ?? expectedCount));
    encoder.encode(chunk, 0, chunk.rows.length, stores);
  }
  return { rows: finishRows(stores, count), notes: reader?.review(role) ?? [] };
}

function makeRandomData(spec: DataSpec, count: number, { seed, bounds, encoding: given }: LoadOptions): LoadedData {
  const inputs = mapValues(spec.inputs, (options, name): Input<InputOptions> => ({
    name,
    options,
    bound: bounds?.[name],
  }));
  const encoding = given ?? mapValues(inputs, (input) => typeOf(input.options).assume(input));
  const stores = storesFor(spec, encoding, Object.keys(inputs));
  checkHeldBytes("data.rows", count, rowBytesOf(stores));
  for (const [name, store] of Object.entries(stores)) {
    const values = store.add(store.rowSize, count);
    typeOf(encoding[name]).randomize(values, encoding[name], new Random(seed, "data", name), inputs[name]);
  }
  const train = finishRows(stores, count);
  return { encoding, train, notes: [], digest: digestOf(train) };
}

function digestOf({ count, values }: Rows): string {
  let checksum = 0;
  for (const name of Object.keys(values).toSorted()) {
    const held = values[name];
    for (const part of "starts" in held ? [name, held.starts, held.values] : [name, held])
      checksum = crc32(part, checksum);
  }
  return `${count}-${checksum.toString(16).padStart(8, "0")}`;
}

function mapValues<A, B>(record: Record<string, A>, map: (value: A, key: string) => B): Record<string, B> {
  return Object.fromEntries(Object.entries(record).map(([key, value]) => [key, map(value, key)]));
}
