import { basename } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import {
  encodingSchema,
  shareData,
  loadData,
  readRows,
  type Rows,
  type Sequences,
  openSharedData,
} from "../../dist/data/index.js";
import { concatRows } from "../../dist/data/rows.js";
import { folder, load, type Loaded, refusal, specOf, write } from "./support.js";

/** Each row as its entries, in the order in which they are held. */
function entriesOf({ count, values }: Rows): string[] {
  const { values: words, starts, width } = values.features as Sequences;
  expect([words.constructor, width, starts.length]).toEqual([Uint32Array, 2, count + 1]);
  const floats = new Float32Array(words.buffer, words.byteOffset, words.length);
  return Array.from({ length: count }, (_, row) =>
    Array.from({ length: starts[row + 1] - starts[row] }, (_, i) => 2 * (starts[row] + i))
      .map((at) => `${words[at]}:${floats[at + 1]}`)
      .join(" "),
  );
}

const sparse = (format: string, text: string, options: object = {}, data: object = {}): Promise<Loaded> =>
  load({ format, train: write(text), ...data }, { features: { type: "sparse", ...options } });

const jsonl = (...cells: unknown[]): string => cells.map((features) => `${JSON.stringify({ features })}\n`).join("");

async function later({ spec, encoding }: Loaded, file: string) {
  const [stored, omissions, rows] = [encodingSchema.parse(JSON.parse(JSON.stringify(encoding))), [], []];
  for await (const piece of readRows(spec, stored, file, { inputs: ["features"], omissions }))
    rows.push(...entriesOf(piece));
  return { rows, omissions };
}

test.for([
  ["LIBSVM", "libsvm", "1 1:2.5 3:-1\n0\n1 0:4\n"],
  ["LIBSVM out of order", "libsvm", "1 3:-1 1:2.5\n0\n1 0:4\n"],
  ["a CSV cell", "csv", "id,features\na,3:-1 1:2.5\nb,\nc,0:4\n"],
  ["a CSV cell with a decimal comma", "csv", "id;features\na;3:-1 1:2,5\nb;\nc;0:4\n", { decimal: "," }],
  ["objects", "jsonl", jsonl({ 3: -1, 1: 2.5, 2: null }, {}, { 0: 4 })],
  ["lists of pairs", "jsonl", '{"features":[[3,-1],[1,2.5]]}\n{"features":[]}\n{"features":[[0,4]]}\n'],
  ["JSON text", "jsonl", jsonl("1:2.5 3:-1", "", "0:4")],
] as const)("reads %s", async ([, format, text, data]) => {
  const { train, encoding } = await sparse(format, text, {}, data);
  expect(entriesOf(train)).toEqual(["1:2.5 3:-1", "", "0:4"]);
  expect(encoding.features).toMatchObject({ type: "sparse", size: 4, indexFrom: 0 });
  expect(encoding.features).not.toHaveProperty("names");
});

test("columns give their names, and leave out zeros and missing numbers", async () => {
  const loaded = await sparse("csv", "id,a,b,c\nx,0,2,\ny,0.0,NA,0\nz,1,0,3\n", { columns: "a..c" });
  expect(entriesOf(loaded.train)).toEqual(["1:2", "", "0:1 2:3"]);
  expect(loaded.encoding.features).toMatchObject({ size: 3, names: ["a", "b", "c"] });
  expect((await later(loaded, write("c,b,a\n7,0,5\n"))).rows).toEqual(["0:5 2:7"]);
});

test("names are learned in order of text, and later ones are ignored and counted", async () => {
  const loaded = await sparse("jsonl", jsonl({}, { red: 1, 7: 2 }, { blue: 3 }));
  expect(loaded.encoding.features).toMatchObject({ size: 3, names: ["7", "blue", "red"] });
  expect(entriesOf(loaded.train)).toEqual(["", "0:2 2:1", "1:3"]);
  const file = write(jsonl({ green: 1, red: 5 }, { 1: 1 }));
  expect(await later(loaded, file)).toEqual({
    rows: ["2:5", ""],
    omissions: [`features in ${file}: ignored 2 entries of features that the model lacks, such as "green"`],
  });
  const years = await sparse("jsonl", jsonl({ 2020: 1 }, { 1999: 2 }), { names: true });
  expect(years.encoding.features).toMatchObject({ size: 2, names: ["1999", "2020"] });
});

test.for([
  ["a list", ["a b", "c"]],
  ["a file of lines", basename(write("\ufeffa b\r\nc\r\n\r\n"))],
  ["a feature map", basename(write("0\ta b\ti\n1\tc\tq\n"))],
] as const)("names come from %s", async ([, names]) => {
  const loaded = await sparse("jsonl", jsonl({ c: 1 }, "1:2"), { names, indexFrom: 1 }, { dir: folder });
  expect(loaded.encoding.features).toMatchObject({ size: 2, indexFrom: 1, names: ["a b", "c"] });
  expect(entriesOf(loaded.train)).toEqual(["1:1", "0:2"]);
});

test("an index past a learned size is ignored and counted, and one past a given size is refused", async () => {
  const test = write("1 1:1 5:2 9:3\n");
  const loaded = await sparse("libsvm", "1 4:1\n", {}, { test });
  expect(entriesOf(loaded.test!)).toEqual(["1:1"]);
  expect(loaded.notes).toEqual([
    "features in the test data: ignored 2 entries of features that the model lacks, such as index 5",
  ]);
  expect(await refusal(sparse("libsvm", "1 4:1\n", { size: 5 }, { test }))).toContain(
    `${test}, line 1, column "features": expected an index from 0 to 4, found 5`,
  );
});

test.for([
  ["libsvm", "1 1:1\n1 0:1\n", { indexFrom: 1 }, 'line 2, column "features": expected an index from 1 to'],
  ["libsvm", "1 1:1\n1 0:1\n", { indexFrom: 1, size: 3 }, "found 0; the input has `indexFrom: 1`"],
  ["libsvm", "1 4294967297:1\n", {}, "expected an index from 0 to 67108863, found 4294967297"],
  ["libsvm", "1 1:1e39\n", { size: 2 }, "within float32's range"],
  ["libsvm", "1\n0\n", {}, 'no row has an entry for input "features"'],
  ["libsvm", "1 1:1\n", { size: 3, names: ["a"] }, "expected 3 names, as `size` says, found 1"],
  ["libsvm", "1 1:1\n", { names: "absent.txt" }, "absent.txt: no such file"],
  ["libsvm", "1 1:1\n", { names: write("a\nb\na\n") }, 'line 3: the name "a" is on line 1 too'],
  ["libsvm", "1 1:1\n", { names: write("0 a i\n2 b i\n") }, "line 2: expected the number 1, a name and a type"],
  ["libsvm", "1 1:1\n", { names: write("title\n0\ta\ti\n") }, "line 2: expected one name"],
  ["libsvm", "1 1:1\n", { names: write("0,a,i\n1,b,i\n") }, "line 1: expected one name"],
  ["csv", "id,features\na,1:2 3\n", {}, 'line 2, column "features": expected index:number, found "3"'],
  ["csv", "id,features\na,1:2 1:3\n", {}, "expected index 1 only once"],
  ["csv", "id,features\na,1:\n", {}, 'expected index:number, found "1:"'],
  ["csv", "a,b\n1,x\n", { columns: "a..b" }, 'column "b": expected a number, found "x"'],
  ["csv", "a,b\n1,2\n", { columns: "a..b", size: 3 }, "expected a column for each of 3 features, found 2"],
  ["jsonl", jsonl([1, 2]), {}, "expected [index, number], found 1"],
  ["jsonl", jsonl([[1.5, 2]]), {}, "expected [index, number]"],
  ["jsonl", jsonl({ 1: 1 }, true), {}, 'line 2, column "features": expected index:value pairs, found true'],
  ["jsonl", jsonl({ a: "high" }), {}, 'expected a number, found "high"'],
  ["jsonl", jsonl({ 1: 1 }, { a: 1 }), {}, 'expected an index, found "a"; for names'],
  ["jsonl", jsonl({ a: 1 }, "0:1"), {}, "expected an object of feature names, found the index 0"],
  ["jsonl", jsonl({ b: 1 }), { names: ["a"] }, "expected one of the input's `names`"],
] as const)("%s %j with %j is refused", async ([format, text, options, message]) => {
  expect(await refusal(sparse(format, text, options))).toContain(message);
});

test("an array's zeros are left out", async () => {
  async function* reader() {
    yield { features: Float32Array.of(0, 2, NaN, 3, 0) };
  }
  const { train, encoding } = await sparse("reader", "", {}, { reader });
  expect([entriesOf(train), encoding.features]).toMatchObject([["1:2 3:3"], { size: 4 }]);
});

test("random rows ascend within the size", async () => {
  const { train } = await load({ format: "random", rows: 20 }, { features: { type: "sparse", size: 45 } });
  const rows = entriesOf(train).map((row) => row.split(" ").map((pair) => parseInt(pair)));
  for (const row of rows) expect(row.filter((index, i) => index > (row[i - 1] ?? -1) && index < 45)).toHaveLength(32);
  expect(new Set(rows.flat()).size).toBe(45);
});

test("a plain line reads as it does when a comment sends it to the careful reader", async () => {
  const number = fc.oneof(
    fc.stringMatching(/^[+-]?\d{0,11}\.?\d{0,11}(e-?\d)?$/),
    fc.constantFrom("nan", "0x1", "1:2", "1,5", "1\v", "-0"),
  );
  const pair = fc.tuple(fc.nat(9), number, fc.constantFrom(" ", "\t", "  "));
  const line = fc
    .tuple(fc.constantFrom("1 ", " -1\t", "", "+1 qid:3 ", "x ", "qid:1 ", "1 q "), fc.array(pair, { maxLength: 3 }))
    .map(([start, pairs]) => start + pairs.map(([at, value, gap], i) => `${8 * i + at}:${value}${gap}`).join(""));
  const lines = fc.sample(line, { seed: 1, numRuns: 3000 }).filter((text) => text.trim());
  const read = async (end: string) => {
    const { train, badRows } = await sparse("libsvm", lines.join(end) + end, { size: 24 }, { maxBadRows: 3000 });
    return { rows: entriesOf(train), errors: badRows.map((fault) => fault.replace(/^.*?, line/, "")).toSorted() };
  };
  const careful = await read(" # é\n");
  expect(Math.min(careful.rows.length, careful.errors.length)).toBeGreaterThan(500);
  for (const end of ["\n", "\r\n", "\r", "#c\n"]) expect(await read(end)).toEqual(careful);
});

describe("a large file", () => {
  // Over 8 MiB once encoded. Every seventh row is empty, and the largest index is in the last row.
  const full = (row: number) => Array.from({ length: 60 }, (_, i) => `${(row % 50) + 50 * i}:${i}`).join(" ");
  const rows = [...Array.from({ length: 22_000 }, (_, row) => (row % 7 ? full(row) : "")), "9999:1"];
  const train = write(rows.map((row, i) => `${i % 2} ${row}\n`).join(""));
  const inputs = { features: { type: "sparse" }, label: { type: "class" } };

  test.for([256, 8.3, 1])("keeps its rows in %d MiB, and when handed over", async (memoryMiB) => {
    const data = await loadData(specOf({ format: "libsvm", train, memoryMiB }, inputs), { seed: 1 });
    const { sharedData, scratch } = (await shareData(data))!;
    const taken = await openSharedData(JSON.parse(JSON.stringify(sharedData)), scratch.fd);
    for (const { train } of [data, taken]) {
      const pieces = [];
      for await (const piece of train.pieces()) pieces.push(piece);
      expect([pieces.length > 1, train.longest]).toEqual([memoryMiB < 9, 0]);
      expect(entriesOf(concatRows(pieces)).join() === rows.join()).toBe(true);
    }
    await data.close();
  });

  test.for([[{ features: { type: "sparse", size: 10_000 }, label: { type: "class", classes: 2 } }], [inputs]])(
    "is parsed to its end once, with %j",
    async ([inputs]) => {
      const counts: number[] = [];
      const { encoding } = await load({ format: "libsvm", train }, inputs, {
        onRead: (_, count) => counts.push(count),
      });
      expect(encoding.features).toMatchObject({ size: 10_000 });
      expect(counts.filter((count) => count === rows.length)).toHaveLength(1);
    },
  );
});

test("a held-out row's index counts towards the size", async () => {
  const text = "1 1:1\n1 7:1\n";
  for (const seed of [1, 2, 3, 4]) {
    const data = { format: "libsvm", train: write(text), validation: 0.5 };
    const { train, validation } = await load(data, { features: { type: "sparse" } }, { seed });
    expect([train, validation!].flatMap(entriesOf).toSorted()).toEqual(["1:1", "7:1"]);
  }
});

test("trainers with their own files learn one size", async () => {
  const data = { format: "libsvm", train: [write("1 1:1\n"), write("1 7:1\n0\n")], split: "files" };
  for (const [rank, rows] of [["1:1"], ["7:1", ""], []].entries()) {
    const part = { rank, trainers: 3 };
    const { encoding, train } = await load(data, { features: { type: "sparse" } }, { shard: part });
    expect([encoding.features, train.count && entriesOf(train)]).toMatchObject([{ size: 8 }, rows.length && rows]);
  }
});
