// Which files a stream takes, and when.
import { appendFileSync, closeSync, openSync, renameSync, rmSync, utimesSync, writeFileSync, writeSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { expect, onTestFinished, test } from "vitest";
import { openStream } from "../../dist/data/index.js";
import { MarkedRows } from "../../dist/data/stream/reader.js";
import { FileWatcher } from "../../dist/data/stream/watcher.js";
import { scratchFolder } from "../support/scratch.js";
import { load, plain } from "./support.js";

async function streamOf(files: Record<string, string>, options = {}, inputs: object = { x: { type: "dense" } }) {
  const dir = scratchFolder(files);
  const data = { format: "csv", dir, train: "*", follow: true, settleSeconds: 0, ...options };
  const { spec, encoding } = await load(data, inputs);
  const stream = await openStream({ spec, encoding, constraints: [] }, { files: [], faults: 0 }, false);
  onTestFinished(() => stream.close());
  async function next() {
    const { name, rows, faults, commit } = (await stream.next())!;
    commit();
    return { name, x: rows && plain(rows.dataset.source).x, faults };
  }
  /** The rows of the last segment, as a run that resumes within it gets them. */
  async function resumed() {
    const again = await openStream({ spec, encoding, constraints: [] }, JSON.parse(JSON.stringify(stream.state)), true);
    return plain((await again.next())!.rows!.dataset.source).x;
  }
  return { spec, next, resumed, path: (name: string) => join(dir, name) };
}

test("temporary, hidden and empty files are passed over, and one that is only touched is not taken again", async () => {
  const { next, path } = await streamOf({ "a.csv": "x\n1\n", "a.csv.tmp": "x\n2\n", ".a.csv": "x\n3\n", "b.csv": "" });
  expect(await next()).toEqual({ name: "a.csv", x: [1], faults: [] });
  utimesSync(path("a.csv"), 1, 1);
  writeFileSync(path("c.csv"), "x\n4\n");
  expect(await next()).toMatchObject({ name: "c.csv", x: [4] });
});

test.runIf(process.platform === "linux")(
  "a file that is open for writing waits, however long it is still",
  async () => {
    const { next, path } = await streamOf({ "a.csv": "x\n1\n" });
    await next();
    const writer = openSync(path("b.csv"), "w");
    writeSync(writer, "x\n12");
    writeFileSync(path("c.csv"), "x\n4\n");
    expect(await next()).toMatchObject({ name: "c.csv" });
    writeSync(writer, "34\n");
    closeSync(writer);
    expect(await next()).toMatchObject({ name: "b.csv", x: [1234] });
  },
);

test("a file that ends within a line is waited for longer", async () => {
  const { spec } = await streamOf({ "cut.csv": "x\n1", "whole.csv": "x\n1\n" });
  const watcher = new FileWatcher({ ...spec.data, settleSeconds: 10 });
  const settledAfter = async (unchangedMs: number) =>
    (await watcher.settled((await watcher.list()).map((file) => ({ ...file, unchangedMs })))).map(({ name }) => name);
  expect([await settledAfter(9000), await settledAfter(11_000), await settledAfter(31_000)]).toEqual([
    [],
    ["whole.csv"],
    ["cut.csv", "whole.csv"],
  ]);
});

test("a file that is mended is taken, and one that is rewritten is set aside", async () => {
  const { next, path } = await streamOf({ "a.csv": "x\n1\nbad\n", "b.csv": "y\n2\n" }, { maxBadRows: 3 });
  expect((await next()).faults).toHaveLength(1);
  expect((await next()).faults[0]).toMatch(/^b\.csv is set aside: .*no column "x"/);
  appendFileSync(path("a.csv"), "5\n");
  expect(await next()).toEqual({ name: "a.csv", x: [5], faults: [] });
  writeFileSync(path("b.csv"), "x\n22\n");
  expect(await next()).toMatchObject({ name: "b.csv", x: [22] });
  writeFileSync(path("a.csv"), "x\n7\n8\n5\n10\n11\n");
  expect((await next()).faults[0]).toMatch(/has been rewritten since 2 rows/);
});

test("a log that is rotated gives each row once, and a copy is a new file", async () => {
  const { next, path } = await streamOf({ "now.csv": "x\n1\n" });
  await next();
  appendFileSync(path("now.csv"), "2\n");
  renameSync(path("now.csv"), path("12.csv"));
  writeFileSync(path("now.csv"), "x\n3\n");
  writeFileSync(path("same.csv"), "x\n1\n");
  expect([await next(), await next(), await next()].map(({ name, x }) => `${name} ${x}`)).toEqual([
    "12.csv 2",
    "now.csv 3",
    "same.csv 1",
  ]);
});

test("nor do rows repeat when a log is copied and emptied, or compressed", async () => {
  const { next, path } = await streamOf({ "now.csv": "x\n1\n" });
  await next();
  writeFileSync(path("12.csv"), "x\n1\n2\n");
  writeFileSync(path("now.csv"), "x\n3\n");
  expect([await next(), await next()].map(({ name, x }) => `${name} ${x}`)).toEqual(["12.csv 2", "now.csv 3"]);
  writeFileSync(path("12.csv.gz"), gzipSync("x\n1\n2\n4\n"));
  expect(await next()).toEqual({ name: "12.csv.gz", x: [4], faults: [] });
});

test("a name is used again after its file has been deleted, or rotated out of the pattern", async () => {
  const { next, path } = await streamOf({ "now.csv": "x\n1\n" }, { train: "*.csv" });
  await next();
  renameSync(path("now.csv"), path("now.csv.1"));
  writeFileSync(path("now.csv"), "x\n22\n");
  expect(await next()).toEqual({ name: "now.csv", x: [22], faults: [] });
  writeFileSync(path("now.csv"), "x\n333\n");
  expect(await next()).toEqual({ name: "now.csv", x: [333], faults: [] });
  appendFileSync(path("now.csv"), "4\n");
  expect(await next()).toEqual({ name: "now.csv", x: [4], faults: [] });
});

test.for(["now.csv.1.gz", "now.csv.gz", "now-0131.csv.gz"])(
  "a log that is rotated to %s at once gives each row once",
  async (name) => {
    const { next, path } = await streamOf({ "now.csv": "x\n1\n" });
    await next();
    for (const [old, fresh] of [
      ["1\n2", 30],
      ["30\n31", 400],
    ]) {
      writeFileSync(path(name), gzipSync(`x\n${old}\n`));
      writeFileSync(path("now.csv"), `x\n${fresh}\n`);
      const rows = [await next(), await next()].flatMap(({ x }) => x);
      expect(new Set(rows)).toEqual(new Set([Number(String(old).split("\n")[1]), fresh]));
    }
  },
);

test("a compressed file whose name is a taken one's, but not its rows, is new", async () => {
  const { next, path } = await streamOf({ "now.csv": "x\n1\n" });
  await next();
  writeFileSync(path("now.csv.gz"), gzipSync("x\n2\n3\n"));
  expect(await next()).toMatchObject({ x: [2, 3] });
});

test("a run resumes within a file that has been compressed meanwhile", async () => {
  const { next, resumed, path } = await streamOf({ "now.csv": "x\n1\n2\n" });
  await next();
  rmSync(path("now.csv"));
  await expect(resumed()).rejects.toThrow("put it back");
  writeFileSync(path("now.csv.gz"), gzipSync("x\n1\n2\n3\n"));
  expect(await resumed()).toEqual([1, 2]);
});

test("a number that would overflow is a bad row", async () => {
  const inputs = { x: { type: "dense", standardize: true } };
  const { next, path } = await streamOf({ "a.csv": "x\n-1\n1\n" }, { maxBadRows: 1 }, inputs);
  await next();
  writeFileSync(path("b.csv"), "x\n1e25\n500\n");
  expect(await next()).toMatchObject({
    x: [500],
    faults: [expect.stringMatching(/b\.csv, line 2.*once standardized/)],
  });
});

test("a file may lack the column of an optional label", async () => {
  const inputs = { x: { type: "dense" }, y: { type: "dense", optional: true } };
  const { next, path } = await streamOf({ "a.csv": "x,y\n1,1\n" }, {}, inputs);
  await next();
  writeFileSync(path("b.csv"), "x\n2\n");
  expect(await next()).toEqual({ name: "b.csv", x: [2], faults: [] });
});

test("a file whose new rows were set aside goes on once they are mended", async () => {
  const { next, path } = await streamOf({ "a.csv": "x\n1\n" }, { maxBadRows: 1 });
  await next();
  appendFileSync(path("a.csv"), "bad\nworse\n2\n");
  expect((await next()).faults[0]).toMatch("set aside");
  writeFileSync(path("a.csv"), "x\n1\n2\n");
  expect(await next()).toEqual({ name: "a.csv", x: [2], faults: [] });
});

test("a reader that changes its position in place does not move the saved one", async () => {
  function* reader(_name: string, { position = { offset: 0 }, mark }) {
    yield { x: position.offset++ };
    mark(position);
  }
  const { spec, encoding } = await load(
    { format: "reader", reader, train: "topic", follow: true },
    { x: { type: "dense" } },
  );
  const stream = await openStream(
    { spec, encoding, constraints: [] },
    { files: [], position: { offset: 5 }, faults: 0 },
    false,
  );
  const segment = (await stream.next())!;
  expect(stream.state.position).toEqual({ offset: 5 });
  segment.commit();
  expect(stream.state.position).toEqual({ offset: 6 });
});

test.for([
  [
    function* () {
      yield { x: 1 };
    },
    "has ended without a call of mark",
  ],
  [
    function* (_name, { mark }) {
      yield { x: 1 };
      mark(undefined);
    },
    "expected a position that is JSON",
  ],
] as const)("a reader that marks wrongly is refused", async ([reader, message]) => {
  await expect(new MarkedRows(reader, "topic", undefined).take()).rejects.toThrow(message);
});
