import { expect, test } from "vitest";
import { inputSchema, specOf, tokenNamesOf } from "../../dist/data/index.js";
import { load, plain, refusal, reread, sequences, write, type Loaded } from "./support.js";

const file = (cells: unknown[]): string => write(cells.map((x) => JSON.stringify({ x })).join("\n"));
const cells = (x: object, train: unknown[], later?: unknown[]): Promise<Loaded> =>
  load({ format: "jsonl", train: file(train), test: later && file(later) }, { x });
const spec = ({ spec: { inputs }, encoding }: Loaded): unknown => specOf(inputs.x, encoding.x);
const names = ({ spec: { inputs }, encoding }: Loaded): unknown => tokenNamesOf(inputs.x, encoding.x)?.names;

const tags = { type: "class", sequence: true };
const multiple = { type: "class", multiple: true };
const frames = { type: "dense", sequence: true };

test("a label for each token comes from a list or from a cell with spaces", async () => {
  const loaded = await cells({ ...tags, maxLength: 3 }, [["V", "N"], " N  , V X", "N"]);
  expect(names(loaded)).toEqual([",", "N", "V"]);
  expect(sequences(loaded.train, "x")).toEqual([[2, 1], [1, 0, 2], [1]]);
  expect(spec(loaded)).toEqual({ type: "class", classes: 3, names: [",", "N", "V"], sequence: true });
  expect(loaded.notes).toEqual(["x in the training data: cut 1 of 3 rows to maxLength, 3"]);
  expect((await reread(loaded, file(["V V"]), ["x"])).values.x).toEqual([2, 2]);
});

test("numbered tags need no maxLength", async () => {
  expect(sequences((await cells({ ...tags, classes: 4 }, [[3, 0], "1"])).train, "x")).toEqual([[3, 0], [1]]);
});

test("several labels become a 0 or 1 for each class", async () => {
  const loaded = await cells({ ...multiple, separator: "|" }, ["war | film noir", ["war", "war"], "", null, []]);
  expect(names(loaded)).toEqual(["film noir", "war"]);
  expect(plain(loaded.train).x).toEqual([1, 1, 0, 1, 0, 0, 0, 0, 0, 0]);
  expect(spec(loaded)).toMatchObject({ type: "dense", shape: [2], dtype: "uint8", divideBy: 1 });
});

test("frames are lists, and are standardized over the frames that are kept", async () => {
  const rows = JSON.parse("[[[1, 10], [3, 10], [99, 99]], [[1, 30], [3, 30]]]") as unknown[];
  const loaded = await cells({ ...frames, maxLength: 2, standardize: true }, rows);
  expect(loaded.train.values.x).toEqual({
    values: Float32Array.of(-1, -1, 1, -1, -1, 1, 1, 1),
    starts: Uint32Array.of(0, 2, 4),
    width: 2,
  });
  expect(spec(loaded)).toMatchObject({ shape: [2], sequence: true, standardized: { mean: [2, 20] } });
});

test("with `columns`, each column gives one number to each frame", async () => {
  const read = (text: string): Promise<Loaded> =>
    load({ format: "csv", train: write(text) }, { x: { ...frames, columns: ["b", "a"], dtype: "uint8" } });
  expect((await read("a,b\n1 2,3 4\n5,6\n")).train.values.x).toEqual({
    values: Uint8Array.of(3, 1, 4, 2, 6, 5),
    starts: Uint32Array.of(0, 2, 3),
    width: 2,
  });
  expect(await refusal(read("a,b\n1,3\n1 2 3,3 4\n"))).toMatch(/line 3, column "a": expected 2 numbers.*found 3/);
});

test("a list of strings keeps one token each, whatever they hold", async () => {
  const loaded = await cells({ type: "text" }, [["New York", "?", "can't", ""]]);
  expect(names(loaded)).toEqual(["<unknown>", "", "?", "can't", "new york"]);
  expect(sequences(loaded.train, "x")).toEqual([[4, 2, 3, 1]]);
});

test("the end token closes each text that is whole, and is not the word <end>", async () => {
  const loaded = await cells({ type: "text", tokens: "spaces", end: true, maxLength: 3 }, ["a! <end>", "", "a! a! a!"]);
  expect(names(loaded)).toEqual(["<unknown>", "a!", "<end>", "<end>"]);
  expect(sequences(loaded.train, "x")).toEqual([[1, 2, 3], [3], [1, 1, 1]]);
  expect(spec(loaded)).toEqual({ type: "ids", below: 4, end: 3, isRanked: true });
  expect((await reread(loaded, file(["b"]), ["x"])).values.x).toEqual([0, 3]);
});

test("random data has sequences of maxLength, and sets of labels", async () => {
  const inputs = {
    tags: { ...tags, classes: 3, maxLength: 20 },
    frames: { ...frames, shape: [2, 3], maxLength: 4 },
    set: { ...multiple, classes: 10 },
  };
  const { train } = await load({ format: "random", rows: 2 }, inputs);
  expect(train.values.tags).toMatchObject({ starts: Uint32Array.of(0, 20, 40), width: 1 });
  expect(train.values.frames).toMatchObject({ starts: Uint32Array.of(0, 4, 8), width: 6 });
  const values = plain(train);
  expect([values.tags, values.frames, values.set].map((list) => new Set(list).size)).toEqual([3, 48, 2]);
  for (const x of [inputs.tags, inputs.frames]) {
    const endless = load({ format: "random", rows: 2 }, { x: { ...x, maxLength: undefined } });
    expect(await refusal(endless)).toBe("inputs.x: random data needs a `maxLength`");
  }
});

test.each([
  [tags, "a b", [], "expected one label or more, found a list of 0"],
  [tags, "a b", "a c", 'expected a class of the training data ("a", "b"), found "c"'],
  [tags, "a b", "a,b", "with `separator`"],
  [multiple, "a b", "a | b", "with `separator`"],
  [multiple, "a b", [["a"]], "expected a label, found a list of 1"],
  [frames, [[1, 2]], [[1, 2], [3]], "expected numbers of shape [2], found a list of 1"],
  [frames, [1], [], "expected a list of one frame or more"],
  [{ type: "text" }, "a", ["a", {}], "expected text, found an object"],
])("%j, trained on %j, refuses %j", async (input, good, bad, message) => {
  const found = await refusal(cells(input, [good], [good, bad]));
  expect(found).toContain('line 2, column "x"');
  expect(found).toContain(message);
});

test.each([
  { type: "class", maxLength: 3 },
  { type: "dense", maxLength: 3 },
  { type: "class", separator: "," },
  { ...multiple, sequence: true },
  { ...multiple, positive: "a" },
])("the options %j contradict each other", (input) => {
  expect(inputSchema.safeParse(input).success).toBe(false);
});
