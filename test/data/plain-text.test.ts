import { basename } from "node:path";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { expect, test } from "vitest";
import { dataSchema } from "../../dist/data/index.js";
import { load, refusal, reread, sequences, write } from "./support.js";

async function rows(options: object, train: string, column = "text"): Promise<string[]> {
  const loaded = await load({ format: "text", train, ...options }, { text: { type: "text", tokens: "characters" } });
  return (await reread(loaded, train, ["text"], [column])).kept.flat();
}

const poem = "One, two;\r\nthree\r\n\r\n \r\nfour five\r\n";

test.each([
  [{}, ["One, two;", "three", "four five"]],
  [{ row: "paragraph" }, ["One, two;\nthree", "four five"]],
  [{ window: 2, tokens: "words" }, ["One, two", "three\n\n \nfour", "five"]],
  [{ window: 4, stride: 1, tokens: "spaces" }, ["One, two;\nthree\n\n \nfour", "two;\nthree\n\n \nfour five"]],
  [{ window: 9, tokens: "characters" }, ["One, two;", "\nthree\n\n ", "\nfour fiv", "e"]],
  [{ window: 1, stride: 3, tokens: "words" }, ["One", "four"]],
])("with %j, the rows are %j", async (options, expected) => {
  expect(await rows(options, write(poem))).toEqual(expected);
});

test("a window keeps the white space at its ends as tokens", async () => {
  const data = { format: "text", train: write("a b\nc"), window: 2, tokens: "characters" };
  const { train } = await load(data, { text: { type: "text", tokens: "characters" } });
  expect(sequences(train, "text")).toEqual([[3, 2], [4, 1], [5]]);
});

test("`file` is the file's name, gzipped or not", async () => {
  const path = write(gzipSync("a\nb"), ".pos.gz");
  expect(await rows({}, path, "file")).toEqual(Array(2).fill(basename(path, ".gz")));
});

test("windows do not depend on the blocks in which a file is read", async () => {
  const characters = Array.from(
    { length: 70_001 },
    (_, at) => ["a", "😀", "\n", "\n", "é", " ", "b"][(at + (at >> 5)) % 7],
  );
  characters.push("z");
  const path = write(characters.join(""));
  const sizes = fc.integer({ min: 500, max: 9000 });
  const property = fc.asyncProperty(sizes, sizes, async (window, stride) => {
    const expected = [];
    for (let at = 0; at < characters.length && (at === 0 || at - stride + window < characters.length); at += stride) {
      expected.push(characters.slice(at, at + window).join(""));
    }
    expect(await rows({ window, stride, tokens: "characters" }, path)).toEqual(expected);
  });
  await fc.assert(property, { seed: 1, numRuns: 4 });
});

test("a fault names the line on which its window starts", async () => {
  const data = { format: "text", train: write(`${"1 2\n".repeat(20_000)}3\nx`), window: 2, tokens: "spaces" };
  expect(await refusal(load(data, { text: { type: "ids", sequence: true } }))).toMatch(/line 20001, .*found "x"/);
});

test("a paragraph has a limit", async () => {
  const path = write(`a\n\n${`${"b".repeat(2 ** 15)}\n`.repeat(2 ** 9 + 1)}`);
  expect(await refusal(rows({ row: "paragraph" }, path))).toMatch(/line 3: the paragraph is longer than the limit/);
});

test.each([{ window: 3 }, { stride: 3 }, { window: 3, tokens: "words", row: "line" }])("%j is refused", (options) => {
  expect(dataSchema.safeParse({ format: "text", train: "a", ...options }).success).toBe(false);
});
