// `admitAfter` counts rows of the data, however many passes, stops and runs there are.
import { cpSync } from "node:fs";
import { expect, test } from "vitest";
import { openSaved, save } from "../../../dist/checkpoint/saved.js";
import { trainTogether } from "../support.js";
import { Workspace } from "../../support/cli.js";
import { areIdentical, factsOf, type Options, trainHere } from "../../support/runs.js";
import { clicks, csv, embed, JOB, keysOf } from "./support.js";

const work = new Workspace({ "job.yaml": JOB });
let files = 0;

/** Settings for ordered passes, a row at a time, over rows that each have one of `ids` and the id 0. */
function over(ids: number[], passes: number, options = ""): string[] {
  const name = `rows-${files++}.csv`;
  work.write(name, csv(ids.map((id, i) => `${id},0,${i % 2}\n`)));
  return [
    embed(`capacity: 128, admitAfter: 3, ${options}`),
    `data.train=${work.path(name)}`,
    `train={passes: ${passes}, batchSize: 1, shuffle: false}`,
  ];
}

async function admitted(out: string, options: Options): Promise<number[]> {
  await trainHere(work, out, options);
  return (await keysOf(work.path(out))).filter((id) => id !== 0);
}

test("an id that has too few rows is not admitted in any pass", async () => {
  expect(await admitted("few", { set: over([1, 2, 3, 2, 3, 3], 7) })).toEqual([3]);
});

test.for([1, 2, 4])("days of %i passes add up their rows", async (passes) => {
  const [monday, tuesday, wednesday] = ["monday", "tuesday", "wednesday"].map((day) => `${day}-${passes}`);
  expect(await admitted(monday, { set: over([1, 1, 2, 3, 4, 4], passes) })).toEqual([]);
  expect(await admitted(tuesday, { set: over([1, 2, 3, 3, 5], passes), init: monday })).toEqual([1, 3]);
  expect(await admitted(wednesday, { set: over([2, 4, 5], passes), init: tuesday })).toEqual([1, 2, 3, 4]);
});

test("an id whose row has expired earns another in a later pass", async () => {
  // Each pass admits id 1 at its last step but one, and the next drops it before it comes again.
  const ids = [5, 6, 7, 1, 1, 1, 8];
  expect(await admitted("expired", { set: over(ids, 3, "expireAfter: 2") })).toEqual([1]);
});

test("a run that is stopped within each pass, and goes on with servers, ends with the unbroken bits", async () => {
  work.write("clicks.csv", csv(clicks(640, 2000)));
  const set = [embed("capacity: 128, admitAfter: 3, expireAfter: 6"), "train.passes=3"];
  for (const pass of [0, 1, 2]) {
    const stop = new AbortController();
    const reuse = pass > 0 ? "resume" : undefined;
    const watch: Options["watch"] = (event) => event.event === (pass === 0 ? "start" : "pass") && stop.abort();
    await trainHere(work, "broken", { set, reuse, watch, signal: stop.signal });
    expect((await factsOf(work.path("broken"), "checkpoint")).position).toMatchObject({ pass, batch: 1 });
  }
  await trainTogether(work, "broken", { mode: "sync", trainers: 1, servers: 2 }, { set, reuse: "resume" });
  await trainHere(work, "unbroken", { set });
  expect(await areIdentical(work.path("broken"), work.path("unbroken"))).toBe(true);
});

test("a checkpoint whose candidates have only a count resumes, and serves for --init", async () => {
  const ids = [1, 1, 2];
  await trainHere(work, "new", { set: over(ids, 1) });
  cpSync(work.path("new"), work.path("old"), { recursive: true });
  const { metadata, tensors } = await openSaved(work.path("new", "checkpoint.safetensors"), "checkpoint");
  const kept = [...tensors.tensors]
    .filter(([name]) => !/candidates\.(recount|pass)$/.test(name))
    .map(([name, { shape, dtype }]) => ({
      name,
      shape,
      dtype,
      async *chunks() {
        yield new Uint8Array(await tensors.slice(name, dtype));
      },
    }));
  expect(kept).toHaveLength(tensors.tensors.size - 2);
  await save(work.path("old", "checkpoint.safetensors"), "checkpoint", metadata, kept);
  await tensors.close();

  expect(await admitted("next", { set: over([1, 2], 2), init: "old" })).toEqual([1]);
  const set = [...over(ids, 4), `data.train=${metadata.job.data.train}`];
  expect(await admitted("old", { set, reuse: "resume" })).toEqual([]);
});
