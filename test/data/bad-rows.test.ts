// `data.maxBadRows`: what is skipped is recorded, and is otherwise as if it had never been in the file.
import { describe, expect, test } from "vitest";
import type { Encoding } from "../../dist/data/index.js";
import { load, plain, refusal, reread, write } from "./support.js";

const inputs = {
  label: { type: "class" },
  words: { type: "text" },
  scaled: { type: "dense", standardize: true },
  x: { type: "dense" },
  id: { type: "ids" },
};

/** A model with two outputs and a table of five rows. */
function constrain({ label }: Encoding) {
  if (label.type === "class" && label.classes.length !== 2) throw new Error("expected two classes");
  return [{ input: "id", below: 5, why: "the table" }];
}

const json = (line: string): string =>
  JSON.stringify(Object.fromEntries(line.split(",").map((cell, i) => [Object.keys(inputs)[i], cell])));
const good = ["a,red fox,1,2,0", "b,red hen,3,4,1", "a,hen,8,5,2"];
const badCells = ["c,new,oops,1,1", "d,newer,100,oops,4", "a,newest,200,1,7"];

describe.each([
  ["csv", "label,words,scaled,x,id\n", (line: string) => line, ["a,ragged", 'a,"stray"x,1,1,1', 'a,"open,1,1,1']],
  ["jsonl", "\n", json, ['{"label": "a"', "[1]", "text"]],
])("in %s", (format, header, lineOf, broken) => {
  const clean = write(header + good.map(lineOf).join("\n"));
  const bad = badCells.map(lineOf);
  const lines = [
    bad[0],
    lineOf(good[0]),
    broken[0],
    bad[1],
    broken[1],
    lineOf(good[1]),
    bad[2],
    broken[2],
    lineOf(good[2]),
  ];
  const dirty = (): string => write(header + lines.join("\n"));

  test("bad rows leave no trace", async () => {
    const [train, test] = [dirty(), dirty()];
    const expected = await load({ format, train: clean, test: clean }, inputs, { constrain });
    const found = await load({ format, train, test, maxBadRows: 12 }, inputs, { constrain });
    for (const key of ["encoding", "train", "test", "digest", "notes"] as const)
      expect(found[key]).toEqual(expected[key]);
    const places = [train, test].flatMap((file) => [2, 4, 5, 6, 8, 9].map((line) => `${file}, line ${line}`));
    expect(found.badRows.map((fault) => /^.*, line \d+/.exec(fault)![0]).sort()).toEqual(places.sort());
    expect(found.badRows).toContain(`${train}, line 8, column "id": expected an id below 5 (the table), found 7`);

    const resumed = await load({ format, train, maxBadRows: 6 }, inputs, { constrain, encoding: found.encoding });
    expect(resumed.digest).toBe(expected.digest);
    expect(await refusal(reread(found, test, ["x"]))).toContain(`${test}, line`);
  });

  test("one too many is refused, whichever files they are in", async () => {
    const data = { format, train: dirty(), validation: dirty(), maxBadRows: 11 };
    expect(await refusal(load(data, inputs, { constrain }))).toContain(
      "one more bad row than the 11 of data.maxBadRows",
    );
  });
});

test("a broken LIBSVM line does not widen the features", async () => {
  const data = { format: "libsvm", train: write("1 1:5\n0 9:x\n0 2:6\n"), maxBadRows: 1 };
  expect(plain((await load(data, { features: { type: "dense" } })).train).features).toEqual([5, 0, 0, 6]);
});

test("a broken CoNLL sentence is skipped whole", async () => {
  const data = { format: "conll", train: write("1 X\n\n2 X\n3\n\n4 X\n"), maxBadRows: 1 };
  const { train, badRows } = await load(data, { ids: { type: "ids", column: 0, sequence: true } });
  expect([plain(train).ids, badRows]).toEqual([[1, 4], [expect.stringContaining("line 4: expected 2 columns")]]);
});

test("a model that fits no better without the bad rows is refused for that", async () => {
  const train = write(`label,words,scaled,x,id\n${good.join("\n")}\nc,fox,1,1,1\n${badCells[1]}`);
  await expect(load({ format: "csv", train, maxBadRows: 9 }, inputs, { constrain })).rejects.toThrow("two classes");
});

test.each([inputs.scaled, inputs.x])("a file of nothing but bad rows is refused for %j", async (x) => {
  const message = await refusal(load({ format: "csv", train: write("x\nno\nnone\n"), maxBadRows: 9 }, { x }));
  expect(message).toMatch(/has no rows but bad ones.*\n.*line 3/);
});
