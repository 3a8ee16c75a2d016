// Whole models that record.py ran in PyTorch, here padded and cut into slices.
import { expect } from "vitest";
import * as t from "../../../dist/compute/index.js";
import {
  batchOf,
  chunks,
  expectClose,
  machineWith,
  networkOf,
  outputsOf,
  scoresOf,
  sum,
  trainingOn,
} from "../support.js";
import { ownAttention } from "./own-attention.js";
import recorded from "./recorded.json" with { type: "json" };
import { wave } from "./support.js";

export const recordedModels = recorded.models.map((model) => [model.title, model] as const);

const key = (name: string) => sum([...Buffer.from(name)]) % 97;

function inputOf(name: string, { rows, lengths, ...spec }) {
  const counts: number[] = lengths ?? [1, 1, 1];
  const waves = () => {
    const items = chunks([...wave(sum(counts) * spec.shape[0], key(name))], spec.shape[0]);
    return counts.map((count) => items.splice(0, count));
  };
  return { name, spec: { dtype: "float32", divideBy: 1, sequence: Boolean(lengths), ...spec }, rows: rows ?? waves() };
}

/** JSON holds no code, so a recording only names a user's layer. */
const withCode = (layers: object) =>
  Object.fromEntries(
    Object.entries(layers).map(([name, { type, ...options }]) => [
      name,
      type === "ownAttention" ? ownAttention(options) : { type, ...options },
    ]),
  );

export async function expectModelAsRecorded(model, device: t.Device) {
  const inputs = Object.keys(model.inputs).map((name) => inputOf(name, model.inputs[name]));
  const rows = t.range(3).map((row) => Object.fromEntries(inputs.map(({ name, rows }) => [name, rows[row]])));
  const network = networkOf({
    ...model.job,
    layers: withCode(model.job.layers),
    inputs: Object.fromEntries(inputs.map(({ name, spec }) => [name, spec])),
  });
  const weights = network.layout.parameters.map(({ name, size }) => [name, wave(size, key(name)).map((x) => x / 2)]);
  const machine = await machineWith(network, device, Object.fromEntries(weights));

  const { cost, gradients } = await trainingOn(machine, rows);
  expectClose([cost], [model.cost], "the cost in training");
  expect(Object.keys(gradients).toSorted()).toEqual(Object.keys(model.gradients).toSorted());
  for (const [name, found] of Object.entries(gradients)) expectClose(found, model.gradients[name], name);
  if (model.output) expectClose(await outputsOf(machine, 4)(batchOf(network, rows, 4)), model.output, "the output");
  else expectClose([(await scoresOf(machine, rows)).cost!], [model.cost], "the cost in testing");
}
