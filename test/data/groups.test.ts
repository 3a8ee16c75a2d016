import { expect, test } from "vitest";
import { load, refusal, reread, sequences, write, type Loaded } from "./support.js";

const list = { type: "dense", sequence: true };
const grouped = (rows: string): Promise<Loaded> =>
  load({ format: "csv", train: write(`query,x\n${rows}`), groupBy: "Query" }, { x: list });

test("consecutive rows with one key are one row, also across blocks", async () => {
  const loaded = await grouped(`a,1\n a ,2\n${"b,3\n".repeat(9000)}${"c,4\n".repeat(9000)}d,5\n`);
  expect(sequences(loaded.train, "x").map((row) => [row[0], row.length])).toEqual([
    [1, 2],
    [3, 9000],
    [4, 9000],
    [5, 1],
  ]);
  const { kept } = await reread(loaded, write("x,query\n6,d\n7,d\n"), ["x"], ["query", "x"]);
  expect(kept).toEqual([["d", "6 7"]]);
});

test("LIBSVM's qid groups a query's documents", async () => {
  const train = write("2 qid:7 1:.5 # doc\n0 qid:7 3:1\n1 qid:8 2:4\n");
  const { values } = (await load({ format: "libsvm", train, groupBy: "qid" }, { features: list, label: list })).train;
  const starts = Uint32Array.of(0, 2, 3);
  expect(values.features).toEqual({ values: Float32Array.of(0.5, 0, 0, 0, 0, 1, 0, 4, 0), starts, width: 3 });
  expect(values.label).toEqual({ values: Float32Array.of(2, 0, 1), starts, width: 1 });
});

test.each([
  ["a,1\nb,2\nb,two", 'line 4, column "x": expected a number, found "two"'],
  ["a,1\n,2", 'line 3: expected a value in column "Query"'],
  ["a,1\na,2,3\nb,1\nb,2", "line 3: expected 2 cells"],
  ["a,1\n".repeat(2 ** 16 + 1), 'the group "a" has more than the limit of 65536 rows'],
])("refusal %#", async (rows, message) => {
  expect(await refusal(grouped(rows))).toContain(message);
});
