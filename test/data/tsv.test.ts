import { expect, test } from "vitest";
import { load, refusal, reread, write } from "./support.js";

async function cells(body: string, options = {}): Promise<string[][]> {
  const loaded = await load({ format: "tsv", train: write("a\tb\nx\ty\n"), ...options }, { a: { type: "text" } });
  return (await reread(loaded, write(`a\tb\n${body}`), [], ["a", "b"])).kept;
}

test.each([
  ["stray quotes", '"Go, he said\t5" disk\nthen left"\t"', '"Go, he said|5" disk/then left"|"'],
  ["quoted words", '"Yes" or "no"\ta "b"\n', '"Yes" or "no"|a "b"'],
  ["a spreadsheet's quoted cells", '"a, b"\t"say ""hi"""\n"two\r\nlines"\t""\n', 'a, b|say "hi"/two\nlines|'],
  ["a quote left open at the end", 'x\t"y\n', 'x|"y'],
])("TSV with %s loses no row", async (_, body, expected) => {
  expect((await cells(body)).map((row) => row.join("|")).join("/")).toBe(expected);
});

test("a quoted cell may span blocks, and a stray quote holds nothing back", async () => {
  const note = "a line\n".repeat(30_000).trim();
  const filler = "p\tq\n".repeat(30_000);
  const rows = await cells(`${filler}x\t"${note}"\ny\t"open\n${filler}`);
  expect([rows.length, rows[30_000][1] === note, rows[30_001][1]]).toEqual([60_002, true, '"open']);
});

test("what is ambiguous is refused until `quotes` settles it", async () => {
  const [tabbed, straddling] = ['"a\tb"\tc\n', 'a\t"b\nc"\td\n'];
  for (const body of [tabbed, straddling])
    expect(await refusal(cells(body))).toMatch(/line 2: expected 2 cells .* found 3; set data.quotes/);
  expect(await cells(tabbed, { quotes: true })).toEqual([["a\tb", "c"]]);
  expect((await cells(straddling, { quotes: false })).flat()).toEqual(["a", '"b', 'c"', "d"]);
});
