import { readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { fixture, load, plain, refusal, write, type Loaded } from "./support.js";

const written = (name: string): string => fixture(`written/arrays/${name}`);
const npy = (x: string, options: object = {}): Promise<Loaded> =>
  load({ format: "npy", train: { x } }, { x: { type: "dense", ...options } });

const wide = ["u2", "u4", "u8", "i2", "i4", "i8", "f2", "f4", "f8"];

test.each(["u1-little", "i1-little", ...wide.flatMap((type) => [`${type}-little`, `${type}-big`])])(
  "%s",
  async (name) => {
    const { encoding, train } = await npy(written(`${name}.npy`));
    expect(encoding.x).toMatchObject({ shape: [2, 3], dtype: name === "u1-little" ? "uint8" : "float32" });
    expect(plain(train).x).toEqual(Array.from({ length: 12 }, (_, at) => at * 11 - (name[0] === "u" ? 0 : 20)));
  },
);

test.each([
  ["npy/10-float16.npy", [181, 89, 22, 19, 217, 22, 85, 97, 81, 156]],
  ["npy/10-float32.npy", [86, 46, 10, 148, 133, 86, 103, 118, 62, 49]],
  ["npy/10-int64.npy", [178, 229, 62, 38, 126, 231, 43, 30, 103, 112]],
  ["written/arrays/fortran.npy", Array.from({ length: 24 }, (_, at) => at)],
  ["written/arrays/bool.npy", [1, 0]],
  ["written/arrays/version-2.npy", [1.5, 2.5]],
  ["written/arrays/half.npy", [2 ** -24, -0.5, 65504, 9]],
])("%s holds %j, gzipped or not", async (name, numbers) => {
  for (const path of [fixture(name), write(gzipSync(readFileSync(fixture(name))), ".npy.gz")]) {
    expect(plain((await npy(path, { fill: 9 })).train).x).toEqual(numbers);
  }
});

test("a row's first axis is time in a sequence, and labels come from a second file", async () => {
  const { train } = await load(
    { format: "npy", train: { x: written("f4-big.npy"), y: written("bool.npy") } },
    { x: { type: "dense", sequence: true }, y: { type: "class" } },
  );
  expect(train.values).toMatchObject({ x: { starts: Uint32Array.of(0, 2, 4), width: 3 }, y: Uint32Array.of(1, 0) });
});

test.each([
  ["objects.npy", "found Python objects"],
  ["strings.npy", "found the type U1"],
  ["records.npy", "found records"],
  ["scalar.npy", "found a single number"],
  ["vast.npy", "found 9007199254740993"],
  ["archive.npz", "unzip it"],
  ["half.npy", 'row 4, column "x": expected a number, found NaN'],
])("%s is refused", async (name, message) => {
  const found = await refusal(npy(written(name)));
  expect(found).toContain(written(name));
  expect(found).toContain(message);
});

test("an array in Fortran order may span chunks, up to a limit", async () => {
  const fortran = (rows: number, values: number[]): string => {
    const header = `{'descr': '<f4', 'fortran_order': True, 'shape': (${rows}, 2), }\n`;
    const start = Buffer.from(`\x93NUMPY\x01\0${String.fromCharCode(header.length)}\0${header}`, "latin1");
    return write(Buffer.concat([start, new Uint8Array(Float32Array.from(values).buffer)]));
  };
  const rows = Array.from({ length: 5000 }, (_, row) => row);
  const { train } = await npy(fortran(5000, [...rows, ...rows.map((row) => row + 0.5)]));
  expect(plain(train).x.join()).toBe(rows.map((row) => [row, row + 0.5]).join());
  expect(await refusal(npy(fortran(2 ** 27 + 1, [])))).toContain("ascontiguousarray");
});

test("a file that is cut short anywhere is refused", async () => {
  const bytes = readFileSync(written("i2-big.npy"));
  for (const length of [0, 7, 9, 60, 128, bytes.length - 1]) {
    expect(await refusal(npy(write(bytes.subarray(0, length))))).toMatch(/header|cut short/);
  }
});
