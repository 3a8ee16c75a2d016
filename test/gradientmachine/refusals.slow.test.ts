// A wrong model, or a label that its cost cannot use, is refused with its line before anything starts.
import { existsSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { loadJob } from "../../dist/job/index.js";
import { Preparer } from "../../dist/trainer/preparation.js";
import { Workspace } from "../support/cli.js";

const rows = [0, 1].map((i) => ({
  x: [i, 2],
  sign: 2 * i - 1,
  kind: i,
  frames: [[i], [1], [2]],
  tags: ["a", "a", "ab"[i]],
}));
const work = new Workspace({ "rows.jsonl": rows.map((row) => JSON.stringify(row)).join("\n") });

const job = (layers: string, cost: string, more = "") => `data: { format: jsonl, train: rows.jsonl }
inputs: { x: { type: dense }, sign: { type: dense }, kind: { type: class }, frames: { type: dense, sequence: true }, tags: { type: class, sequence: true } }
optimizer: { type: sgd }
layers: { ${layers} }
cost: { ${cost} }
${more}`;
const fc = (input: string, size: number) => `out: { type: fc, input: ${input}, size: ${size} }`;
const KIND = "type: crossEntropy, label: kind";
const GROUP =
  "g: { type: recurrentGroup, input: frames, memories: { h: { of: cel, size: 2 } }, step: { cell: { type: gruStep, input: [frames, h] } } }";

test.for<[string, string, RegExp]>([
  ["kind", job(fc("x", 2), "type: huber, label: kind"), /yaml:5:\d+: cost\.label: expected a dense input/],
  ["tokens", job(fc("frames", 2), KIND), /yaml:4:\d+: layers\.out: .*add a sequencePool/],
  ["weights", job(fc("x", 2), `${KIND}, classWeights: [0, 0]`), /yaml:5:\d+: cost\.classWeights: .*above 0/],
  ["memory", job(GROUP, "type: crf, label: tags"), /yaml:4:\d+: layers\.g\.memories\.h\.of: .*did you mean "cell"/],
  [
    "block",
    job("a: { type: block, input: x, block: b }", KIND, "blocks: { b: { layers: { c: { type: block, block: b } } } }"),
    /yaml:6:\d+: blocks\.b\.layers\.c\.block: .*none holds itself/,
  ],
  [
    "tensor",
    job(fc("x", 2), KIND, "parameters: { out.wieght: { l1: 1 } }"),
    /yaml:6:\d+: .*did you mean "out\.weight"/,
  ],
  [
    "uniform",
    job(fc("x", 2), KIND, "parameters: { out: { initializer: { type: uniform, low: 2 } } }"),
    /yaml:6:\d+: .*low to be at most high/,
  ],
  [
    "sign",
    job(fc("x", 1), "type: multiLabel, label: sign"),
    /line 1, column "sign": expected a number from 0 to 1 \(the label of multiLabel\), found -1/,
  ],
  [
    "alignment",
    job(fc("frames", 3), "type: ctc, label: tags"),
    /line 1, column "tags": .*fit the length of frames, 3 .*found 3 \+ 2/,
  ],
])("%s", async ([name, text, message]) => {
  work.write(`${name}.yaml`, text);
  const command = work.scull(`train ${name}.yaml --json`);
  expect(await command.fails(2)).toMatch(message);
  expect(command.events).toEqual([]);
  expect(existsSync(work.path("runs"))).toBe(false);
});

test("random labels and row weights lie where their cost needs them", async () => {
  const one = { type: "dense", shape: [1] };
  const random = {
    data: { format: "random", rows: 50 },
    inputs: { x: one, label: one, importance: one },
    layers: { out: { type: "fc", size: 1 } },
    cost: { type: "multiLabel", label: "label", rowWeight: "importance" },
    optimizer: { type: "sgd" },
  };
  work.write("random.json", JSON.stringify(random));
  await work.scull("train random.json --out random").succeeds();

  const jobFile = work.path("random.json");
  const preparer = new Preparer(await loadJob(jobFile, []));
  onTestFinished(() => preparer.close());
  const { train } = await preparer.loadData({ jobFile, overrides: [], device: "cpu" });
  const drawn: Record<string, number[]> = { x: [], label: [], importance: [] };
  for await (const { values } of train.pieces())
    for (const [name, list] of Object.entries(drawn)) list.push(...(values[name] as Float32Array));
  // All three are normal draws, which only the cost's inputs have clamped.
  const { x, label, importance } = drawn;
  expect(Math.min(...x)).toBeLessThan(0);
  expect([Math.min(...label), Math.max(...label)]).toEqual([0, 1]);
  expect(label.some((value) => value > 0 && value < 1)).toBe(true);
  expect(Math.min(...importance)).toBe(0);
  expect(Math.max(...importance)).toBeGreaterThan(1);
});
