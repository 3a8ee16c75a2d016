import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { readBytes, withoutCompression } from "../../dist/data/io/bytes.js";
import { detectFormat } from "../../dist/tools/init/detect-format.js";
import { cellsOf } from "./cells-of.js";
import { fixture, refusal, write } from "./support.js";

const archive = (name: string): string => fixture(`saved/archives/${name}`);
const table = readFileSync(archive("table.csv"), "utf8");
const frame = readFileSync(archive("table.csv.zst"));

async function textOf(path: string): Promise<string> {
  const blocks: Buffer[] = [];
  for await (const block of readBytes(path)) blocks.push(block);
  return Buffer.concat(blocks).toString();
}

test.each(["table.zip", "stored.csv.zip", "table.csv.zst"])("%s holds the table", async (name) => {
  expect(await textOf(archive(name))).toBe(table);
  expect(await detectFormat(archive(name))).toMatchObject({ format: "csv", header: true });
});

test("a zipped workbook is known by its entry's name", async () => {
  expect(await detectFormat(archive("workbook.zip"))).toMatchObject({ format: "xlsx", header: true });
});

test("long files are whole, even when read at once and after a reading that stopped early", async () => {
  const long = Array.from({ length: 600_000 }, (_, row) => `${row % 1000}\n`).join("");
  const paths = ["long.zip", "long.zst", "long.zst"].map(archive);
  for (const path of paths) {
    const blocks = readBytes(path);
    await blocks.next();
    await blocks.return();
  }
  expect((await Promise.all(paths.map(textOf))).map((text) => text === long)).toEqual([true, true, true]);
});

test("a text's file is named without its compression", async () => {
  expect(["a.csv.GZ", "a.zip", "a.zst", "a.gzip"].map(withoutCompression)).toEqual(["a.csv", "a", "a", "a.gzip"]);
  expect((await cellsOf(archive("table.csv.zst"), { format: "text" })).rows[0]).toEqual(["x,y", "table.csv"]);
});

/** The stored archive, with its entry's record in the directory changed. */
function withRecord(change: (record: Buffer) => unknown): string {
  const bytes = readFileSync(archive("stored.csv.zip"));
  change(bytes.subarray(bytes.lastIndexOf("PK\x01\x02")));
  return write(bytes, ".zip");
}

const stored = readFileSync(archive("stored.csv.zip"));

test.each([
  [archive("two.zip"), 'found 2: "train.csv", "test.csv"'],
  [archive("none.zip"), 'found none among "data/"'],
  [archive("bzip2.zip"), "compressed by method 12"],
  [archive("absent.zip"), "no such file"],
  [write(stored.with(stored.indexOf("yes"), 0x59), ".zip"), "does not match its checksum"],
  [write(stored.subarray(0, -30), ".zip"), "cut short"],
  [write(table, ".zip"), "is not a zip archive"],
  [withRecord((record) => record.writeUInt32LE(0x80001, 8)), "is encrypted"],
  [withRecord((record) => record.fill(8, 10, 11).writeUInt32LE(2 ** 31, 24)), "500 times its size"],
  [write(table, ".zst"), "is not Zstandard data"],
  [write(Buffer.concat([frame, Buffer.from("more")]), ".zst"), "damaged"],
])("refusal %#", async (path, cause) => {
  const message = await refusal(textOf(path));
  expect(message).toContain(`${path}: `);
  expect(message).toContain(cause);
});

test("Zstandard frames are joined, past skippable and empty ones", async () => {
  const others = Buffer.from("532a4d18020000000102" + "28b52ffd2000010000", "hex");
  expect(await textOf(write(Buffer.concat([others, frame, others, frame, others]), ".zst"))).toBe(table + table);
});

test("Zstandard data that is cut anywhere within a frame is refused", async () => {
  for (let length = 0; length < frame.length; length++) {
    expect(await refusal(textOf(write(frame.subarray(0, length), ".zst")))).toContain("cut short");
  }
});

test("damage to any byte of a Zstandard frame is harmless or is refused", async () => {
  let refusals = 0;
  for (const [at, byte] of frame.entries()) {
    const reading = textOf(write(Buffer.concat([frame.with(at, byte ^ 0x10), frame]), ".zst"));
    const text = await reading.catch(() => undefined);
    if (text === undefined) refusals += Number((await refusal(reading)).includes("Zstandard"));
    else expect(text).toBe(table + table);
  }
  expect(refusals).toBeGreaterThan(frame.length - 4);
});

test("Zstandard data that grows without end is refused", async () => {
  const path = write(Buffer.concat(Array<Buffer>(1000).fill(readFileSync(archive("zeros.zst")))), ".zst");
  const drain = async (): Promise<void> => {
    for (const blocks = readBytes(path); !(await blocks.next()).done;);
  };
  expect(await refusal(drain())).toContain("500 times its size");
});
