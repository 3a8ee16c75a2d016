import { gzipSync } from "node:zlib";
import { expect, test, vi } from "vitest";
import { Random } from "../../dist/compute/index.js";
import { mapAhead } from "../../dist/data/io/prefetch.js";
import { groupRows } from "../../dist/data/formats/groups.js";
import { readOnThreads } from "../../dist/data/formats/libsvm.js";
import { chooseThreadCount } from "../../dist/data/formats/libsvm-scan.js";
import { readRows } from "../../dist/data/index.js";
import { limits } from "../../dist/data/limits.js";
import { concatRows } from "../../dist/data/rows.js";
import { WorkerClient } from "../../dist/util/worker-client.js";
import { load, refusal, write } from "./support.js";

const MiB = 2 ** 20;
const values = ["1", "0.25", "-0.1", "16777217", "1e-3", "+2.", "0.12345678901234567", "-0", "2e38"];

/** Lines of every kind, and what the good ones hold. Comments make up most of the bytes, since they are cheap to compare. */
function generate(seed: number, bytes: number, { padding = 2000, indexFrom = 0 } = {}) {
  const random = new Random("libsvm", seed);
  const pick = <T>(items: readonly T[]): T => items[random.below(items.length)];
  const [rows, errors] = [[] as { line: number; label: string; qid: string; pairs: number[][] }[], [] as number[]];
  let text = "";
  for (let line = 1; text.length < bytes; line++) {
    const kind = random.below(100);
    const [label, qid] = [pick(["0", "-1", "1.5"]), String(line >> 5)];
    let index = indexFrom - 1;
    const pairs = Array.from({ length: random.below(6) }, () => [(index += 1 + random.below(9)), pick(values)]);
    if (kind === 0) pairs.reverse();
    const words = [label, `qid:${qid}`, ...pairs.map((pair) => pair.join(":"))].join(pick([" ", "\t", "  "]));
    if (kind === 1) text += pick([" ", "# a comment"]);
    else if (kind === 2) {
      text += `${words} ${pick(["7", "99:x", "99:1 99:2"])}`;
      errors.push(line);
    } else {
      text += `${words} #${kind === 3 ? "é" : ""}${"-".repeat(random.below(padding))}`;
      rows.push({ line, label, qid, pairs: pairs.map((pair) => pair.map(Number)) });
    }
    text += pick(["\n", "\r\n", "\r"]);
  }
  return { text, rows, errors };
}

const lineIn = (place: string): number => Number(/, line (\d+)/.exec(place)![1]);
const pairsIn = ({ pairs, first, end }): number[][] =>
  Array.from({ length: end - first }, (_, at) => [pairs.indices[first + at], pairs.values[first + at]]);

/** All that each chunk tells, and the error after the last. */
async function read(path: string, threads: number) {
  const chunks = [];
  try {
    for await (const chunk of readOnThreads(path, {}, threads)) {
      const rows = chunk.rows.map(([label, cell, qid], row) => ({
        line: lineIn(chunk.locate(row, 0)),
        label,
        qid,
        pairs: pairsIn(cell),
      }));
      chunks.push({ rows, errors: chunk.errors, texts: rows.map((_, row) => chunk.text(row, 1)) });
    }
    return { chunks };
  } catch (error) {
    return { chunks, error: (error as Error).message };
  }
}

const threadsAlive = (): number => (process.report.getReport() as { workers: unknown[] }).workers.length;

test.each([
  [1, ".txt"],
  [2, ".gz"],
])("threads give the same chunks, which hold what was written: seed %i, %s", async (seed, extension) => {
  const { text, rows, errors } = generate(seed, 12 * MiB);
  const path = write(extension === ".gz" ? gzipSync(text, { level: 1 }) : text, extension);
  const threaded = await read(path, 3);
  // Where gzip's reads end depends on how fast they are taken.
  const settled = ({ chunks }) => (extension === ".gz" ? chunks.flatMap(({ texts }) => texts) : chunks);
  expect(settled(threaded)).toEqual(settled(await read(path, 0)));
  expect(threaded.error).toBeUndefined();
  expect(threaded.chunks.flatMap((chunk) => chunk.rows)).toEqual(rows);
  expect(threaded.chunks.flatMap((chunk) => chunk.errors.map(lineIn))).toEqual(errors);
});

test.each([
  ["an over-long line", Buffer.alloc(limits.lineLength + 1, "1"), "line 4501: the line is longer than the limit"],
  ["bytes that are not UTF-8", Buffer.of(0xff), "expected UTF-8 text"],
])("%s is refused in its turn, and the threads end", async (_, bad, message) => {
  const good = Buffer.from(`1 2:3 #${"-".repeat(1500)}\n`.repeat(4500));
  const path = write(Buffer.concat([good, bad, Buffer.from("\n"), good]));
  const threaded = await read(path, 2);
  expect(threaded.error).toContain(message);
  expect(threaded).toEqual(await read(path, 0));
  expect(threadsAlive()).toBe(0);
});

test("lines that are longer than a read, or as short and full as can be, fit", async () => {
  const long = Array.from({ length: 300_000 }, (_, index) => `${index}:1`).join(" ");
  const path = write(`${"1\n".repeat(MiB)}${"1:1\n".repeat(MiB / 2)}0 ${long}`);
  let [rows, entries] = [0, 0];
  for await (const chunk of readOnThreads(path, {}, 2)) {
    rows += chunk.rows.length;
    for (const [, { pairs, first, end }] of chunk.rows)
      for (let at = first; at < end; at++) entries += pairs.values[at];
  }
  expect([rows, entries]).toEqual([1.5 * MiB + 1, MiB / 2 + 300_000]);
});

test("groups outlast the reads that their rows came from", async () => {
  const { text, rows } = generate(3, 12 * MiB);
  const chunks = [];
  for await (const chunk of groupRows(readOnThreads(write(text), { groupBy: "qid" }, 2), "qid")) chunks.push(chunk);
  const cells = chunks.flatMap((chunk) => chunk.rows.flatMap(([, features]) => features));
  expect(cells.map(pairsIn)).toEqual(rows.map(({ pairs }) => pairs));
});

test("threads end when the reader is abandoned", async () => {
  let most = 0;
  for await (const chunk of readOnThreads(write(generate(4, 8 * MiB).text), {}, 2)) {
    if (lineIn(chunk.locate(0, 0)) < 6000) continue;
    await vi.waitFor(() => expect((most = threadsAlive())).toBe(2), 30_000);
    break;
  }
  expect([most, threadsAlive()]).toEqual([2, 0]);
});

test.each([
  [0, {}],
  [1, { memoryMiB: 0.05 }],
])("a large file gives a sparse input its entries, with indexFrom %i and %j", async (indexFrom, data) => {
  const { text, rows, errors } = generate(5, 33 * MiB, { padding: 8000, indexFrom });
  const inputs = { features: { type: "sparse", indexFrom } };
  const source = { format: "libsvm", train: write(text), ...data };
  const { train, badRows } = await load({ ...source, maxBadRows: errors.length }, inputs);
  const entries = rows.flatMap(({ pairs }) => pairs.toSorted(([a], [b]) => a - b));
  const bits = new Uint32Array(Float32Array.from(entries, ([, value]) => value).buffer);
  const { values: words, starts } = train.values.features;
  expect([...words]).toEqual(entries.flatMap(([index], at) => [index - indexFrom, bits[at]]));
  expect(rows.map((_, row) => starts[row + 1] - starts[row])).toEqual(rows.map(({ pairs }) => pairs.length));
  expect(badRows.map(lineIn)).toEqual(errors);
  expect(lineIn(await refusal(load(source, inputs)))).toBe(errors[0]);
});

test("rows that are all plain are kept, though their reader's memory is filled again", async () => {
  const count = 30_000;
  const line = (row: number): string => `1 ${Array.from({ length: 100 }, (_, at) => `${row + at}:1`).join(" ")}\n`;
  const train = write(Array.from({ length: count }, (_, row) => line(row)).join(""));
  const loaded = await load({ format: "libsvm", train }, { features: { type: "sparse" } });
  const pieces = [];
  for await (const piece of readRows(loaded.spec, loaded.encoding, train, { inputs: ["features"] })) pieces.push(piece);
  const expected = (at: number): number => (at % 2 ? 0x3f800000 : Math.floor(at / 200) + (at % 200) / 2);
  for (const rows of [loaded.train, concatRows(pieces)]) {
    const words = rows.values.features.values;
    expect([words.length, words.findIndex((word, at) => word !== expected(at))]).toEqual([200 * count, -1]);
  }
});

test("a small file starts no thread", async () => {
  expect(await chooseThreadCount(write("1 1:1\n".repeat(MiB)))).toBe(0);
});

test("a thread that fails refuses what it was asked, and all that follows", async () => {
  const thread = new WorkerClient(new URL("data:text/javascript,throw new Error('no memory')"), "a thread");
  await expect(thread.call(1)).rejects.toThrow("no memory");
  await expect(thread.call(2)).rejects.toThrow("no memory");
  await thread.close();
});

test("no more work is under way than is allowed", async () => {
  let started = 0;
  async function* items() {
    yield* [0, 1, 2, 3, 4];
  }
  const seen = [];
  for await (const item of mapAhead(
    items(),
    async (one) => (started++, one),
    () => 2,
  ))
    seen.push([item, started]);
  expect(seen.join(" ")).toBe("0,3 1,4 2,5 3,5 4,5");
});

test("work that has begun is over by the time that its reader has left", async () => {
  const finished = [];
  async function* items() {
    yield* [0, 1, 2];
  }
  const work = (one: number) => new Promise((done) => setTimeout(() => done(finished.push(one)), 20 * one));
  for await (const _ of mapAhead(items(), work)) break;
  expect(finished).toEqual([0, 1]);
});
