// Opens public tables for a test, and turns their arrays into the model's entries and back.
import { describe, onTestFinished, vi } from "vitest";
import { range } from "../../dist/compute/index.js";
import { WebGpuDevice } from "../../dist/compute/webgpu/device.js";
import { type Entries, HashTable, type HashTableOptions } from "../../dist/embedding/api/index.js";
import { describeWithWebGpu } from "../support/programs.js";
import { byKey, type Entry } from "./model.js";

export type Kind = HashTable["device"];

export function describeOnKinds(name: string, body: (device: Kind) => void): void {
  describe(`${name} on cpu`, () => body("cpu"));
  describeWithWebGpu(`${name} on webgpu`, () => body("webgpu"));
}

export async function untilTestEnds(opening: Promise<HashTable>): Promise<HashTable> {
  const table = await opening;
  onTestFinished(() => table.close());
  return table;
}

export const open = (options: HashTableOptions) => untilTestEnds(HashTable.create(options));

/** Makes the GPUs that this test opens claim lower limits than they have. */
export function limitGpu(limits: { maxBufferBytes: number; maxStorageBuffers?: number }): void {
  const openGpu = WebGpuDevice.open.bind(WebGpuDevice);
  const spy = vi.spyOn(WebGpuDevice, "open");
  spy.mockImplementation(async (found) => Object.assign(await openGpu(found), limits));
  onTestFinished(() => spy.mockRestore());
}

export const longs = (...numbers: (number | bigint)[]) => BigUint64Array.from(numbers, BigInt);
export const keysFrom = (first: number, count: number) => new BigUint64Array(count).map((_, i) => BigInt(first + i));

/** Rows that tell their keys. */
export const rowsOf = (keys: BigUint64Array, dim: number) =>
  new Float32Array(keys.length * dim).map((_, i) => Number(keys[Math.floor(i / dim)] % 1_000_003n) + (i % dim) / 16);

export const arraysOf = (entries: Entry[]): Entries => ({
  keys: BigUint64Array.from(entries, ({ key }) => key),
  scores: BigUint64Array.from(entries, ({ score }) => score),
  values: Float32Array.from(entries.flatMap(({ value }) => value)),
});

export function entriesOf({ keys, scores, values }: Entries): Entry[] {
  const dim = values.length / keys.length;
  return range(keys.length).map((i) => ({
    key: keys[i],
    score: scores[i],
    value: [...values.subarray(i * dim, (i + 1) * dim)],
  }));
}

export async function exported(table: HashTable, filter?: (key: bigint, score: bigint) => boolean): Promise<Entry[]> {
  const pages = [];
  for await (const page of table.export(filter)) pages.push(entriesOf(page));
  return byKey(pages.flat());
}
