import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { readText } from "../../dist/data/io/lines.js";
import { dataSchema } from "../../dist/data/index.js";
import { cellsOf } from "./cells-of.js";
import { refusal, write } from "./support.js";

const utf16 = (text: string): Buffer => Buffer.from(`\ufeff${text}`, "utf16le");

async function textOf(path: string, encoding?: string): Promise<string> {
  let whole = "";
  for await (const { text } of readText(path, encoding)) whole += text;
  return whole.trimEnd();
}

test.each([
  ["windows-1252", Buffer.from("80e993", "hex"), "€é“"],
  ["shift_jis", Buffer.from("93fa967b955c", "hex"), "日本表"],
  // These characters hold the bytes of a line feed and a carriage return.
  ["utf-16le", utf16("上不😀"), "上不😀"],
  ["utf-16be", utf16("上不😀").swap16(), "上不😀"],
  ["UTF8", Buffer.from("\ufeffé"), "é"],
])("%s is decoded", async (encoding, bytes, text) => {
  expect(await textOf(write(bytes), encoding)).toBe(text);
  expect(await textOf(write(gzipSync(bytes), ".gz"), encoding)).toBe(text);
});

test("a character may lie across two reads", async () => {
  const text = "😀\n".repeat(400_000).trimEnd();
  expect((await textOf(write(utf16(`a${text}`)), "utf-16le")) === `a${text}`).toBe(true);
});

const samples = [
  [{ format: "csv" }, "a,b\né,1\nü,2\n"],
  [{ format: "tsv" }, "a\tb\né\t1\n"],
  [{ format: "jsonl" }, '{"a": "é"}\n{"a": "ü"}\n'],
  [{ format: "json" }, '[\n{"a": "é"}]\n'],
  [{ format: "conll" }, "é N\nü V\n\nà P\n"],
  [{ format: "text" }, "é\nü\n"],
  [{ format: "text", row: "paragraph" }, "é\nü\n\nà\n"],
  [{ format: "text", window: 2, tokens: "characters" }, "éü\nà\n"],
  [{ format: "libsvm" }, "1 1:2\n0 2:3 # é\n1 3:4\n"],
] as const;

test.each(samples)("%j is the same in UTF-16, and with Python's line breaks on Windows", async (data, text) => {
  const read = async (content: string | Buffer, encoding?: string): Promise<unknown> => {
    const { rows, places } = await cellsOf(write(content), { ...data, encoding });
    expect(rows).not.toEqual([]);
    return [rows.map((row) => row[0]), places];
  };
  const expected = await read(text);
  expect(await read(utf16(text), "utf-16le")).toEqual(expected);
  expect(await read(text.replaceAll("\n", "\r\r\n"))).toEqual(expected);
});

test.each(["\r\r\n", "\r\n", "\r"])("%j is one line break wherever a block ends", async (end) => {
  for (const length of [2 ** 16, 2 ** 20].flatMap((size) => [size - 3, size - 2, size - 1, size])) {
    expect((await textOf(write(`${"a".repeat(length)}${end}b${end}${end}c`))).slice(length)).toBe("\nb\n\nc");
  }
});

test.each([
  ["csv", undefined, Buffer.from("a\n\xe9\n", "latin1")],
  ["json", undefined, Buffer.from('[{"a": "\xe9"}]', "latin1")],
  ["json", "shift_jis", Buffer.from('[{"a": "\x93"}]', "latin1")],
  ["libsvm", "utf-16le", utf16("1 1:2\n").subarray(0, -1)],
])("other bytes in %s read as %s name the option", async (format, encoding, bytes) => {
  const message = await refusal(cellsOf(write(bytes), { format, encoding }));
  expect(message).toContain(`expected ${encoding ?? "UTF-8"} text`);
  expect(message).toContain("data.encoding");
});

test("an unknown label is an error in the job, and no label is added to one", () => {
  const data = { format: "csv", train: "a.csv" };
  expect(dataSchema.safeParse({ ...data, encoding: "ansi" }).error?.issues).toMatchObject([{ path: ["encoding"] }]);
  expect(dataSchema.parse(data)).not.toHaveProperty("encoding");
});
