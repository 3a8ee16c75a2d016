import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { load, plain, refusal, reread, write, type Loaded } from "./support.js";

function array(shape: number[], data: ArrayLike<number>, type = 0x08): Buffer {
  const header = Buffer.from([0, 0, type, shape.length, ...shape.flatMap(() => [0, 0, 0, 0])]);
  shape.forEach((length, axis) => header.writeUInt32BE(length, 4 + 4 * axis));
  return Buffer.concat([header, Uint8Array.from(data)]);
}

const pixels = [0, 1, 2, 3, 4, 5, 250, 251, 252, 253, 254, 255];
const images = array([2, 2, 3], pixels);

function idx(image: string, options: object = {}, labels = array([2], [1, 0])): Promise<Loaded> {
  return load(
    { format: "idx", train: { image, label: write(labels) } },
    { image: { type: "dense", ...options }, label: { type: "class", classes: 2 } },
  );
}

test("bytes stay bytes, and are not divided", async () => {
  const { encoding, train } = await idx(write(images), { shape: [1, 2, 3], divideBy: 255 });
  expect(encoding.image).toMatchObject({ shape: [1, 2, 3], dtype: "uint8" });
  expect(train.values).toEqual({ image: Uint8Array.from(pixels), label: Uint32Array.of(1, 0) });
});

test("standardized bytes become floats", async () => {
  const { train } = await idx(write(array([2], [10, 20])), { standardize: true });
  expect(train.values.image).toEqual(Float32Array.of(-1, 1));
});

test.each([
  [0x09, "ff02", [-1, 2]],
  [0x0b, "fffe0100", [-2, 256]],
  [0x0c, "fffffffd00010000", [-3, 65536]],
  [0x0d, "3fc00000c0000000", [1.5, -2]],
  [0x0e, "3ff8000000000000c000000000000000", [1.5, -2]],
])("element type %i is big-endian", async (type, hex, numbers) => {
  expect(plain((await idx(write(array([2], Buffer.from(hex, "hex"), type)))).train).image).toEqual(numbers);
});

test("rows stay whole and paired across the blocks of a gzipped file", async () => {
  const [count, size] = [5003, 499];
  const data = new Uint8Array(count * size).map((_, index) => index % 251);
  const labels = new Uint8Array(count).map((_, row) => Number(row % 3 === 0));
  const { train } = await idx(write(gzipSync(array([count, size], data)), ".gz"), {}, array([count], labels));
  expect(Buffer.compare(train.values.image as Uint8Array, data)).toBe(0);
  expect(train.values.label).toEqual(Uint32Array.from(labels));
});

test("prediction takes one path for one input", async () => {
  const loaded = await idx(write(images));
  expect((await reread(loaded, write(images), ["image"])).values.image).toEqual(pixels);
  expect(await refusal(reread(loaded, write(images), ["image", "label"]))).toContain("holds one input");
  expect(await refusal(reread(loaded, { image: write(images) }, ["image", "label"]))).toContain('file for "label"');
});

test.each([
  ["is empty", Buffer.alloc(0), "the file is empty"],
  ["is text", Buffer.from("1,2,3\n"), "expected an IDX header"],
  ["ends in its header", images.subarray(0, 9), "header is cut short"],
  ["ends early", images.subarray(0, -1), "cut short of the 2 rows"],
  ["goes on", Buffer.concat([images, Buffer.of(0)]), "data follows the 2 rows"],
  ["has more rows than its labels", array([3, 4], pixels), "expected 3 rows"],
  ["claims vast rows", array([2, 2 ** 31, 2 ** 31], []), "expected rows of 1 to 16777216 numbers"],
  ["holds NaN", array([2], Buffer.from("000000007fc00000", "hex"), 0x0d), 'row 2, column "image": expected a number'],
])("a file that %s is refused", async (_, content, message) => {
  expect(await refusal(idx(write(content)))).toContain(message);
});

test("a shape that would scramble the rows is refused", async () => {
  expect(await refusal(idx(write(images), { shape: [3, 2] }))).toContain("found an array of shape [2, 3]");
});
