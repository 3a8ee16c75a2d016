// Memory does not grow with the data.
import { spawnSync } from "node:child_process";
import { expect, test } from "vitest";
import { MAIN, Workspace } from "../support/cli.js";

/** About 64 kB, with a word and a label that no other part has. */
const part = (index: number): string => `a rarewordnumber${index},${"x".repeat(64_000)},rarelabelnumber${index}\n`;
const PARTS = 2000;

const work = new Workspace({
  "rows.csv": `text,unread,label\n${Array.from({ length: PARTS }, (_, index) => part(index)).join("")}`,
  "job.yaml": `data: { format: csv, train: rows.csv }
inputs: { text: { type: text }, label: { type: class } }
layers:
  embed: { type: embedding, input: text, size: 2 }
  pool: { type: sequencePool, mode: mean }
  out: { type: fc, size: ${PARTS} }
cost: { type: crossEntropy, label: label }
optimizer: { type: adam, learningRate: 0.01 }
train: { passes: 1, batchSize: 256 }
`,
});

test("the words and labels that are learned do not keep a 128 MB file in a heap of 64", () => {
  const args = ["--max-old-space-size=64", MAIN, "train", "job.yaml", "--device", "cpu", "--out", "run"];
  const { status, stderr } = spawnSync(process.execPath, args, { cwd: work.path(), encoding: "utf8", timeout: 60_000 });
  expect(status, stderr).toBe(0);
});
