// `scull describe`, and the phases of `scull time`.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { describeJob, parseOverride } from "../../dist/trainer/index.js";
import { Command, Workspace } from "../support/cli.js";
import { heartFiles } from "../support/runs.js";

const root = join(import.meta.dirname, "../..");
const work = new Workspace(heartFiles);
const described = (example: string, ...set: string[]) =>
  describeJob(join(root, "examples", example, "job.yaml"), set.map(parseOverride));

test("describe prints what the manual shows", async () => {
  const { stdout } = await new Command(root, ["describe", "examples/digits/job.yaml"]).succeeds();
  expect(readFileSync(join(root, "docs/reports.md"), "utf8")).toContain(`\`\`\`text\n${stdout}\`\`\``);
});

test("describe --json counts the weights, and Adam's two moments, and writes nothing", async () => {
  const [before, command] = [
    readdirSync(work.path()),
    new Command(work.path(), ["describe", "job.yaml", "--json", "--set", "layers.hidden.size=10"]),
  ];
  await command.succeeds();
  const { parameters, bytes, layers } = await command.event("description");
  expect([parameters, bytes]).toMatchObject([151, { weights: 604, gradients: 604, optimizerState: 1208, tables: 0 }]);
  expect(layers[1]).toMatchObject({
    name: "hidden",
    shape: [10],
    inputs: ["features"],
    tensors: [{ name: "hidden.weight", shape: [10, 13] }, { shape: [10] }],
  });
  expect(readdirSync(work.path())).toEqual(before);
});

test("a step's memory follows the batch, and one too large for the CPU is named", async () => {
  const [small, large] = [await described("digits"), await described("digits", "train.batchSize=1024")];
  // Backward needs the convolution's output.
  expect(small.bytes.step).toBeGreaterThan(64 * 32 * 8 * 8 * 4);
  expect(large.bytes.step! - small.bytes.step!).toBeGreaterThan(960 * 32 * 8 * 8 * 4);
  const vast = await described("digits", "layers.hidden.size=4000000");
  expect([vast.bytes.step, vast.parameters]).toEqual([null, 320 + 523 * 4e6 + 10]);
  expect(vast.notes.at(-1)).toMatch(/could not be planned: .*hidden/);
});

test("an outline has a recurrent group's memory and step, and a cost's own weights", async () => {
  const { layers } = await described("translation");
  expect(layers.find(({ type }) => type === "memory")).toMatchObject({
    name: "decoder.state",
    inputs: ["summary", "decoder.cell"],
    shape: [128],
    sequence: true,
  });
  expect((await described("tagging")).layers.at(-1)).toMatchObject({ role: "cost", parameters: 13 * 13 + 2 * 13 });
});

test.for([
  ["", ["host", "device"]],
  ["--trainers 2 --pservers 1", ["host", "wire", "device", "waiting"]],
  ["--trainers 2 --set cluster.mode=allReduce", ["host", "wire", "device", "waiting"]],
] as const)("time %s has phases that fill its steps, and a trace of them", async ([flags, expected]) => {
  const command = work.scull(`time job.yaml --json --profile --trace trace.json --overwrite ${flags}`);
  await command.succeeds();
  const { phases }: Record<string, Record<string, number>> = await command.event("time");
  expect(Object.keys(phases).filter((phase) => phases[phase] > 0)).toEqual(expected);

  const { traceEvents }: { traceEvents: Record<string, any>[] } = JSON.parse(
    readFileSync(work.path("trace.json"), "utf8"),
  );
  const [steps, stretches] = [true, false].map((isStep) =>
    traceEvents.filter(({ ph, name }) => ph === "X" && name.startsWith("step") === isStep),
  );
  expect(new Set(stretches.map(({ name }) => name))).toEqual(new Set(expected));
  const lengthOf = (slices: Record<string, any>[]) => slices.reduce((sum, { dur }) => sum + dur, 0);
  expect(lengthOf(stretches)).toBeCloseTo(lengthOf(steps), 0);
});

test.for([
  ["--trace new.json", "--trace needs --profile"],
  ["--profile --trace job.yaml", "job.yaml exists"],
])("time %s is refused", async ([flags, message]) => {
  expect(await work.scull(`time job.yaml ${flags}`).fails(2)).toContain(message);
});
