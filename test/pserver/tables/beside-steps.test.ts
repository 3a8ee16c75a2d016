// What reads a table while steps change it: early pulls, and snapshots.
import { describe, expect, onTestFinished, test } from "vitest";
import { openDevice, Random, range, Variable } from "../../../dist/compute/index.js";
import { optimizerSchema, ownersOf, RECORD_HEAD, SparseTable, TIME_ZERO } from "../../../dist/optimizers/index.js";
import { CopyOnWriteSnapshot } from "../../../dist/optimizers/tables/snapshot.js";
import { describeWithWebGpu } from "../../support/programs.js";

const SHARD = { index: 1, count: 3 };
const SHAPES = {
  "an array": { rows: 3000 },
  "a table that evicts": { capacity: 768 },
  "a table that counts": { capacity: 768, evict: "lfu" },
  "a table that admits and expires": { capacity: 1536, admitAfter: 2, expireAfter: 4 },
} as const;

async function tableOn(kind: "cpu" | "webgpu", options: object, size: number) {
  const device = await openDevice(kind, { threads: 2 });
  onTestFinished(() => device.close());
  const shape = { name: "table", size, ...options };
  const optimizer = optimizerSchema.parse({ type: "adagrad", learningRate: 0.1, weightDecay: 0.01 });
  const settings = { optimizer, seed: 1, earlierSteps: 0, scheduleStart: TIME_ZERO };
  const table = await SparseTable.create(device, shape, settings, SHARD);
  const scaleAndProceed = new Variable([2]);
  await device.allocate([scaleAndProceed]);
  device.write(scaleAndProceed, Float32Array.of(1, 1));
  const random = new Random("beside", size);
  const all = Uint32Array.from(range(3000).flatMap((id) => [id, 0]));
  const own = range(3000).filter(
    (id) => ownersOf(shape, SHARD.count, all.subarray(2 * id, 2 * id + 2))[0] === SHARD.index,
  );
  const draw = () => Uint32Array.from(own.filter(() => random.below(6) === 0).flatMap((id) => [id, 0]));
  const clock = { step: 0, pass: 0 };
  async function step() {
    const keys = draw();
    const counts = new Uint32Array(keys.length / 2).fill(1);
    const values = new Float32Array(counts.length * size).map(() => random.uniform());
    await table.apply([{ keys, counts, values }], { ...clock }, scaleAndProceed);
    clock.step++;
  }
  return { table, draw, step, clock, own };
}

for (const [kind, group] of [
  ["cpu", describe],
  ["webgpu", describeWithWebGpu],
] as const)
  group(`on ${kind}`, () => {
    const shapes = Object.entries(SHAPES).filter(([name]) => kind === "cpu" || name.includes("evicts"));
    test.for(shapes)("rows of %s that are read ahead and corrected are those after the step", async ([, options]) => {
      const size = 3;
      const { table, draw, step, clock } = await tableOn(kind, options, size);
      let [read, corrected] = [0, 0];
      while (clock.step < 10) {
        const [keys, next] = [draw(), { step: clock.step + 1, pass: 0 }];
        const [early, late] = [0, 1].map(() => new Float32Array((keys.length / 2) * size));
        const changed = await table.readAhead(keys, next, early);
        await step();
        await table.read(keys, next, true, late);
        const indices = await changed();
        for (const row of indices) early.set(late.subarray(row * size, (row + 1) * size), row * size);
        expect(early).toEqual(late);
        [read, corrected] = [read + keys.length / 2, corrected + indices.length];
      }
      expect(corrected).toBeLessThan(read / 2);
    });
  });

test.for(Object.entries(SHAPES))("a snapshot of %s holds one step, however many follow", async ([, options]) => {
  const { table, step, own } = await tableOn("cpu", options, 2000);
  for (const _ of range(3)) await step();
  const recordsIn = (page: Uint32Array, words: number) =>
    range(page.length / words).map((i) => page.slice(i * words, (i + 1) * words));
  const expected = table.stores.map((store) => {
    const atRest = new CopyOnWriteSnapshot(store);
    const records = Array.from(atRest.pages(), (page) => recordsIn(page, atRest.recordWords)).flat();
    atRest.close();
    return records;
  });
  const [rows] = expected;
  const stored = await table.stores[0].readRows(Uint32Array.from(rows.flatMap(([low, high]) => [low, high])));
  expect(
    Buffer.concat(rows.map((record) => Buffer.from(record.buffer, 4 * RECORD_HEAD))).equals(
      Buffer.from(stored.values.buffer),
    ),
  ).toBe(true);
  if ("rows" in options) expect(rows.map(([id]) => id)).toEqual(own);

  const snapshots = table.stores.map((store) => new CopyOnWriteSnapshot(store));
  for (const [i, snapshot] of snapshots.entries()) {
    const found: Uint32Array[] = [];
    await step();
    expect(snapshot.loggedBytes).toBeGreaterThan(0);
    for (const page of snapshot.pages()) {
      found.push(...recordsIn(page, snapshot.recordWords));
      if (found.length % 2 === 0) await step();
    }
    expect([found.length, snapshot.loggedBytes]).toEqual([snapshot.records, 0]);
    const bytesOf = (records: Uint32Array[]) =>
      Buffer.concat(
        ("rows" in options ? records : records.toSorted(([a], [b]) => a - b)).map(({ buffer }) => Buffer.from(buffer)),
      );
    expect(bytesOf(found).equals(bytesOf(expected[i]))).toBe(true);
  }
});
