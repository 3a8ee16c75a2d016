import { expect, test } from "vitest";
import { load, refusal, reread, sequences, write, type Loaded } from "./support.js";

function file(texts: unknown[]): string {
  return write(texts.map((x) => JSON.stringify({ x })).join("\n"));
}

function texts(options: object, train: unknown[], later?: unknown[]): Promise<Loaded> {
  return load({ format: "jsonl", train: file(train), test: later && file(later) }, { x: { type: "text", ...options } });
}

test("words are numbered by count, then by text, and the rest are 0", async () => {
  const loaded = await texts({}, ["The constructor, the cat.", ""], ["the toString", "?!", "Cat"]);
  expect(loaded.encoding.x).toMatchObject({ vocabulary: ["<unknown>", "the", "cat", "constructor"] });
  expect(sequences(loaded.train, "x")).toEqual([[1, 3, 1, 2], [0]]);
  expect(sequences(loaded.test!, "x")).toEqual([[1, 0], [0], [2]]);
  expect(loaded.notes).toContain("x: a vocabulary of 3 words, and one id for all others");
  expect(loaded.notes).toContain("x in the test data: 2 of 4 words (50.0%) are unknown");
  expect((await reread(loaded, file(["constructor dog"]), ["x"])).values.x).toEqual([3, 0]);
});

test.each([
  [{}, "Cafe\u0301 caf\u00e9 हिन्दी can't a_1", ["caf\u00e9", "1", "a", "can", "t", "हिन्दी"]],
  [{}, 42, ["42"]],
  [{ lowercase: false }, "a A", ["A", "a"]],
  [{ tokens: "characters" }, " q\u0301 😀! ", [" ", "!", "q\u0301", "😀"]],
  [{ minCount: 2 }, "a b b", ["b"]],
  [{ maxWords: 2 }, "c c b a", ["c", "a"]],
  [{ maxLength: 2 }, "c b a a", ["b", "c"]],
])("with %j, the vocabulary of %j is %j", async (options, text, tokens) => {
  expect((await texts(options, [text])).encoding.x).toMatchObject({ vocabulary: ["<unknown>", ...tokens] });
});

test("a very long run of letters is several words", async () => {
  expect(sequences((await texts({}, ["я".repeat(2001)])).train, "x")).toEqual([[1, 1, 2]]);
});

test("a CSV file of texts alone is not cut at their semicolons", async () => {
  const { train } = await load({ format: "csv", train: write('x\na; b\n"b, a"\n') }, { x: { type: "text" } });
  expect(sequences(train, "x")).toEqual([
    [1, 2],
    [2, 1],
  ]);
});

test.each([
  [{}, ["a", {}], 'line 2, column "x": expected text, found an object'],
  [{}, [[["a"]]], "expected text, found a list of 1"],
  [{}, ["a ".repeat(10_001)], "expected at most 10000 tokens"],
  [{}, ["?"], 'expected words in input "x", found none'],
  [{ minCount: 2 }, ["a b"], "lower `minCount`"],
])("refuses bad text %#", async (options, train, message) => {
  expect(await refusal(texts(options, train))).toContain(message);
});
