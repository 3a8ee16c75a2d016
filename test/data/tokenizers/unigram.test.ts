// The Unigram model and the Precompiled normalizer: their ids beside recorded ones, long texts, and what they refuse.

import { describe, expect, onTestFinished, test, vi } from "vitest";
import { graphemesOf } from "../../../dist/data/tokenizer/graphemes.js";
import { tokenizerOf } from "../../../dist/data/tokenizer/tokenizer.js";
import { fixture, refusal } from "../support.js";
import { expectAsRecorded, loadRows, readRecorded, writeTokenizer } from "./recorded.js";

const recorded = readRecorded(fixture("unigram.json"));
const original = recorded.cases["xlm-roberta"].files["tokenizer.json"];

test.for(Object.keys(recorded.cases))("gives the ids, types and text of transformers for %s", (name) =>
  expectAsRecorded(recorded, name),
);

test("clusters are the same wherever the edge of a window falls", () => {
  const segmenter = new Intl.Segmenter("en", { granularity: "grapheme" });
  for (let length = 235; length <= 256; length++) {
    const text = `${"a".repeat(length)}🇫🇷🇫🇷🇫👩‍👩‍👧👍🏽\r\ne${"\u0301".repeat(600)}b`;
    expect([...graphemesOf(text)]).toEqual(Array.from(segmenter.segment(text), ({ segment }) => segment));
  }
});

test("a long text with no spaces is segmented in short parts, which keeps the time linear", () => {
  const segment = vi.spyOn(Intl.Segmenter.prototype, "segment");
  onTestFinished(() => segment.mockRestore());
  const tokenizer = tokenizerOf({ "tokenizer.json": JSON.stringify(original) });
  const count = 10_000;
  const pieces = tokenizer.encode("xye\u0301".repeat(count)).map((id) => tokenizer.tokens[id]);
  expect(pieces.join(" ")).toBe(`▁${" xy é".repeat(count)}`);
  expect(Math.max(...segment.mock.calls.map(([text]) => text.length))).toBe(256);
});

describe("refuses", () => {
  const refusalOf = (change: object): Promise<string> =>
    refusal(
      loadRows([{ x: "a" }], { x: { tokenizer: writeTokenizer({ "tokenizer.json": { ...original, ...change } }) } }),
    );

  const badPiece = "vocab: expected text of at most 1024 characters and its score, for the id 1";
  const withPiece = (entry: unknown) => ({ vocab: [["<unk>", 0], entry], unk_id: 0 });

  test.for([
    [{ vocab: [] }, "vocab: expected a list of 1 to 1048576 pieces"],
    [{ vocab: { a: 0 } }, "vocab: expected a list of 1 to 1048576 pieces"],
    [{ vocab: undefined }, "vocab: expected a list of 1 to 1048576 pieces"],
    [withPiece(null), badPiece],
    [withPiece(["a", null]), badPiece],
    [withPiece([1, -1]), badPiece],
    [withPiece(["\uD83D", -1]), badPiece],
    [withPiece(["a".repeat(1025), -1]), badPiece],
    [{ unk_id: null }, "unk_id: expected the id of the token for unknown text"],
    [{ vocab: [["a", 0]], unk_id: 1 }, "unk_id: expected an id below the 1 pieces of vocab, found 1"],
  ] as const)("a vocabulary: %#", async ([change, message]) => {
    expect(await refusalOf({ model: { ...original.model, ...change } })).toContain(`tokenizer.json: model.${message}`);
  });

  const charsmap: string = original.normalizer.normalizers[0].precompiled_charsmap;
  const bytes = Buffer.from(charsmap, "base64");
  const trie = bytes.subarray(0, 4 + bytes.readUInt32LE(0));
  const joined = (...parts: (Buffer | number[])[]): string =>
    Buffer.concat(parts.map((part) => Buffer.from(part))).toString("base64");

  test.for([
    [null, "expected base64"],
    [`?${charsmap}`, "expected base64"],
    ["", "expected the size of a trie at its start"],
    [joined(trie.subarray(0, 104)), `expected a trie of ${trie.length - 4} bytes, found 100`],
    [joined(bytes, [0xff]), "expected replacements in UTF-8"],
    [joined(trie.subarray(0, 4), [0, 0, 0, 1], bytes.subarray(8)), "a node of its trie points outside the trie"],
    [joined(bytes.subarray(0, -1)), "a rule of its trie has no whole replacement"],
    [joined(trie, Buffer.from(`${"中".repeat(40)}\0`)), "a rule of its trie has no whole replacement"],
    [joined(trie, Buffer.from(`${"a".repeat(999)}\0`)), "expected replacements of at most 128 bytes"],
  ] as const)("a charsmap: %#", async ([precompiled_charsmap, message]) => {
    expect(await refusalOf({ normalizer: { type: "Precompiled", precompiled_charsmap } })).toContain(
      `tokenizer.json: normalizer.precompiled_charsmap: ${message}`,
    );
  });
});
