// The time of an exact search: the top 100 of a million candidates of width 64, through loadModel, on one CPU thread.
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { loadModel, train } from "../dist/api/index.js";

const COUNT = 1_000_000;
const TOP = 100;
const ids = (count) => Array.from({ length: count }, (_, i) => i);
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

const job = {
  inputs: { user: { type: "ids", below: 64 }, item: { type: "ids", below: COUNT } },
  layers: {
    users: { type: "embedding", input: "user", size: 64 },
    items: { type: "embedding", input: "item", size: 64, sparse: true },
  },
  cost: { type: "inBatchSoftmax", input: ["users", "items"], item: "item" },
  optimizer: { type: "sgd", learningRate: 0.1 },
  train: { batchSize: 64 },
};

const folder = mkdtempSync(join(tmpdir(), "scull-search-"));
try {
  const out = join(folder, "run");
  const candidates = join(folder, "items.csv");
  await train(job, { out, device: "cpu", data: { train: { user: ids(64), item: ids(64) } } });
  writeFileSync(candidates, `item\n${ids(COUNT).join("\n")}\n`);
  const started = performance.now();
  const model = await loadModel(out, { candidates, threads: 1 });
  console.log(`Loaded in ${((performance.now() - started) / 1000).toFixed(1)} s`);
  for (const rows of [1, 32]) {
    const queries = ids(rows).map((user) => ({ user }));
    const times = [];
    while (times.length < 21) {
      const start = performance.now();
      await model.predictMany(queries, { top: TOP });
      times.push((performance.now() - start) / rows);
    }
    console.log(`${median(times).toFixed(1)} ms a query, in calls of ${rows}`);
  }
  await model.dispose();
} finally {
  rmSync(folder, { recursive: true });
}
