import { expect, test } from "vitest";
import { readRows } from "../../dist/data/index.js";
import { heartScale, load, plain, refusal, reread, write, type Loaded } from "./support.js";

function libsvm(train: string, options: object = {}): Promise<Loaded> {
  return load({ format: "libsvm", train }, { features: { type: "dense", ...options }, label: { type: "class" } });
}

test.each([{}, { shape: [13] }])("heart_scale has 13 features, given %j", async (options) => {
  const { encoding, train } = await libsvm(heartScale, options);
  expect(encoding).toMatchObject({ features: { shape: [13], firstIndex: 1 }, label: { classes: ["-1", "+1"] } });
  const { features, label } = plain(train);
  const first = [0.708333, 1, 1, -0.320755, -0.105023, -1, 1, -0.419847, -1, -0.225806, 0, 1, -1];
  expect(features.slice(0, 13)).toEqual(first.map(Math.fround));
  expect([label.length, label.filter(Boolean).length]).toEqual([270, 120]);
});

test.each([
  ["1 0:5 2:6\n0\n", {}, [5, 0, 6, 0, 0, 0]],
  ["1 1:5 2:6\n0\n", { shape: [3] }, [0, 5, 6, 0, 0, 0]],
  ["1 1:5 2:6\n0\n", { shape: [3], firstIndex: 1 }, [5, 6, 0, 0, 0, 0]],
  ["# made by hand\n1 qid:4 2:6\t1:5 # first\n\n0 \n", {}, [5, 6, 0, 0]],
  ["1 1:4 2:3\n0 2:3\n", { standardize: true }, [1, 0, -1, 0]],
])("%j with %j", async (text, options, features) => {
  expect(plain((await libsvm(write(text), options)).train)).toEqual({ features, label: [1, 0] });
});

test("later files are read by the stored layout, never by their own indices", async () => {
  const fromOne = await libsvm(write("1 1:1 3:1\n0 2:1\n"));
  const fromZero = await libsvm(write("1 0:1 2:1\n0 1:1\n"));
  const narrow = write("1:7\n0 2:8\n");
  expect((await reread(fromOne, narrow, ["features"])).values.features).toEqual([7, 0, 0, 0, 8, 0]);
  expect((await reread(fromZero, narrow, ["features"])).values.features).toEqual([0, 7, 0, 0, 0, 8]);
  expect((await reread(fromOne, narrow, ["features"], ["label"])).kept).toEqual([[""], ["0"]]);
});

test.each([
  ["1 0:1", 'column "features": expected an index from 1 to 13, found 0'],
  ["1 14:1", 'column "features": expected an index from 1 to 13, found 14'],
  ["1 2:1 3", 'column "features": expected index:number, found "3"'],
  ["1 2:", 'column "features": expected index:number, found "2:"'],
  ["1 2:nan", 'column "features": expected index:number, found "2:nan"'],
  ["1 -2:1", 'column "features": expected index:number, found "-2:1"'],
  ["1 2:1 2:3", 'column "features": expected index 2 only once'],
  ["1 2:1e39", 'column "features": expected a number within float32\'s range'],
  ["broken", 'column "label": expected a number, found "broken"'],
])("the line %j is refused", async (line, message) => {
  const file = write(`1 1:1\n${line}\n`);
  expect(await refusal(reread(await libsvm(heartScale), file, ["features"]))).toContain(`${file}, line 2, ${message}`);
});

test("data too wide to hold is refused", async () => {
  expect(await refusal(libsvm(write("1 4000000000:1\n")))).toContain("expected an index below 16777216");
  expect(await refusal(libsvm(write("1 16000000:1\n".repeat(200_000))))).toContain("200000 rows take 11.6 TiB");
});

test("wide rows stream in pieces of bounded size", async () => {
  const { spec, encoding } = await libsvm(write("1 1048576:1\n0 1:1\n"));
  const counts = [];
  for await (const { count } of readRows(spec, encoding, write("1 5:1\n".repeat(10)), { inputs: ["features"] })) {
    counts.push(count);
  }
  expect(counts).toEqual([4, 4, 2]);
});
