// Writes data files to a temporary folder, and reads them back through the data layer.

import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { afterAll, expect } from "vitest";
import { dataSchema, encodingSchema, inputSchema, loadData, readRows } from "../../dist/data/index.js";
import type { Dataset, DataSpec, FileSet, LoadedData, Rows, Sequences } from "../../dist/data/index.js";
import type { LoadOptions } from "../../dist/data/load.js";
import { concatRows } from "../../dist/data/rows.js";
import { UsageError } from "../../dist/files/index.js";

export const heartScale = fileURLToPath(new URL("../fixtures/data/heart_scale", import.meta.url));

export const folder = mkdtempSync(join(tmpdir(), "scull-data-"));
afterAll(() => rmSync(folder, { recursive: true }));

let written = 0;

export function write(content: string | Uint8Array, extension = ".txt"): string {
  const path = join(folder, `${written++}${extension}`);
  writeFileSync(path, content);
  return path;
}

export type Inputs = Record<string, object>;

export interface Loaded extends Omit<LoadedData, "train" | "validation" | "test"> {
  spec: DataSpec;
  train: Rows;
  validation?: Rows;
  test?: Rows;
}

export function specOf(data: object, inputs: Inputs): DataSpec {
  return {
    data: dataSchema.parse(data),
    inputs: Object.fromEntries(Object.entries(inputs).map(([name, input]) => [name, inputSchema.parse(input)])),
  };
}

async function rowsOf(dataset?: Dataset): Promise<Rows | undefined> {
  if (!dataset) return undefined;
  const pieces: Rows[] = [];
  for await (const piece of dataset.pieces()) pieces.push(structuredClone(piece));
  return pieces.length > 0 ? concatRows(pieces) : { count: 0, values: {} };
}

/** Loads data, and gathers each dataset's rows. */
export async function load(data: object, inputs: Inputs, options: Partial<LoadOptions> = {}): Promise<Loaded> {
  const spec = specOf(data, inputs);
  const loaded = await loadData(spec, { seed: 1, ...options });
  const [train, validation, test] = await Promise.all([loaded.train, loaded.validation, loaded.test].map(rowsOf));
  await loaded.close();
  return { spec, ...loaded, train: train!, validation, test };
}

/** The numbers of each input, with sequences end to end. */
export function plain({ values }: Rows): Record<string, number[]> {
  return Object.fromEntries(
    Object.entries(values).map(([name, held]) => [name, [...("starts" in held ? held.values : held)]]),
  );
}

/** Each row of a sequence input. */
export function sequences({ count, values }: Rows, name: string): number[][] {
  const { values: ids, starts } = values[name] as Sequences;
  expect([starts.length, starts.at(-1)]).toEqual([count + 1, ids.length]);
  return Array.from({ length: count }, (_, row) => [...ids.subarray(starts[row], starts[row + 1])]);
}

/** Reads a later file as prediction does: with an encoding that was saved as JSON. */
export async function reread(
  { spec, encoding }: Loaded,
  file: FileSet,
  inputs: string[],
  keep?: string[],
): Promise<{ values: Record<string, number[]>; kept: string[][] }> {
  const stored = encodingSchema.parse(JSON.parse(JSON.stringify(encoding)));
  const pieces = [];
  for await (const piece of readRows(spec, stored, file, { inputs, keep })) pieces.push(piece);
  const numbers = pieces.map(plain);
  return {
    values: Object.fromEntries(inputs.map((name) => [name, numbers.flatMap((piece) => piece[name])])),
    kept: pieces.flatMap(({ kept }) => kept),
  };
}

/** The message of the UsageError that `reading` must end in. */
export async function refusal(reading: Promise<unknown>): Promise<string> {
  const error: unknown = await reading.catch((thrown: unknown) => thrown);
  expect(error).toBeInstanceOf(UsageError);
  return (error as UsageError).message;
}

/** The path of a file or folder in test/fixtures/data. */
export function fixture(name: string): string {
  return fileURLToPath(new URL(`../fixtures/data/${name}`, import.meta.url));
}
