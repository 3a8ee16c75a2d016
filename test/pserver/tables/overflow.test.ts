// What a run says of the rows that its hash tables had no room for.
import { describe, expect, test } from "vitest";
import { range } from "../../../dist/compute/index.js";
import { trainTogether } from "../support.js";
import { type Event, Workspace } from "../../support/cli.js";
import { describeWithWebGpu } from "../../support/programs.js";
import { trainHere } from "../../support/runs.js";
import { clicks, csv, embed, JOB } from "./support.js";

const work = new Workspace({
  "job.yaml": JOB,
  "clicks.csv": csv(clicks(1500, 100_000)),
  "distinct.csv": csv(range(450).map((id) => `${id},${id},${id % 2}\n`)),
});

/** Batches of 200, 200 and 50 new ids. */
const distinct = [`data.train=${work.path("distinct.csv")}`, "train={batchSize: 200}"];

function totalsIn(events: Event[]): Record<string, number> {
  const { shards } = events.find(({ event }) => event === "table")!;
  return Object.fromEntries(
    ["rows", "evicted", "refused"].map((key) => [key, shards.reduce((sum, shard) => sum + shard[key], 0)]),
  );
}

function testCounts(device: "cpu" | "webgpu"): void {
  test("each new id is held, evicted or refused", async () => {
    const events = await trainHere(work, `one-bucket-${device}`, {
      set: [embed("capacity: 128"), ...distinct],
      device,
    });
    expect(totalsIn(events)).toEqual({ rows: 128, evicted: 128 + 50, refused: 72 + 72 });
  });
}
describe("on the CPU", () => testCounts("cpu"));
describeWithWebGpu("on WebGPU", () => testCounts("webgpu"));

test.for(["capacity: 4096", "capacity: 4096, expireAfter: 1", "sparse: true"])(
  "a table with %s loses nothing for want of room",
  async (options) => {
    const events = await trainHere(work, "roomy", { set: [embed(options), ...distinct], reuse: "overwrite" });
    expect(totalsIn(events)).toMatchObject({ evicted: 0, refused: 0 });
  },
);

test("rows that do not fit when they are loaded are no part of the counts", async () => {
  await trainHere(work, "large", { set: [embed("capacity: 4096"), ...distinct] });
  work.write("one.csv", csv(["900,900,0\n", "900,900,1\n"]));
  const set = [embed("capacity: 128"), `data.train=${work.path("one.csv")}`];
  expect(totalsIn(await trainHere(work, "small", { set, init: "large" }))).toEqual({
    rows: 128,
    evicted: 1,
    refused: 0,
  });
});

test("the counts of three servers add up to those of one process", async () => {
  const set = [embed("capacity: 384, evict: lfu"), "train.batchSize=300", "cluster.slices=2"];
  const alone = totalsIn(await trainHere(work, "alone", { set }));
  expect(Math.min(alone.evicted, alone.refused)).toBeGreaterThan(0);
  const cluster = { mode: "sync", trainers: 2, servers: 3 };
  expect(totalsIn(await trainTogether(work, "together", cluster, { set }))).toEqual(alone);
});

test("a person is told the counts, and what to raise", async () => {
  const job = JOB.replace("clicks.csv", "distinct.csv").replace("passes: 2, batchSize: 32", "batchSize: 200");
  work.write("full.yaml", job.replace("size: 4", "size: 4, capacity: 128"));
  const { stdout } = await work.scull("train full.yaml --out printed").succeeds();
  expect(stdout).toMatch(/embed.weight .* 178 rows evicted, 144 new ids refused.* raise its `capacity`/);
});
