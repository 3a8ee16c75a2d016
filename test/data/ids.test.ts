import { describe, expect, test } from "vitest";
import { readRows } from "../../dist/data/index.js";
import { load, plain, refusal, reread, sequences, write, type Loaded } from "./support.js";

const constraints = [{ input: "x", below: 5, why: "the rows of layer embed" }];
const bounded = { constrain: () => constraints };

/** Loads ids from the column `x` of CSV files with these cells. */
function column(options: object, train: string[], later?: string[], model = {}): Promise<Loaded> {
  const file = (cells: string[]): string => write(`x,y\n${cells.map((cell) => `"${cell}",a\n`).join("")}`);
  const data = { format: "csv", train: file(train), test: later && file(later) };
  return load(data, { x: { type: "ids", ...options } }, model);
}

describe("a fixed number of ids", () => {
  test("comes from columns or lists, with all 32 bits", async () => {
    const train = write(
      '{"a": 4294967295, "b": "16777217", "grid": [[1], [2]]}\n{"a": 0, "b": 3.0, "grid": [[7], [0]]}',
    );
    const inputs = { pair: { type: "ids", columns: ["a", "b"] }, grid: { type: "ids" } };
    const loaded = await load({ format: "jsonl", train }, inputs);
    expect(loaded.encoding).toMatchObject({ pair: { shape: [2], below: 2 ** 32 }, grid: { shape: [2, 1], below: 8 } });
    expect(loaded.train.values.pair).toEqual(Uint32Array.of(2 ** 32 - 1, 2 ** 24 + 1, 0, 3));
    expect((await reread(loaded, train, ["grid"])).values.grid).toEqual([1, 2, 7, 0]);
  });

  test("is checked in an array of bytes too", async () => {
    const train = { x: write(Uint8Array.of(0, 0, 8, 1, 0, 0, 0, 2, 4, 5)) };
    const message = await refusal(load({ format: "idx", train }, { x: { type: "ids" } }, bounded));
    expect(message).toContain('row 2, column "x": expected an id below 5');
  });

  test.each(["", "-1", "0.5", "true", "1.2E+05", "1,250", "7 250", "4294967296"])("refuses %j", async (cell) => {
    expect(await refusal(column({}, ["1", cell]))).toContain('line 3, column "x": expected an id');
  });
});

describe("a sequence of ids", () => {
  const sequence = true;

  test("is a JSON list or a cell with spaces, with one digest", async () => {
    const csv = await column({ sequence }, ["7 250", " 0 ", "1  2\t3"]);
    const train = write('{"x": [7, 250]}\n{"x": [0]}\n{"x": [1, 2, 3]}');
    expect(sequences(csv.train, "x")).toEqual([[7, 250], [0], [1, 2, 3]]);
    expect(csv.encoding.x).toMatchObject({ sequence, below: 251 });
    expect((await load({ format: "jsonl", train }, { x: { type: "ids", sequence } })).digest).toBe(csv.digest);
    expect((await column({ sequence }, ["7", "250 0", "1 2 3"])).digest).not.toBe(csv.digest);
    expect((await column({ sequence }, ["7 250", "0", "1 2 4"])).digest).not.toBe(csv.digest);
  });

  test("keeps its start, and says so", async () => {
    const { train, notes } = await column({ sequence, maxLength: 2 }, ["1 2 3", "4 5"]);
    expect(sequences(train, "x")).toEqual([
      [1, 2],
      [4, 5],
    ]);
    expect(notes).toEqual(["x in the training data: cut 1 of 2 rows to maxLength, 2"]);
  });

  test("is streamed in pieces that each start from 0", async () => {
    const { spec, encoding } = await column({ sequence }, ["1"]);
    const rows = Array.from({ length: 1000 }, (_, row) => Array<number>(1 + (row % 3)).fill(row));
    const file = write(`x\n${rows.map((row) => row.join(" ")).join("\n")}`);
    const pieces: number[][][] = [];
    for await (const piece of readRows(spec, encoding, file, { inputs: ["x"] })) pieces.push(sequences(piece, "x"));
    expect(pieces.length).toBeGreaterThan(1);
    expect(pieces.flat()).toEqual(rows);
  });

  test.each([
    ["", "expected one id or more, found an empty cell"],
    ["1,200,300", "say what stands between them with `separator`"],
    ["1 ".repeat(10_001), "expected at most 10000 tokens, found 10001; set `maxLength`"],
  ])("refuses bad cell %#", async (cell, message) => {
    expect(await refusal(column({ sequence }, [cell]))).toContain(message);
  });
});

describe.each([false, true])("with sequence: %s", (sequence) => {
  test("a learned `below` does not limit later files", async () => {
    expect(plain((await column({ sequence }, ["1"], ["9"])).test!).x).toEqual([9]);
  });

  test("the lower of `below` and the model's bound limits every file", async () => {
    const byOption = 'line 3, column "x": expected an id below 3 (inputs.x.below), found 3';
    const byModel = 'line 3, column "x": expected an id below 5 (the rows of layer embed), found 5';
    expect(await refusal(column({ sequence, below: 3 }, ["1"], ["2", "3"], bounded))).toContain(byOption);
    expect(await refusal(column({ sequence, below: 9 }, ["4", "5"], undefined, bounded))).toContain(byModel);
    const { spec, encoding } = await column({ sequence }, ["1"]);
    const pieces = readRows(spec, encoding, write("x\n4\n5\n"), { inputs: ["x"], constraints });
    expect(await refusal(pieces[Symbol.asyncIterator]().next())).toContain(byModel);
  });
});

describe("random ids", () => {
  const data = { format: "random", rows: 50 };

  test.for([0.5, 1, 1.05, 3])("follow Zipf's law with a skew of %f", async (skew) => {
    const { x } = plain(
      (await load({ ...data, rows: 40_000, skew }, { x: { type: "ids", shape: [1], below: 6 } })).train,
    );
    const weights = [1, 2, 3, 4, 5, 6].map((rank) => rank ** -skew);
    const total = weights.reduce((a, b) => a + b);
    const shares = weights.map((_, id) => x.filter((drawn) => drawn === id).length / x.length);
    expect(shares).toEqual(weights.map((weight) => expect.closeTo(weight / total, 2)));
  });

  test.for([
    [{}, 2],
    [{ columns: "0..2" }, 6],
    [{ columns: "0..2", sharedKeys: true }, 2],
  ] as const)("with %j have the keys that a file's would", async ([options, keys]) => {
    const { train } = await load(data, { x: { type: "ids", shape: [3], below: 2, keys: true, ...options } });
    const words = Uint32Array.from(plain(train).x);
    expect(new Set(new BigUint64Array(words.buffer)).size).toBe(keys);
  });

  test("fill the shape or `maxLength`, below `below`", async () => {
    const inputs = {
      x: { type: "ids", shape: [3], below: 5 },
      y: { type: "ids", sequence: true, maxLength: 4, below: 2 },
    };
    const { train } = await load(data, inputs, bounded);
    expect(plain(train).x).toHaveLength(150);
    expect([new Set(plain(train).x), new Set(plain(train).y)]).toEqual([new Set([0, 1, 2, 3, 4]), new Set([0, 1])]);
    expect(sequences(train, "y").map(({ length }) => length)).toEqual(Array(50).fill(4));
  });

  test.each([
    [{ y: { type: "ids", shape: [1] } }, "needs `below`"],
    [{ x: { type: "ids", below: 5 } }, "needs a `shape`"],
    [{ x: { type: "ids", sequence: true, below: 5 } }, "needs a `maxLength`"],
    [{ x: { type: "ids", shape: [1], below: 6 } }, "below 5 (the rows of layer embed), but the random data has 5"],
    [{ x: { type: "ids", sequence: true, below: 5, maxLength: 2 ** 24 } }, "limit of 2 GiB"],
    [{ x: { type: "text" } }, "random data has no text"],
  ])("refuse %j", async (inputs, message) => {
    expect(await refusal(load(data, inputs, bounded))).toContain(message);
  });
});
