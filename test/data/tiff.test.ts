import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { fixture, load, plain, refusal, write } from "./support.js";

const tiff = (name: string): string => fixture(`saved/tiffs/${name}.tif`);

async function pixels(path: string, channels = 3): Promise<number[]> {
  const { train } = await load({ format: "images", train: path }, { image: { type: "image", size: [1, 4], channels } });
  return plain(train).image;
}

const ramp = [0, 85, 170, 255];

test.each(["grey-8", "grey-16", "rgb-16", "grey-12", "grey-12-big", "rgb-12", "alpha"])(
  "%s runs from black to white",
  async (name) => {
    expect(await pixels(tiff(name))).toEqual([...ramp, ...ramp, ...ramp]);
    expect(await pixels(tiff(name), 1)).toEqual(ramp);
  },
);

test("a largest value that is only the picture's brightest does not scale it", async () => {
  expect(await pixels(tiff("dim-16"), 1)).toEqual([0, 17, 34, 51]);
});

test.each([
  ["f2", "16-bit floating-point numbers"],
  ["f4", "32-bit floating-point numbers"],
  ["i2", "16-bit signed numbers"],
  ["u4", "32-bit unsigned numbers"],
  ["infrared", "4 bands, not all of them colour or alpha"],
  ["bands", "3 bands, not all of them colour or alpha"],
  ["alpha-12", "uses 12 of its 16 bits"],
])("%s is refused", async (name, cause) => {
  const message = await refusal(pixels(tiff(name)));
  expect(message).toContain(`${name}.tif`);
  expect(message).toContain(cause);
});

test("a file that ends within its directory is refused", async () => {
  const path = write(readFileSync(tiff("grey-12")).subarray(0, 40), ".tif");
  expect(await refusal(pixels(path))).toContain("cannot be read");
});
