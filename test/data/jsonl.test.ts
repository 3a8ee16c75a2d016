import { expect, test } from "vitest";
import { load, plain, refusal, reread, write, type Loaded } from "./support.js";

const clean = '{"x": [[1, 2, 3], [4, 5, 6]], "label": 1}\n{"label": "0", "x": [7, 8, 9, 10, 11, "12"]}\n';

function jsonl(text: string, shape?: number[]): Promise<Loaded> {
  return load({ format: "jsonl", train: write(text) }, { x: { type: "dense", shape }, label: { type: "class" } });
}

test("lists may be nested or flat, and the first gives the shape", async () => {
  const { encoding, train } = await jsonl(`\ufeff${clean.replaceAll("\n", "\r\n\r\n")}`);
  expect(encoding.x).toMatchObject({ shape: [2, 3] });
  expect(plain(train)).toEqual({ x: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12], label: [1, 0] });
});

test.each([
  ['{"x": [1, 2], "label": 0}', 'line 3, column "x": expected numbers of shape [2, 3], found a list of 2'],
  ['{"x": [[1, 2], [3, 4], [5, 6]], "label": 0}', "found lists of shape [3, 2]"],
  ['{"x": [[1, 2, 3], [4, 5]], "label": 0}', "expected a list of 3 like the first, found a list of 2"],
  ['{"x": [1, 2, 3, 4, 5, null], "label": 0}', "expected a number, found null"],
  ['{"x": [1, 2, 3, 4, 5, 1e999], "label": 0}', "float32's range"],
  ['{"x": [1, 2, 3, 4, 5, 6]}', 'line 3, column "label": expected a label, found nothing'],
  ['{"x": [1, 2', "line 3: expected one whole JSON object"],
  ["[1, 2]", "line 3: expected one JSON object on each line, found a list of 2"],
])("the line %s is refused", async (line, message) => {
  expect(await refusal(jsonl(clean + line))).toContain(message);
});

test("deep nesting is refused", async () => {
  const line = `{"x": ${"[".repeat(100_000)}1${"]".repeat(100_000)}, "label": 0}`;
  expect(await refusal(jsonl(line))).toContain("nested at most 8 deep");
});

test("kept columns have their original text", async () => {
  const ids = ["16777217", "9007199254740993", "18446744073709551615", "1.50", '{"id": [1, "}"]}'];
  const file = write(ids.map((id) => `{"note": "\\"id\\": 0,", "id": ${id}, "x": [1, 2, 3, 4, 5, 6]}\n`).join(""));
  const { kept } = await reread(await jsonl(clean), file, ["x"], ["id", "note"]);
  expect(kept).toEqual(ids.map((id) => [id, '"id": 0,']));
});

test("labels past 2^53 stay apart", async () => {
  const { encoding } = await jsonl('{"x": 1, "label": 9007199254740993}\n{"x": 2, "label": 9007199254740992}');
  expect(encoding.label).toMatchObject({ classes: ["9007199254740992", "9007199254740993"] });
});
