// Rows in 8 and 16 bits: what is stored, and what is read back from the file and from memory.
import { expect, onTestFinished, test } from "vitest";
import { dequantized, quantizedMetadata, quantizedTensors, type RowBits } from "../../dist/checkpoint/index.js";
import { Random } from "../../dist/compute/index.js";
import { TensorFile, type TensorSource, writeTensors } from "../../dist/files/index.js";
import { QuantizedTable } from "../../dist/inference/quantized-tables.js";
import { scratchFolder } from "../support/scratch.js";

async function fileOf(tensors: TensorSource[], metadata = {}): Promise<TensorFile> {
  const path = `${scratchFolder()}/file`;
  await writeTensors(path, tensors, metadata);
  const file = await TensorFile.open(path);
  onTestFinished(() => file.close());
  return file;
}

async function quantize(values: ArrayLike<number>, size: number, bits: RowBits, more: TensorSource[] = []) {
  const shape = [values.length / size, size];
  const plain = await fileOf([{ name: "t", shape, chunks: () => [Float32Array.from(values)] }]);
  return fileOf([...quantizedTensors(plain, "t", bits), ...more], quantizedMetadata(bits));
}

const valuesOf = async (file: TensorFile, first?: number, count?: number) =>
  new Float32Array(await dequantized("file", file).slice("t", "F32", first, count));

test("8 bits hold the nearest of 256 steps from each row's minimum to its maximum", async () => {
  const file = await quantize([-1, 0.4, 0.6, 254, 7, 7, 7, 7, 0, 510, 3.1, 2.9], 4, 8);
  expect([...new Uint8Array(await file.slice("t", "U8"))]).toEqual([0, 1, 2, 255, 0, 0, 0, 0, 0, 255, 2, 1]);
  expect([...new Float32Array(await file.slice("t.scale", "F32"))]).toEqual([1, 0, 2]);
  expect([...new Float32Array(await file.slice("t.min", "F32"))]).toEqual([-1, 7, 0]);
  expect([...(await valuesOf(file))]).toEqual([-1, 0, 1, 254, 7, 7, 7, 7, 0, 510, 4, 2]);
  expect([...(await valuesOf(file, 3, 7))]).toEqual([254, 7, 7, 7, 7, 0, 510]);
  expect([...dequantized("file", file).tensors.keys()]).toEqual(["t"]);
});

test("16 bits hold the nearest f16, and refuse a value that has none", async () => {
  expect([...(await valuesOf(await quantize([1 + 2 ** -12, -65519, 2 ** -24, 2049.5], 2, 16)))]).toEqual([
    1,
    -65504,
    2 ** -24,
    2050,
  ]);
  await expect(quantize([0, -65520], 2, 16)).rejects.toThrow("t has the value -65520, but 16 bits hold at most");
});

test("rows that 8 bits would make larger stay as they are", async () => {
  expect([...new Float32Array(await (await quantize([0.1, 3], 2, 8)).slice("t", "F32"))]).toEqual([
    Math.fround(0.1),
    3,
  ]);
});

test("a table that lacks its scales is refused", async () => {
  const codes: TensorSource = { name: "t", dtype: "U8", shape: [1, 4], chunks: () => [new Uint8Array(4)] };
  const file = await fileOf([codes], quantizedMetadata(8));
  expect(() => dequantized("file", file)).toThrow("t.scale: expected 1 values, found none");
});

test.each([
  [8, 70_001, 1 / 255],
  [16, 70_001, 2 ** -11],
  [8, 1, 1 / 255],
  [8, 0, 0],
] as const)(
  "in memory, %i bits and %i rows give each key its row, and no other key any",
  async (bits, count, error) => {
    const size = 5;
    const random = new Random(0, "rows");
    const values = new Float32Array(count * size).map(() => random.below(20_001) / 10_000 - 1);
    const keys = new BigUint64Array(count).map((_, i) => BigInt(i) * 0x9e3779b97f4a7c15n);
    const file = await quantize(values, size, bits, [
      { name: "t.keys", dtype: "U64", shape: [count], chunks: () => [keys] },
    ]);
    const restored = await valuesOf(file);
    expect(restored.every((value, i) => Math.abs(value - values[i]) <= 1.001 * error)).toBe(true);

    const hashed = await QuantizedTable.load(file, { name: "t", size, capacity: 2 ** 20 });
    const array = await QuantizedTable.load(file, { name: "t", size, rows: count });
    const numbers = keys.map((_, i) => BigInt(i));
    for (const read of [hashed.read(new Uint32Array(keys.buffer)), array.read(new Uint32Array(numbers.buffer))]) {
      expect(Buffer.from(read.values.buffer).equals(Buffer.from(restored.buffer))).toBe(true);
      expect(read.found.includes(0)).toBe(false);
    }
    expect(hashed.read(Uint32Array.of(1, 0, 0, 1))).toEqual({ values: new Float32Array(10), found: new Uint8Array(2) });
  },
);
