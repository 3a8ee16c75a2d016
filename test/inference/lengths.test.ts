// Rows are predicted in batches of similar length, with the results of one padded batch.
import { expect, onTestFinished, test } from "vitest";
import { openDevice, range } from "../../dist/compute/index.js";
import { loadPredictor } from "../../dist/inference/index.js";
import { LengthBatcher } from "../../dist/inference/length-batcher.js";
import { Workspace } from "../support/cli.js";
import { trainHere } from "../support/runs.js";
import { attentionFiles, lettersFiles } from "../api/serving/support.js";

const work = new Workspace({ ...attentionFiles, ...lettersFiles });

const times = (count: number, length: number): number[] => Array(count).fill(length);

test.for<[string, number, number[], string[]]>([
  ["one long row runs alone", 8, times(32, 5).with(7, 1000), ["1 × 1000", "32 × 5"]],
  ["long rows keep to the budget", 8, times(9, 1000), ["4 × 1000", "4 × 1000", "1 × 1000"]],
  ["a row past the budget runs too", 8, [5000, 5000], ["1 × 5000", "1 × 5000"]],
  ["rows as long as training's fill a batch", 1000, times(32, 1000), ["32 × 1000"]],
  ["short rows of any lengths share a batch", 8, range(32), ["32 × 31"]],
  ["spare places go to shorter rows", 8, [5, 600, 700, 9, 800], ["4 × 800", "8 × 5"]],
  ["rows with no sequence fill a batch", 0, times(20, 0), ["32 × 0"]],
])("%s", async ([, longest, lengths, expected]) => {
  const batches: string[] = [];
  const batcher = new LengthBatcher(32, longest, (rows) => rows);
  const results = await batcher.map(lengths, { batchSize: lengths.length }, async (rows, _, chosen) => {
    batches.push(`${rows} × ${Math.max(...Array.from(chosen, (row) => lengths[row]))}`);
    return [...chosen];
  });
  expect([batches, results]).toEqual([expected, range(lengths.length)]);
});

test.for([
  ["a model that draws noise", "attention", "good bad ", {}, [200, 4]],
  ["a model that samples text", "letters", "ab ", { temperature: 1, maxLength: 3 }, undefined],
] as const)("%s gives each row the bits that it has alone", async ([, name, words, generate, batches]) => {
  await trainHere(work, name, { job: `${name}.json` });
  const device = await openDevice("cpu", { threads: 1 });
  onTestFinished(() => device.close());
  const { predictor: model } = await loadPredictor(work.path(name), device, {});
  const rows = range(model.capacity).map((i) => ({ text: words.repeat(i === 1 ? 100 : 1 + (i % 2)) }));
  const lengths: number[] = [];
  const together = await model.predictRecords(rows, 0, generate, { onBatch: (length) => lengths.push(length) });
  if (batches) expect(lengths).toEqual(batches);
  for (const [i, row] of rows.entries()) expect(await model.predictRecords([row], i, generate)).toEqual([together[i]]);
});
