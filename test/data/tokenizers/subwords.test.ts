// The `subwords` input: its ids beside recorded ones, prompts with completions, and what it refuses.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { specOf, tokenizerFilesOf } from "../../../dist/data/index.js";
import { fixture, load, refusal, reread, write } from "../support.js";
import { expectAsRecorded, loadRows, readRecorded, tokensIn, writeTokenizer } from "./recorded.js";

const recorded = readRecorded(fixture("tokenizers.json"));
const { bert, gpt2, llama3 } = recorded.cases;

test.for(Object.keys(recorded.cases))("gives the ids, types and text of transformers for %s", (name) =>
  expectAsRecorded(recorded, name),
);

describe("the settings", () => {
  const encoded = async (settings: object, options: object, normalizer = {}) => {
    const own = bert.files["tokenizer.json"];
    const tokenizer = writeTokenizer({
      "tokenizer.json": { ...own, normalizer: { ...own.normalizer, ...normalizer } },
      "tokenizer_config.json": settings,
    });
    const { train } = await loadRows([{ x: "The", y: "the" }], { x: { tokenizer, pair: "y", ...options } });
    const [ids, types] = [0, 1].map((part) => tokensIn(train, "x", part)[0]);
    const isLowered = String(ids.slice(1, (ids.length - 1) / 2)) === String(ids.slice((ids.length + 1) / 2, -1));
    return { isLowered, hasTypes: types.includes(1) };
  };

  test.for([
    [{}, true],
    [{ model_input_names: ["input_ids", "attention_mask"] }, false],
    [{ tokenizer_class: "DistilBertTokenizer" }, false],
  ] as const)("%j give a pair token types: %s", async ([settings, hasTypes]) => {
    expect(await encoded(settings, {})).toMatchObject({ hasTypes });
  });

  test.for([
    [{}, {}, false],
    [{}, { lowercase: true }, true],
    [{ tokenizer_class: "BertTokenizer" }, {}, true],
    [{ tokenizer_class: "BertTokenizer", do_lower_case: false }, {}, false],
  ] as const)(
    "%j and the options %j bring a cased tokenizer's text to lower case: %s",
    async ([settings, options, isLowered]) => {
      expect(await encoded(settings, options, { lowercase: false })).toMatchObject({ isLowered });
    },
  );
});

describe("a completion", () => {
  const { vocab } = llama3.files["tokenizer.json"].model;
  const spell = (ids: number[]): string =>
    ids.map((id) => Object.keys(vocab).find((token) => vocab[token] === id)).join("");
  /** The tokens of the row, and their types. None of these characters merge. */
  async function laidOut(row: object, options: object, { files } = llama3): Promise<string[]> {
    const { train } = await loadRows([row], { x: { tokenizer: writeTokenizer(files), completion: "a", ...options } });
    return [spell(tokensIn(train, "x")[0]), tokensIn(train, "x", 1)[0].join("")];
  }

  test.for([
    ["UVW", "XYZ", 8, "<s>UVWXYZ</s>", "00001111"],
    ["UVW", "", 8, "<s>UVW</s>", "00001"],
    ["", "XYZ", 8, "<s>XYZ</s>", "01111"],
    ["JKQUVW", "XY", 7, "<s>UVWXY</s>", "0000111"],
    ["U", "JKQXYZ", 6, "<s>UJKQX", "001111"],
    ["JKQUVW", "XYZXYZ", 5, "<s>VWXY", "00011"],
  ] as const)("of %j by %j, in %i tokens", async ([q, a, maxLength, ...expected]) => {
    expect(await laidOut({ q, a }, { column: "q", maxLength })).toEqual(expected);
  });

  test("that is absent is a bad row", async () => {
    expect(await refusal(laidOut({ q: "U", a: null }, { column: "q" }))).toContain("expected a completion");
  });

  test("needs no prompt, and its first token is never scored", async () => {
    expect(await laidOut({ a: "XYZ" }, {})).toEqual(["<s>XYZ</s>", "01111"]);
    const { train } = await loadRows([{ a: "XYZ" }], { x: { tokenizer: writeTokenizer(gpt2.files), completion: "a" } });
    expect(tokensIn(train, "x", 1)).toEqual([[0, 1, 1, 1]]);
  });

  test("ends with the first of endTokens, and the model is told of all", async () => {
    const options = {
      tokenizer: writeTokenizer(llama3.files),
      completion: "a",
      endTokens: [3, 1],
      vocabularySize: 400,
    };
    const { train, spec, encoding } = await loadRows([{ a: "X" }], { x: options });
    expect(spell(tokensIn(train, "x")[0])).toBe("<s>X<|eot_id|>");
    expect(specOf(spec.inputs.x, encoding.x)).toEqual({
      type: "ids",
      below: 400,
      end: 3,
      otherEnds: [1],
      hasTypes: true,
    });
  });
});

test("the saved encoding reads later files, and gives back the tokenizer's files", async () => {
  const tokenizer = join(writeTokenizer(bert.files), "tokenizer.json");
  const train = write(`text\n"${recorded.texts[0]}"\nNA\n`);
  const loaded = await load({ format: "csv", train }, { text: { type: "subwords", tokenizer, maxLength: 12 } });
  expect(loaded.notes).toEqual(["text in the training data: cut 1 of 2 rows to maxLength, 12"]);
  writeFileSync(tokenizer, "");
  expect((await reread(loaded, train, ["text"])).values.text).toEqual([bert.cut[0], bert.cut.at(-1)].flat());
  const files = tokenizerFilesOf(loaded.encoding.text as Parameters<typeof tokenizerFilesOf>[0]);
  expect(Object.fromEntries(Object.entries(files).map(([name, text]) => [name, JSON.parse(text)]))).toEqual(bert.files);
});

test("spaces at the ends of cells are noted, if the tokenizer sees them", async () => {
  const notesOf = async ({ files }: typeof bert) =>
    (await loadRows([{ x: " a" }, { x: "a b" }, { x: "b " }], { x: { tokenizer: writeTokenizer(files) } })).notes;
  expect(await notesOf(gpt2)).toEqual([expect.stringContaining("2 of 3 rows have a space at the start or end")]);
  expect(await notesOf(bert)).toEqual([]);
});

test("null, a number and half of a surrogate pair are text", async () => {
  const rows = [null, "", 12, "12", "\uD83D", "\uFFFD"].map((x) => ({ x }));
  const ids = tokensIn((await loadRows(rows, { x: { tokenizer: writeTokenizer(llama3.files) } })).train, "x");
  expect([ids[0], ids[2], ids[4]]).toEqual([ids[1], ids[3], ids[5]]);
});

describe("refuses", () => {
  const original = gpt2.files["tokenizer.json"];
  const split = (Regex: string) => ({
    pre_tokenizer: { type: "Split", pattern: { Regex }, behavior: "Isolated", invert: false },
  });

  test.for([
    [{ model: { type: "WordLevel", vocab: {} } }, 'model: the type "WordLevel" is not supported'],
    [{ normalizer: { type: "Sequence", normalizers: [{ type: "Nmt" }] } }, 'normalizer: the type "Nmt" is not'],
    [{ decoder: { type: "CTC" } }, 'decoder: the type "CTC" is not supported'],
    [{ model: { ...original.model, dropout: 0.1 } }, "model.dropout: this setting is not supported"],
    [{ model: { ...original.model, unk_token: "?!?" } }, "model: the vocabulary lacks the token for unknown text"],
    [{ model: { ...original.model, vocab: { a: 2 ** 31 } } }, "model.vocab: expected tokens with ids below 1048576"],
    [{ model: undefined }, "model: expected an object with a type"],
    [split("[+]\\p{L}++"), String.raw`the pattern "[+]\\p{L}++" is not supported: JavaScript has no ++`],
    [split("(a"), 'the pattern "(a" is not supported'],
  ] as const)("a tokenizer, by the name of its fault: %#", async ([change, message]) => {
    const tokenizer = writeTokenizer({ "tokenizer.json": { ...original, ...change } });
    const refused = await refusal(loadRows([{ x: "a" }], { x: { tokenizer } }));
    expect(refused).toContain(`${join(tokenizer, "tokenizer.json")}: ${message}`);
  });

  test.for([
    [writeTokenizer({ "vocab.json": {} }), "has no tokenizer.json; transformers writes one"],
    [write("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"), "run git lfs pull"],
    [write(JSON.stringify(original).slice(0, 99)), "expected JSON"],
    [write("[".repeat(99)), "more than 32 levels of nesting"],
    [write(Buffer.from("\uFEFF{}", "utf16le")), "expected text in UTF-8"],
    [undefined, "inputs.x: expected a `tokenizer`, or --init"],
  ])("a file that is no tokenizer: %#", async ([tokenizer, message]) => {
    expect(await refusal(loadRows([{ x: "a" }], { x: { tokenizer } }))).toContain(message);
  });

  test("random data", async () => {
    const x = { type: "subwords", tokenizer: writeTokenizer(bert.files), maxLength: 8 };
    expect(await refusal(load({ format: "random", rows: 2 }, { x }))).toContain("inputs.x: random data has no text");
  });

  test.for([
    [{ vocabularySize: 9 }, "a", "inputs.x.vocabularySize: expected at least the tokenizer's"],
    [{ endTokens: [999] }, "a", "inputs.x.endTokens: expected ids below"],
    [{ completion: "x" }, "a", "inputs.x.completion: needs an end token"],
    [{ pair: "x", maxLength: 4 }, "a", "inputs.x.maxLength: expected at least 5, with 3 special tokens, found 4"],
    [{}, ["a"], 'column "x": expected text, found a list of 1'],
    [{}, "a ".repeat(9999), "expected at most 10000 tokens, found 10001; set `maxLength`"],
    [{ maxLength: 9 }, "a".repeat(2 ** 20 + 1), "expected at most 1048576 characters"],
  ] as const)("options or a row that do not fit: %#", async ([options, x, message]) => {
    const tokenizer = writeTokenizer(bert.files);
    expect(await refusal(loadRows([{ x }], { x: { tokenizer, ...options } }))).toContain(message);
  });
});
