import { cpSync, mkdirSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parquetWriteBuffer } from "hyparquet-writer";
import { expect, test } from "vitest";
import {
  fixture,
  folder,
  load,
  plain,
  refusal,
  reread,
  sequences,
  write,
  type Inputs,
  type Loaded,
} from "./support.js";

const written = (name: string): string => fixture(`written/tables/${name}`);
const parquet = (train: string, inputs: Inputs): Promise<Loaded> => load({ format: "parquet", train }, inputs);
const x = (columns: unknown): Inputs => ({ x: { type: "dense", columns } });

function copyOfSales(): string {
  const copy = mkdtempSync(join(folder, "sales"));
  cpSync(written("sales"), copy, { recursive: true });
  return copy;
}

test.each(["zstd", "snappy", "gzip"])("every kind of column is read from two row groups in %s", async (codec) => {
  const path = written(`${codec}.parquet`);
  const loaded = await parquet(path, {
    numbers: { type: "dense", columns: "price..fresh", fill: 7 },
    name: { type: "class" },
    id: { type: "class" },
    clicks: { type: "ids", sequence: true },
    features: { type: "dense" },
  });
  expect(loaded.train.values.numbers).toEqual(Float32Array.of(19.99, 0.5, 1, 7, 1.5, 0, -0.3, 7, 1));
  expect(loaded.encoding.name).toMatchObject({ classes: ["açaí", "pear", "plum"] });
  expect(loaded.encoding.id).toMatchObject({ classes: ["-3", "1", "9007199254740993"] });
  expect(sequences(loaded.train, "clicks")).toEqual([[1, 2], [3], [4, 5, 6]]);
  expect(plain(loaded.train).features).toEqual([0, 7, 0, 1, 2, 3, 0, 0, 0]);
  expect((await reread(loaded, path, ["name"], ["day", "6"])).kept).toEqual([
    ["2020-02-29", "[1,2]"],
    ["", "[3]"],
    ["1969-12-31", "[4,5,6]"],
  ]);
});

test("a column's pages are joined in order", async () => {
  const { train } = await parquet(written("pages.parquet"), { x: { type: "dense", columns: "a..c", fill: 25 } });
  expect(plain(train).x).toEqual(Array.from({ length: 120 }, (_, at) => Math.floor(at / 3)));
});

test("files from Impala, parquet-mr and parquet-cpp", async () => {
  const impala = fixture("parquet/alltypes_plain.parquet");
  const loaded = await parquet(impala, x([0, "BIGINT_COL"]));
  expect(plain(loaded.train).x).toEqual([4, 0, 5, 10, 6, 0, 7, 10, 2, 0, 3, 10, 0, 0, 1, 10]);
  const { kept } = await reread(loaded, impala, ["x"], ["date_string_col", "timestamp_col"]);
  expect(kept[1]).toEqual(["03/01/09", "2009-03-01T00:01:00.000Z"]);

  const pages = await parquet(fixture("parquet/datapage_v2.snappy.parquet"), { e: { type: "class", multiple: true } });
  expect(plain(pages.train).e).toEqual([1, 1, 1, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 0]);

  const lists = { x: { type: "dense", column: "int64_list", sequence: true, fill: -1 } };
  expect(sequences((await parquet(fixture("parquet/list_columns.parquet"), lists)).train, "x")).toEqual([
    [1, 2, 3],
    [-1, 1],
    [4],
  ]);
});

test("partition folders are columns, and Spark's other files are ignored", async () => {
  const sales = copyOfSales();
  mkdirSync(join(sales, "_temporary"));
  for (const name of ["_SUCCESS", "_temporary/part-9", "year=2021/city=Oslo/.part-0.parquet.crc"]) {
    writeFileSync(join(sales, name), "");
  }
  const loaded = await parquet(sales, x(["x", "year"]));
  expect(plain(loaded.train).x).toEqual([4, 2020, 2, 2020, 3, 2020, 1, 2021]);
  for (const pattern of ["*", "**", "year=*/*/*.parquet"])
    expect((await parquet(join(sales, pattern), x(["x", "year"]))).digest).toBe(loaded.digest);
  expect((await reread(loaded, sales, ["x"], ["city"])).kept.flat()).toEqual(["Oslo", "", "a/b: é", "Oslo"]);
  expect(await refusal(parquet(sales, { city: { type: "class" } }))).toMatch(
    /PARTITION__.part-0.parquet, row 1, .*found null/,
  );
});

test("a file that does not belong in the folder is named", async () => {
  const sales = copyOfSales();
  cpSync(written("zstd.parquet"), join(sales, "z.parquet"));
  expect(await refusal(parquet(sales, x("x")))).toContain('z.parquet: there is no column "x"');
  writeFileSync(join(sales, "z.parquet"), "x,year\n1,2020\n");
  expect(await refusal(parquet(sales, x("x")))).toContain("z.parquet: expected a whole Parquet file");
  mkdirSync(join(sales, "_delta_log"));
  expect(await refusal(parquet(sales, x("x")))).toContain("Delta table");
});

test("a column that is not wanted is not read", async () => {
  const damaged = write(readFileSync(written("zstd.parquet")).fill(0xff, 4, 40));
  expect(plain((await parquet(damaged, x("fresh"))).train).x).toEqual([1, 0, 1]);
  expect(await refusal(parquet(damaged, x("id")))).toContain('rows 1 to 2, column "id": the data is damaged');
});

test("bytes are text if they are UTF-8, and otherwise hexadecimal", async () => {
  const path = fixture("saved/tables/bytes.parquet");
  expect((await reread(await parquet(path, x("x")), path, ["x"], ["id", "fixed", "list"])).kept).toEqual([
    ["ff01", "ff01", '["ff01"]'],
    ["ok", "ok", '["ok"]'],
    ["", "", "[null]"],
  ]);
});

test("a string that is not UTF-8 is refused, since different ones would read alike", async () => {
  const columnData = [{ name: "id", data: ["pear"], type: "STRING" as const }];
  const bytes = Buffer.from(parquetWriteBuffer({ columnData, codec: "UNCOMPRESSED", statistics: false }));
  const path = write(bytes.with(bytes.indexOf("pear"), 0xff));
  expect(await refusal(parquet(path, { id: { type: "ids", keys: true } }))).toMatch(/column "id": .*utf-8/);
});

test.each([1, 2])("the checksums of dictionaries and of version %i pages are verified", async (version) => {
  const bytes = readFileSync(fixture(`saved/tables/checksums-${version}.parquet`));
  const inputs = { ...x("x"), word: { type: "class" } };
  expect(plain((await parquet(write(bytes), inputs)).train).x).toEqual([
    1000, 1001, 1002, 1003, 1004, 1005, 1006, 1007,
  ]);
  for (const [value, place] of [
    [Buffer.from(Int32Array.of(1005).buffer), 'rows 5 to 8, column "x"'],
    [Buffer.from("plum"), 'rows 1 to 4, column "word"'],
  ] as const) {
    const path = write(bytes.with(bytes.indexOf(value), 0x41));
    const message = await refusal(parquet(path, inputs));
    expect(message).toContain(`${path}, ${place}`);
    expect(message).toContain("does not match its checksum");
  }
});

test("damage to the footer is harmless or is refused", async () => {
  const bytes = readFileSync(written("snappy.parquet"));
  const footer = bytes.length - 8 - bytes.readUInt32LE(bytes.length - 8);
  let refusals = 0;
  for (let at = footer; at < bytes.length; at += 11) {
    const reading = parquet(write(bytes.with(at, bytes[at] ^ 0x40)), x(["id", "fresh"]));
    await reading.catch(async () => (await refusal(reading), refusals++));
  }
  expect(refusals).toBeGreaterThan(10);
});

test.each([
  [written("zstd.parquet"), "weight", 'row 3, column "weight": expected a number, found null'],
  [written("zstd.parquet"), "wieght", 'did you mean "weight"?'],
  [written("vast.parquet"), "x", "smaller row groups"],
  [write(readFileSync(written("zstd.parquet")).subarray(0, -1)), "id", "expected a whole Parquet file"],
  [write(""), "id", "expected a whole Parquet file"],
  [mkdtempSync(join(folder, "empty")), "id", "the folder has no Parquet files"],
  [join(folder, "absent"), "id", "absent: no such file"],
])("refusal %#", async (path, column, message) => {
  expect(await refusal(parquet(path, x(column)))).toContain(message);
});

test("`skip` tests a column that no input reads", async () => {
  const columnData = [
    { name: "region", data: ["north", "Total", "south"] },
    { name: "sales", data: [1, 3, 2] },
  ];
  const train = write(Buffer.from(parquetWriteBuffer({ columnData })));
  const salesWith = async (region: string) =>
    plain((await load({ format: "parquet", train, skip: [{ region }] }, x("sales"))).train).x;
  expect(await salesWith("Total")).toEqual([1, 2]);
  expect(await salesWith("")).toEqual([1, 3, 2]);
});
