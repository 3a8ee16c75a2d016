// What record.py wrote, and the comparison of a `subwords` input with it.

import { mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import type { Rows, Sequences } from "../../../dist/data/index.js";
import { tokenizerOf } from "../../../dist/data/tokenizer/tokenizer.js";
import { folder, load, type Loaded, write } from "../support.js";

type Lists = number[][];

export interface Recorded {
  texts: string[];
  maxLength: number;
  cases: Record<
    string,
    {
      files: Record<string, any>;
      ids: Lists;
      cut: Lists;
      pairIds: Lists;
      pairTypes: Lists;
      shuffled: Lists;
      decoded: string[];
    }
  >;
}

export const readRecorded = (file: string): Recorded => JSON.parse(readFileSync(file, "utf8"));

/** A new folder that holds `files` as JSON. */
export function writeTokenizer(files: Record<string, unknown>): string {
  const path = mkdtempSync(join(folder, "tokenizer-"));
  for (const [name, content] of Object.entries(files))
    writeFileSync(join(path, name), JSON.stringify(content, null, 2));
  return path;
}

export function loadRows(rows: object[], inputs: Record<string, object>): Promise<Loaded> {
  const train = write(rows.map((row) => JSON.stringify(row)).join("\n"), ".jsonl");
  const typed = Object.entries(inputs).map(([name, options]) => [name, { type: "subwords", ...options }]);
  return load({ format: "jsonl", train }, Object.fromEntries(typed));
}

/** Each row's ids or, for `part` 1, their types. */
export function tokensIn({ count, values }: Rows, name: string, part = 0): Lists {
  const { values: all, starts, width } = values[name] as Sequences;
  return Array.from({ length: count }, (_, row) =>
    [...all.subarray(starts[row] * width, starts[row + 1] * width)].filter((_value, at) => at % width === part),
  );
}

export async function expectAsRecorded({ texts, maxLength, cases }: Recorded, name: string): Promise<void> {
  const { files, ids, cut, pairIds, pairTypes, shuffled, decoded } = cases[name];
  const text = { tokenizer: writeTokenizer(files), column: "a" };
  const { train, encoding } = await loadRows(
    texts.map((a, i) => ({ a, b: texts[(i + 1) % texts.length] })),
    { whole: text, cut: { ...text, maxLength }, pair: { ...text, pair: "b", maxLength } },
  );
  if (encoding.whole.type !== "subwords") throw new Error("expected subwords");
  const tokenizer = tokenizerOf(encoding.whole.files);
  const byText = (lists: Lists, filler = tokenizer.end) =>
    lists.map((list, i) => [texts[i], list.length > 0 ? list : [filler]]);
  expect(byText(tokensIn(train, "whole"))).toEqual(byText(ids));
  expect(byText(tokensIn(train, "cut"))).toEqual(byText(cut));
  expect(byText(tokensIn(train, "pair"))).toEqual(byText(pairIds));
  expect(byText(tokensIn(train, "pair", 1))).toEqual(byText(pairTypes, 0));

  const pieces = [...ids, ...shuffled].map((some) => {
    const detokenizer = tokenizer.createDetokenizer();
    return [...some.map((id) => detokenizer.push(id)), detokenizer.finish()];
  });
  expect(pieces.map((some) => some.join(""))).toEqual(decoded);
  expect(pieces.flat().filter((piece) => !piece.isWellFormed())).toEqual([]);
}
