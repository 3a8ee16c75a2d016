import { devNull } from "node:os";
import { basename, join } from "node:path";
import { gzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { folder, load, plain, refusal, write } from "./support.js";

const inputs = { x: { type: "dense" }, label: { type: "class" } };
const clean = "x,label\n1,a\n2,b\n";

test("files are relative to data.dir", async () => {
  const loaded = await load({ format: "csv", dir: folder, train: basename(write(clean)) }, inputs);
  expect(plain(loaded.train)).toEqual({ x: [1, 2], label: [0, 1] });
});

test("a long file is held whole, in arrays of its exact size", async () => {
  const numbers = Array.from({ length: 50_001 }, (_, row) => row);
  const { train } = await load({ format: "csv", train: write(`x\n${numbers.join("\n")}`) }, { x: inputs.x });
  expect(plain(train).x).toEqual(numbers);
  expect((train.values.x as Float32Array).buffer.byteLength).toBe(4 * numbers.length);
});

test("a given encoding is used, not learned again", async () => {
  const { encoding } = await load({ format: "csv", train: write(`${clean}3,c\n`) }, inputs);
  const data = { format: "csv", train: write("label,x\nc,4\nb,5\n") };
  expect(plain((await load(data, inputs, { encoding })).train)).toEqual({ x: [4, 5], label: [2, 1] });
  expect(await refusal(load(data, { y: inputs.x }, { encoding }))).toContain("inputs.y: the model was not trained");
});

test("the digest follows the rows, not how they were saved", async () => {
  const digest = async (text: string): Promise<string> =>
    (await load({ format: "csv", train: write(text) }, inputs)).digest;
  expect(await digest("label;x\r\na;1.0\r\nb;2\r\n")).toBe(await digest(clean));
  expect(await digest("x,label\n2,b\n1,a\n")).not.toBe(await digest(clean));
});

describe.each(["csv", "jsonl", "libsvm"])("%s refuses", (format) => {
  test.each<[string, () => string, string]>([
    ["a missing file", () => join(folder, "absent.gz"), "no such file"],
    ["a missing folder", () => join(folder, "absent", "train"), "there is no folder"],
    ["a folder", () => folder, "found a folder"],
    ["an empty file", () => write(""), "has no rows"],
    ["blank lines", () => write("\n \n"), "has no rows"],
    ["truncated gzip", () => write(gzipSync("\n".repeat(999)).subarray(0, -6), ".gz"), "cut short"],
    ["text named as gzip", () => write(clean, ".gz"), "is not gzip data"],
    ["gzip named as text", () => write(gzipSync(clean)), "end its name in .gz"],
    ["UTF-16", () => write(Buffer.from(`\ufeff${clean}`, "utf16le")), "set data.encoding"],
    ["an endless line", () => write(gzipSync("1".repeat(2 ** 24 + 1)), ".gz"), "line 1: the line is longer"],
  ])("%s", async (_, make, cause) => {
    const train = make();
    const message = await refusal(load({ format, train }, inputs));
    expect(message).toContain(train);
    expect(message).toContain(cause);
  });
});

test.skipIf(process.platform === "win32")("what cannot be read twice is refused", async () => {
  expect(await refusal(load({ format: "csv", train: devNull }, inputs))).toContain("found a pipe or device");
});

describe("random data", () => {
  const data = { format: "random", rows: 999 };
  const shapes = {
    x: { type: "dense", shape: [5] },
    image: { type: "dense", shape: [1, 3, 3], dtype: "uint8" },
    label: { type: "class", classes: 3 },
  };

  test("fits the inputs", async () => {
    const { x, image, label } = plain((await load(data, shapes)).train);
    expect([x.length, image.length, label.length]).toEqual([4995, 8991, 999]);
    expect(x.reduce((sum, value) => sum + value ** 2, 0) / x.length).toBeCloseTo(1, 1);
    expect(new Set(image).size).toBe(256);
    expect(new Set(label)).toEqual(new Set([0, 1, 2]));
  });

  test("depends only on the seed", async () => {
    const [a, b, c] = await Promise.all([1, 1, 2].map((seed) => load(data, shapes, { seed })));
    expect(a.digest).toBe(b.digest);
    expect(a.digest).not.toBe(c.digest);
  });

  test("needs sizes, within the memory limit", async () => {
    expect(await refusal(load(data, { x: inputs.x }))).toContain("needs a `shape`");
    expect(await refusal(load(data, { label: inputs.label }))).toContain("`classes`");
    expect(await refusal(load({ ...data, rows: 1e9 }, shapes))).toContain("limit of 2 GiB");
  });
});
