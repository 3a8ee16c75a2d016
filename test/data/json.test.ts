import fc from "fast-check";
import { expect, test } from "vitest";
import { detectFormat, readColumns } from "../../dist/tools/init/detect-format.js";
import { cellsOf } from "./cells-of.js";
import { load, refusal, write } from "./support.js";

const json = (text: string, wanted?: string[]) => cellsOf(write(text), { format: "json" }, wanted);
const forms = (...objects: string[]): string[] => [objects.join("\n"), `[${objects.join(",")}]`];

test.each(["json", "jsonl"])("%s reads lines and arrays, however they are spaced", async (format) => {
  const objects = [
    { a: 1, b: ['é"],\\', {}] },
    { b: null, a: "}😀" },
  ];
  const indented = `\ufeff\r\n ${JSON.stringify(objects, null, 2).replaceAll("\n", "\r\n")}\r\n`;
  for (const text of [...forms(...objects.map((object) => JSON.stringify(object))), indented]) {
    const { names, rows } = await cellsOf(write(text), { format });
    expect([names, ...rows]).toEqual([["a", "b"], ...objects.map(({ a, b }) => [a, b])]);
  }
});

test("any value is read as JSON.parse reads it, wherever a block ends", async () => {
  const values = fc.array(fc.jsonValue({ stringUnit: "binary" }), { minLength: 1 });
  const property = fc.asyncProperty(values, fc.nat(200), async (items, overhang) => {
    const text = JSON.stringify(items.map((item) => ({ a: [item, '\\",NaN]'] })));
    const { rows } = await json(`[${" ".repeat(2 ** 16 - overhang)}${text.slice(1)}`);
    expect(rows).toEqual((JSON.parse(text) as { a: unknown }[]).map(({ a }) => [a]));
  });
  await fc.assert(property, { seed: 1 });
});

test("an array may be one line of any length, and a row may not", async () => {
  const row = (length: number): string => `{"a": "${"x".repeat(length)}"}`;
  const path = write(
    `[${Array<string>(17)
      .fill(row(2 ** 20))
      .join()}]`,
  );
  expect((await cellsOf(path, await detectFormat(path))).places.at(-1)).toBe("row 17");
  expect(await refusal(json(`[${row(1)}, ${row(2 ** 24)}]`))).toContain("row 2: the row is longer than the limit");
});

test("an object of columns that is too long for a line is told how to be saved", async () => {
  expect(await refusal(json(`{"a": [${"1,".repeat(2 ** 23)}1]}`))).toMatch(/longer than the limit.*orient="records"/);
});

test.each(forms('{"a": 9007199254740993, "b": NaN}', '{"a": "NaN \\" Infinity", "b": [-Infinity, NaN, Infinity]}'))(
  "long integers and Python's constants are read in %s",
  async (text) => {
    expect((await json(text)).rows).toEqual([
      ["9007199254740993", null],
      ['NaN " Infinity', [-Infinity, null, Infinity]],
    ]);
  },
);

test.each(forms('{"x": 1}', '{"x": -Infinity}'))("an input refuses infinity in %s", async (text) => {
  const message = await refusal(load({ format: "json", train: write(text) }, { x: { type: "dense", fill: 0 } }));
  expect(message).toMatch(/(row|line) 2, column "x": .*Infinity/);
});

test("an item that is not a whole object is a bad row", async () => {
  const { rows, errors } = await json('[{"a": 1}, 7, {"a" 3}, {"a": 4} {"a": 5}, {"a": 1NaN}, {"a": None}, {"a": 6}]');
  expect(rows).toEqual([[1], [6]]);
  expect(errors.map((fault) => /row \d: expected \w+/.exec(fault)?.[0])).toEqual([
    "row 2: expected an",
    "row 3: expected one",
    "row 4: expected one",
    "row 5: expected one",
    "row 6: expected one",
  ]);
});

test.each([
  ['[{"a": 1}, {"a": 2}', "row 2: the file ends before its array is closed"],
  ['[{"a": 1}, {"a": "2]', "row 2: the file ends before its array is closed"],
  ['[{"a": 1}}, {"a": 2}]', "row 1: expected one whole JSON object"],
  ['[{"a": 1}]\n[{"a": 2}]', "expected nothing after the array"],
  ['[{"a": 1}] x', "expected nothing after the array"],
])("%s is refused", async (text, message) => {
  expect(await refusal(json(text))).toContain(message);
});

test.each([
  '{"a":{"0":1,"1":2},"b":{"0":3,"1":4}}',
  '{"0":{"a":1,"b":3},"1":{"a":2,"b":4}}',
  '{"columns":["a","b"],"index":[0,1],"data":[[1,3],[2,4]]}',
  '{"rows": [{"a": 1}]}\n',
  '{\n  "rows": [{"a": 1}]\n}',
  "[[1,3],[2,4]]",
])("the refusal of %s says how to save it", async (text) => {
  expect(await refusal(json(text, ["a"]))).toContain('orient="records"');
  const path = write(text, ".json");
  expect(await refusal(readColumns(path, await detectFormat(path)))).toContain('orient="records"');
});

test("rows of sparse vectors are not taken for an object of columns", async () => {
  const row = '{"a": {"0": 1}, "b": {"0": 2}}\n';
  expect((await json(row + " ".repeat(2 ** 17) + row, ["a"])).rows).toHaveLength(2);
  expect((await cellsOf(write(row), { format: "jsonl", isForPrediction: true }, ["a"])).rows).toHaveLength(1);
});

test("an empty array has no rows", async () => {
  expect(await json(" [ ]\n")).toEqual({ rows: [], places: [], errors: [] });
});
