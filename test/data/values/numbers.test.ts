// A column's decimal mark follows from all its training cells, and is then saved.
import { expect, test } from "vitest";
import { load, plain, refusal, reread, write } from "../support.js";

const x = { x: { type: "dense" } };
const column = (cells: string[], delimiter = ";") =>
  write(
    ["x", ...cells]
      .map((cell) => `"${cell}"${delimiter}0\n`)
      .join("")
      .replace("0", "y"),
    ".csv",
  );
const loadColumn = (cells: string[], delimiter = ";", data = {}) =>
  load({ format: "csv", train: column(cells, delimiter), ...data }, x);

test.for([
  [["1.250,5", "1.250", "587"], ";", [1250.5, 1250, 587]],
  [["1.250", "2.5", "587"], ";", [1.25, 2.5, 587]],
  [["1,250", "1,250,000"], ",", [1250, 1_250_000]],
  [["1 250,5", "1,250"], ",", [1250.5, 1.25]],
  [["1'250.5", "1'250"], ";", [1250.5, 1250]],
  [["1.250", "2.500"], ",", [1.25, 2.5]],
] as [string[], string, number[]][])("%j, between %j, are %j", async ([cells, delimiter, values]) => {
  expect(plain((await loadColumn(cells, delimiter)).train).x).toEqual(values);
});

test("a numeral far down the file settles those above it", async () => {
  const { train } = await loadColumn([...Array(30_000).fill("1.250"), "587", "0,5"]);
  expect(new Set(plain(train).x)).toEqual(new Set([1250, 587, 0.5]));
});

test("each column has its own mark, and one with no proof takes that of the others", async () => {
  const read = async (text: string) =>
    plain((await load({ format: "csv", train: write(text) }, { x: { type: "dense", columns: ["0..1"] } })).train).x;
  expect(await read("a;b\n0.5;0,5\n1.250;1.250\n")).toEqual([0.5, 0.5, 1.25, 1250]);
  expect(await read("a;b\n0,5;1.250\n2,5;587\n")).toEqual([0.5, 1250, 2.5, 587]);
});

test.for([
  ["1.313", "587"],
  ["1,313", "2,587"],
])("%s beside %s is refused until the job gives the mark", async (cells) => {
  expect(await refusal(loadColumn(cells, ","))).toMatch(/line 2, column "x": .* set data\.decimal/);
  const first = async (decimal: string) => plain((await loadColumn(cells, ",", { decimal })).train).x[0];
  expect([await first("."), await first(",")].sort((a, b) => a - b)).toEqual([Math.fround(1.313), 1313]);
});

test("later files of any format are read with the saved mark", async () => {
  const loaded = await loadColumn(["1.250,5", "2,5"]);
  for (const file of [column(["4.500"], ","), write('{"x": "4.500"}\n', ".jsonl"), write('[{"x": 4500}]', ".json")])
    expect((await reread(loaded, file, ["x"])).values.x).toEqual([4500]);
  expect((await reread(loaded, write('{"x": 4.5}\n', ".jsonl"), ["x"])).values.x).toEqual([4.5]);
  expect(await refusal(reread(loaded, column(["4.5"]), ["x"]))).toContain('column "x"');
});

test("a column that is constant but for rounding is not magnified", async () => {
  const inputs = { x: { type: "dense", standardize: true } };
  const loaded = await load({ format: "csv", train: column(["0.3", String(0.1 + 0.2), "0.3"]) }, inputs);
  expect((await reread(loaded, column(["0.3001"]), ["x"])).values.x[0]).toBeCloseTo(0.0001, 7);
  const small = await load({ format: "csv", train: column(["1e-12", "3e-12"]) }, inputs);
  expect(plain(small.train).x).toEqual([-1, 1]);
});

test("where training showed no mark, any column of a later file may show it", async () => {
  const loaded = await loadColumn(["1", "2"]);
  expect((await reread(loaded, write("x;price\n1,250;0,50\n"), ["x"])).values.x).toEqual([1.25]);
  expect(await refusal(reread(loaded, write("x;price\n1,250;5\n"), ["x"]))).toContain("--set data.decimal");
});

test("a number that stands for a missing one does so with any marks", async () => {
  const inputs = { x: { type: "dense", fill: 0, missing: [9999, -99.5] } };
  const { train } = await load({ format: "csv", train: column(["1,5", "-99,5", "9.999,0", "9999"]) }, inputs);
  expect(plain(train).x).toEqual([1.5, 0, 0, 0]);
});
