import fc from "fast-check";
import { gzipSync } from "node:zlib";
import papa from "papaparse";
import { describe, expect, test } from "vitest";
import { splitSimple } from "../../dist/data/formats/csv-simple.js";
import { parseNumber } from "../../dist/data/cells/numerals.js";
import { load, plain, refusal, reread, write, type Inputs, type Loaded } from "./support.js";

const named = { x: { type: "dense", columns: ["width", "mass"] }, label: { type: "class", column: "kind" } };
const numbered = { x: { type: "dense", columns: ["0..1"] }, label: { type: "class", column: 2 } };
const body = "0.5,1250.5,pear\n-2,7,apple\n3,8,pear\n";
const clean = `width,mass,kind\n${body}`;
const values = { x: [0.5, 1250.5, -2, 7, 3, 8], label: [1, 0, 1] };

function csv(text: string, inputs: Inputs = named, options: object = {}): Promise<Loaded> {
  return load({ format: "csv", train: write(text), ...options }, inputs);
}

describe.each<[string, (text: string) => string]>([
  ["no change", (text) => text],
  ["a byte-order mark", (text) => `\ufeff${text}`],
  ["CRLF", (text) => text.replaceAll("\n", "\r\n")],
  ["CR", (text) => text.replaceAll("\n", "\r")],
  ["no last line break", (text) => text.trimEnd()],
  ["semicolons", (text) => text.replaceAll(",", ";")],
  ["tabs", (text) => text.replaceAll(",", "\t")],
  ["decimal commas", (text) => text.replaceAll(",", ";").replaceAll(".", ",")],
  ["Excel's sep line", (text) => `sep=;\n${text.replaceAll(",", ";")}`],
  ["blank rows", (text) => `\n${text.replaceAll("\n", "\n,,\n \n")}`],
  ["spaces around cells", (text) => text.replaceAll(",", " , ")],
  ["spaces around quotes", (text) => text.replace(/[^,\n]+/g, ' "$&" ')],
  ["trailing delimiters", (text) => text.replaceAll("\n", ",\n")],
  ["a title", (text) => `Fruit weighed in May\n\n${text}`],
  ["a title padded with delimiters", (text) => `Fruit,,\n${text}`],
  ["a typeset minus", (text) => text.replace("-", "−")],
  ["grouped thousands", (text) => text.replace("1250.5", '"1,250.5"')],
])("a file with %s", (_, change) => {
  test("is read by name", async () => expect(plain((await csv(change(clean))).train)).toEqual(values));
  test("is read by number", async () => expect(plain((await csv(change(clean), numbered)).train)).toEqual(values));
  test("is read without a header", async () => {
    expect(plain((await csv(change(body), numbered, { header: false })).train)).toEqual(values);
  });
});

test("gzip, and a header in another letter case, change nothing", async () => {
  const { train } = await load({ format: "csv", train: write(gzipSync(`Width,MASS,Kind\n${body}`), ".gz") }, named);
  expect(plain(train)).toEqual(values);
});

test("a skipped title is reported", async () => {
  expect((await csv(`Fruit\n${clean}`)).notes).toEqual([expect.stringContaining('line 1: skipped the title "Fruit"')]);
});

test.each([
  ["1,,pear", 'line 5, column "mass": expected a number, found an empty cell'],
  ["1,NaN,pear", 'line 5, column "mass": expected a number, found "NaN"'],
  ["Infinity,1,pear", 'line 5, column "width": expected a number, found "Infinity"'],
  ["0x10,1,pear", 'found "0x10"'],
  ["0b1,1,pear", 'found "0b1"'],
  ["10²,1,pear", 'found "10²"'],
  ["1e39,1,pear", "expected a number within float32's range"],
  ['"1,25",1,pear', "data.decimal"],
  ["1,2,", 'line 5, column "kind": expected a label'],
  ["1,2", 'line 5: expected 3 cells separated by ",", found 2'],
  ["1,2,pear,", "line 5: expected 3 cells"],
  ['1,2,"pear\n3,4,apple', "line 5: a quote is not closed"],
  ['1,2,"pe"ar', "line 5: text follows a closing quote"],
  ['1,2,"a\nb\r\nc"\n\nx,2,pear', 'line 9, column "width"'],
])("the row %j is refused", async (row, message) => {
  expect(await refusal(csv(`${clean}${row}\n`))).toContain(message);
});

test("lines are counted across blocks, with CRLF and quoted line breaks", async () => {
  const text = `width,mass,kind\r\n${'1,2,"é\r\nb"\r\n3,4,c\r\n'.repeat(70_000)}1,oops,c\r\n`;
  expect(await refusal(csv(text))).toContain('line 210002, column "mass"');
});

test("a quoted cell may span many blocks", async () => {
  const note = "a line\n".repeat(40_000).trim();
  const file = write(`width,mass,note\n${"0,0,\n".repeat(60)}1,2,"${note}"\n3,4,last\n`);
  expect((await reread(await csv(clean), file, ["x"], ["note"])).kept.slice(60)).toEqual([[note], ["last"]]);
});

test("a row of numbers is not silently taken for the header", async () => {
  expect(await refusal(csv(body, numbered))).toContain("set data.header to false");
  expect((await csv(`0,1,2\n${body}`, numbered, { header: true })).train.count).toBe(3);
});

test("a row of text that is taken for the header is reported, unless the job names its columns", async () => {
  const notes = async (column: unknown, options = {}) =>
    (await csv("pear,ripe\nplum,raw\nfig,ripe\n", { label: { type: "class", column } }, options)).notes;
  expect(await notes(1)).toEqual([expect.stringContaining('line 1: took "pear,ripe" for the header')]);
  expect([await notes("ripe"), await notes(1, { header: true })]).toEqual([[], []]);
});

test("commas in a TSV file are named as the cause", async () => {
  expect(await refusal(csv(clean, named, { format: "tsv" }))).toContain("check data.format");
});

test("an ambiguous comma is read as the job says", async () => {
  const text = "width;mass;kind\n1,250;2;pear\n3;4;apple\n";
  expect(await refusal(csv(text))).toContain("data.decimal");
  expect(plain((await csv(text, named, { decimal: "," })).train).x).toEqual([1.25, 2, 3, 4]);
});

describe("columns", () => {
  const dense = (...columns: (string | number)[]): Inputs => ({ x: { type: "dense", columns } });

  test("may be names, numbers and ranges of either", async () => {
    const { train } = await csv("a,b,c,d\n1,2,3,4\n", dense(3, "a", "1..2", "b..d"));
    expect(plain(train).x).toEqual([4, 1, 2, 3, 2, 3, 4]);
  });

  test.each([
    ["widht", 'did you mean "width"?'],
    [4, "numbered 0 to 3"],
    ["0..9999999999", "numbered 0 to 3"],
    ["2..1", "runs backwards"],
    ["mass", 'columns 1 and 2 are both named "mass"'],
  ])("%j is refused", async (column, message) => {
    expect(await refusal(csv("width,mass,mass,kind\n1,2,3,a\n", dense(column)))).toContain(message);
  });

  test("are found again by their training names", async () => {
    const file = write("id,mass,width\n18446744073709551615,2,1\n007,4,3\n");
    expect(await reread(await csv(clean, numbered), file, ["x"], ["id", "1"])).toEqual({
      values: { x: [1, 2, 3, 4] },
      kept: [
        ["18446744073709551615", "2"],
        ["007", "4"],
      ],
    });
  });
});

describe("a later file without a header", () => {
  const train = (text: string, columns: string, column: number): Promise<Loaded> =>
    csv(text, { x: { type: "dense", columns }, label: { type: "class", column } }, { header: false });

  test.each([
    ["last", "1,2,a\n3,4,b\n", "0..1", 2],
    ["first", "a,1,2\nb,3,4\n", "1..2", 0],
  ])("may lack a label that came %s", async (_, text, columns, column) => {
    const loaded = await train(text, columns, column);
    expect((await reread(loaded, write("5,6\n"), ["x"])).values.x).toEqual([5, 6]);
    expect((await reread(loaded, write(text), ["x"])).values.x).toEqual([1, 2, 3, 4]);
  });

  test("is refused if the missing column could be another", async () => {
    const loaded = await train("a,1,2,90\nb,3,4,91\n", "1..2", 0);
    expect(await refusal(reread(loaded, write("5,6,92\n"), ["x"]))).toContain("could be column 0 or one that");
  });

  test("is refused if it has more columns", async () => {
    const loaded = await train("1,2,a\n3,4,b\n", "0..1", 2);
    expect(await refusal(reread(loaded, write("9,5,6,a\n"), ["x"]))).toContain("expected 3 columns");
  });
});

test("any text and any float32 survive a round trip", async () => {
  const loaded = await csv(clean, named, { delimiter: "," });
  const text = fc
    .string({ unit: fc.constantFrom("a", "0", "é", "😀", " ", ",", ";", '"', "\n") })
    .map((cell) => cell.trim());
  const float = fc.float({ noNaN: true, noDefaultInfinity: true }).map((value) => value + 0);
  const rows = fc.array(fc.tuple(float, fc.nat(999), text), { minLength: 1 });
  const property = fc.asyncProperty(rows, async (table) => {
    const lines = table.map(([a, b, note]) => `${a},${b}, "${note.replaceAll('"', '""')}"\n`);
    expect(await reread(loaded, write(`width,mass,note\n${lines.join("")}`), ["x"], ["note"])).toEqual({
      values: { x: table.flatMap(([a, b]) => [a, b]) },
      kept: table.map(([, , note]) => [note]),
    });
  });
  await fc.assert(property, { seed: 1, numRuns: 60 });
});

test("text that passes for simple is cut as Papa Parse cuts it", () => {
  const piece = fc.constantFrom("1", "-", "é", "Ĭ", " ", ",", ",", "\n", '"', ',"a,b",');
  let simpleTexts = 0;
  const property = fc.property(fc.string({ unit: piece }), (text) => {
    const rows = splitSimple(`${text}\n`, ",", true)?.map((row) => row.map(String));
    if (!rows) return;
    simpleTexts++;
    const { data, errors } = papa.parse(`x\n${text}\n`, { delimiter: ",", newline: "\n" });
    expect([rows, errors]).toEqual([data.slice(1, -1), []]);
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
  expect(simpleTexts).toBeGreaterThan(250);
});

test("a number that is read in place is the one that its text writes, and gives that text back", () => {
  const cell = fc.oneof(
    fc.stringMatching(/^-?[0-9]{0,9}(\.0{0,7}[0-9]{0,9})?$/),
    fc.string({ unit: fc.constantFrom(..."0019.-e ") }),
  );
  const property = fc.property(fc.array(cell, { minLength: 1 }), (cells) => {
    const [row] = splitSimple(`${cells.join(",")}\n`, ",", true)!;
    expect(row.map(String)).toEqual(cells);
    const numbers = cells.map((text) => (text.trim() === "" ? NaN : Number(text)));
    expect(cells.map((text) => parseNumber(text))).toEqual(numbers);
    expect(row.map((field) => (typeof field === "number" ? field : parseNumber(field)))).toEqual(numbers);
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
  expect(splitSimple("-12.5,0.000001,7\n", ",", true)).toEqual([[-12.5, 1e-6, 7]]);
});
