import sharp from "sharp";
import { expect, test } from "vitest";
import { inputSchema } from "../../dist/data/index.js";
import { fixture, load, plain, refusal, write } from "./support.js";

const greys = async (width: number, ...pixels: number[]): Promise<string> => {
  const image = sharp(Uint8Array.from(pixels), { raw: { width, height: pixels.length / width, channels: 1 } });
  return write(await image.toColourspace("b-w").png().toBuffer(), ".png");
};

async function codes(train: string, options: object): Promise<number[]> {
  const image = { type: "mask", size: 2, classes: 3, ...options };
  return plain((await load({ format: "images", train }, { image })).train).image;
}

test("a pixel is 1 more than its class, or 0 if it is ignored", async () => {
  expect(await codes(await greys(2, 0, 255, 2, 1), { ignore: 255 })).toEqual([1, 0, 3, 2]);
  expect(await codes(await greys(2, 0, 255, 2, 1), { ignore: [0, 255] })).toEqual([0, 0, 3, 2]);
  expect(await codes(await greys(2, 0, 255, 9, 0), { classes: 2, values: [255, 0], ignore: 9 })).toEqual([2, 1, 0, 2]);
});

test("16 bits are not scaled", async () => {
  const image = sharp(Uint16Array.of(1000, 0, 65_535, 1), { raw: { width: 2, height: 2, channels: 1 } });
  const path = write(await image.toColourspace("grey16").png().toBuffer(), ".png");
  expect(await codes(path, { values: [0, 1, 1000], ignore: 65_535 })).toEqual([3, 1, 0, 2]);
});

test("resizing makes no class that was not there, and bars are ignored", async () => {
  const path = await greys(2, 0, 2);
  expect(await codes(path, { size: [1, 6], fit: "stretch" })).toEqual([1, 1, 1, 3, 3, 3]);
  expect(await codes(path, { size: [3, 2], fit: "pad" })).toEqual([0, 0, 1, 3, 0, 0]);
});

test("a value that is no class is refused, even where resizing would drop it", async () => {
  expect(await refusal(codes(await greys(2, 255, 0, 0, 0), { size: 1 }))).toMatch(/`values` or `ignore`, found 255 in/);
});

test.each([
  ["flag.png", "a mask of greys, or with a palette, found colours"],
  ["grey.jpg", "a mask in a PNG file, found another format"],
])("%s is no mask", async (name, message) => {
  expect(await refusal(codes(fixture(`written/photos/${name}`), {}))).toContain(message);
});

test("a mask that is cut short is a bad row", async () => {
  const whole = await sharp(fixture("written/photos/palette.png")).png({ palette: true }).toBuffer();
  for (const length of [8, 30, 60, whole.length - 30])
    expect(await refusal(codes(write(whole.subarray(0, length), ".png"), {}))).toContain("cannot be read");
});

test.each([
  [{ classes: ["a", "a"] }, "classes"],
  [{ classes: 256 }, "classes"],
  [{ values: [0, 1, 2] }, "values"],
  [{ values: [7, 7] }, "values"],
  [{ size: 5000 }, "size"],
])("%j is refused", (options, key) => {
  const { error } = inputSchema.safeParse({ type: "mask", size: 2, classes: 2, ...options });
  expect(error?.issues.map(({ path }) => path)).toEqual([[key]]);
});
