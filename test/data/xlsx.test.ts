import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { cellsOf } from "./cells-of.js";
import { fixture, load, refusal, write } from "./support.js";

const book = (name: string): string => fixture(`saved/workbooks/${name}.xlsx`);
const xlsx = (path: string, options = {}) => cellsOf(path, { format: "xlsx", ...options });

test.each(["kinds", "kinds-1904"])("cells keep their kinds in %s, whose other sheets have no rows", async (name) => {
  expect(await xlsx(book(name))).toEqual({
    names: ["name", "price", "fresh", "day", "ratio"],
    notes: expect.arrayContaining([expect.stringContaining('skipped the title "Stock in March"')]),
    rows: [
      ["açaí & <pear>", 0.1, true, "2020-02-29", 10],
      ["007", -2.5, false, "2021-03-04T05:06:07.000Z", "#DIV/0!"],
      ["red plum", null, null, null, null],
    ],
    places: ["row 4", "row 5", "row 7"],
    errors: [],
  });
});

test("a workbook gives the data that its CSV file does", async () => {
  const inputs = { x: { type: "dense" }, y: { type: "class" } };
  const { train } = await load({ format: "csv", train: fixture("saved/archives/table.csv") }, inputs);
  for (const path of [book("table"), fixture("saved/archives/workbook.zip")]) {
    expect((await load({ format: "xlsx", train: path }, inputs)).train).toEqual(train);
  }
});

test("a sheet is chosen by name or number", async () => {
  expect((await xlsx(book("sheets"), { sheet: "Test" })).rows).toEqual([[3]]);
  expect((await xlsx(book("sheets"), { sheet: 0 })).rows).toEqual([[1], [2]]);
  for (const sheet of [undefined, "Tset", 2]) {
    expect(await refusal(xlsx(book("sheets"), { sheet }))).toMatch(/data\.sheet .*"Train", "Test"/);
  }
});

test("prediction keeps the empty rows between others, and takes no row for a title", async () => {
  expect((await xlsx(book("headless"), { header: false })).places).toEqual(["row 2", "row 4"]);
  expect((await xlsx(book("headless"), { header: false, isForPrediction: true })).rows).toEqual([
    ["pear", null, null],
    ["plum", 1, 2],
    [null, null, null],
    ["fig", 3, 4],
  ]);
  expect(await refusal(xlsx(book("kinds"), { isForPrediction: true }))).toContain('found "Stock in March');
});

test("a bad cell is named by its row and column", async () => {
  const message = await refusal(load({ format: "xlsx", train: book("kinds") }, { ratio: { type: "dense" } }));
  expect(message).toContain('row 5, column "ratio": expected a number, found "#DIV/0!"');
});

/** The workbook with a field of an entry changed. `offset` counts from the start of the directory's record. */
function withField(offset: number, value: number, entry = "xl/worksheets/sheet1.xml"): Buffer {
  const bytes = readFileSync(book("table"));
  bytes.writeUInt32LE(value, bytes.lastIndexOf(entry) - 46 + offset);
  return bytes;
}

test.each([
  ["text", Buffer.from("x,y\n1,2\n"), "is not a zip archive"],
  ["a file cut short", readFileSync(book("table")).subarray(0, -30), "cut short"],
  ["another archive", readFileSync(fixture("saved/archives/two.zip")), "cannot be read as an .xlsx workbook"],
  ["an .xls file", Buffer.from("d0cf11e0a1b11ae1", "hex"), "encrypted, or in the old .xls format"],
  ["a wrong checksum", withField(16, 1), "does not match its checksum"],
  ["a sheet of too many cells", readFileSync(book("wide")), "33554432 cells"],
  ["a vast table of styles", withField(24, 2 ** 27, "xl/styles.xml"), "the limit is 67108864"],
  ["a vast sheet", withField(24, 2 ** 30), "the limit is 536870912"],
  ["a sheet that is larger than it says", withField(24, 100), "damaged"],
])("%s is refused", async (_, bytes, message) => {
  expect(await refusal(xlsx(write(bytes, ".xlsx")))).toContain(message);
});
