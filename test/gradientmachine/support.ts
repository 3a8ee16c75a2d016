// Small models, seeded values for them, and their training step on a device.
import { expect } from "vitest";
import { z } from "zod";
import * as t from "../../dist/compute/index.js";
import {
  type Batch,
  compileTraining,
  GradientMachine,
  type InputSpec,
  isSequence,
  longestIn,
  modelShape,
  Network,
  predictor,
  Scorer,
} from "../../dist/gradientmachine/index.js";
import { joinArrays } from "../../dist/util/index.js";

export const dense = (...shape: number[]): InputSpec => ({ type: "dense", shape, dtype: "float32", divideBy: 1 });
export const classes = (count: number): InputSpec => ({ type: "class", classes: count });
export const frames = (...shape: number[]) => ({ ...dense(...shape), sequence: true }) as InputSpec;
export const tags = (count: number): InputSpec => ({ type: "class", classes: count, sequence: true });
export const words = (count: number): InputSpec => ({ type: "ids", below: count });
export const typedWords = (count: number): InputSpec => ({ type: "ids", below: count, hasTypes: true });

export interface Model {
  inputs: Record<string, InputSpec>;
  layers: Record<string, { type: string; [option: string]: unknown }>;
  /** The cost's type, which reads the input `label`, or all its options. */
  cost: string | object;
  evaluators?: (string | object)[];
  blocks?: object;
  parameters?: object;
  lora?: object;
}

export function networkOf({ inputs, cost, ...rest }: Model): Network {
  const model = { ...rest, cost: typeof cost === "string" ? { type: cost, label: "label" } : cost };
  return new Network(inputs, z.object(modelShape).parse(model));
}

export const normals = (size: number, ...seed: string[]) => {
  const random = new t.Random(...seed);
  return Float32Array.from({ length: size }, () => random.normal());
};

/** Of the sequences in successive rows. An input named `short` has others. */
export const LENGTHS = [2, 1, 3, 4, 2];
const SHORT_LENGTHS = [1, 1, 2, 2, 1];

const widthOf = (input) => (input.shape ? t.product(input.shape) : input.hasTypes ? 2 : (input.count ?? 1));

/** Values for every input of `rows` rows. Fewer rows are the first of more. */
export function randomRows({ inputs }: Network, rows: number): Batch["values"] {
  const values = Object.entries(inputs).map(([name, input]) => {
    const random = new t.Random(name);
    const lengths = name === "short" ? SHORT_LENGTHS : LENGTHS;
    const starts = Uint32Array.from({ length: rows + 1 }, (_, row) => lengths.slice(0, row).reduce((a, b) => a + b, 0));
    const width = widthOf(input);
    const length = width * (isSequence(input) ? starts[rows] : rows);
    const values =
      input.type !== "dense"
        ? Uint32Array.from({ length }, (_, i) =>
            random.below(input.hasTypes && i % 2 ? 2 : (input.below ?? input.classes)),
          )
        : input.dtype === "uint8"
          ? Uint8Array.from({ length }, () => random.below(256))
          : normals(length, name);
    return [name, isSequence(input) ? { values, starts, width } : values];
  });
  return Object.fromEntries(values);
}

/** By input: a number, a row's numbers, or a sequence of either. */
export type Row = Record<string, number | number[] | number[][]>;

/** A batch with room for `room` rows. What it leaves over holds the first row, which must count for nothing. */
export function batchOf({ inputs }: Network, rows: Row[], room = rows.length): Batch {
  const values = Object.entries(inputs).map(([name, input]) => {
    const Values = input.type === "dense" ? Float32Array : Uint32Array;
    const flat = (some: Row[]) => Values.from(some.flatMap((row) => [row[name]].flat(3)));
    if (!isSequence(input)) return [name, flat(t.range(room).map((i) => rows[i] ?? rows[0]))];
    const width = widthOf(input);
    const starts = Uint32Array.from({ length: rows.length + 1 }, (_, i) => flat(rows.slice(0, i)).length / width);
    return [name, { values: flat(rows), starts, width }];
  });
  return { values: Object.fromEntries(values), rows: rows.length };
}

export const chunks = <T>(items: T[], size: number): T[][] =>
  t.range(Math.ceil(items.length / size)).map((i) => items.slice(i * size, (i + 1) * size));

export const sum = (values: number[]) => values.reduce((a, b) => a + b, 0);
export const mean = (values: number[]) => sum(values) / values.length;

export const scoresOf = (machine: GradientMachine, rows: Row[], batchSize = 2) =>
  new Scorer(machine, batchSize).scoreAll(
    chunks(rows, batchSize).map((some) => batchOf(machine.network, some, batchSize)),
  );

/** The cost of one batch in training and its gradients by name, added up over slices of two rows. */
export async function trainingOn(machine: GradientMachine, rows: Row[], step = 0) {
  const { network } = machine;
  const whole = batchOf(network, rows);
  const compiled = await compileTraining(machine, { rows: 2, longest: longestIn(whole), precision: "f32", seed: 0 });
  const totals = network.totals(whole.values, t.range(rows.length));
  const gradients: Record<string, number[]> = {};
  for (const [i, slice] of chunks(rows, 2).entries()) {
    await compiled.run(batchOf(network, slice, 2), { step, firstRow: 2 * i, batchRows: rows.length, totals });
    for (const parameter of network.layout.parameters) {
      const before = gradients[parameter.name];
      gradients[parameter.name] = Array.from(
        await compiled.gradients.read(parameter),
        (x, j) => x + (before?.[j] ?? 0),
      );
    }
  }
  return { cost: (await compiled.takeCost()) / rows.length, gradients };
}

export async function machineWith(network: Network, device: t.Device, tensors: Record<string, ArrayLike<number>>) {
  const machine = await GradientMachine.create(network, device);
  for (const { name, offset } of network.layout.parameters)
    machine.weights.write(offset, Float32Array.from(tensors[name]));
  for (const [name, variable] of machine.buffers) device.write(variable, Float32Array.from(tensors[name] ?? []));
  return machine;
}

/** Returns a function that gives the outputs of a batch's rows, end to end. */
export function outputsOf(machine: GradientMachine, rows: number, layer?: string) {
  const predict = predictor(machine, rows, layer);
  return async (batch: Batch) => joinArrays((await predict(batch)).flatMap(({ output }) => output));
}

/** The largest difference, relative to the largest expected value. NaN if either has one. */
export function relativeError(found: ArrayLike<number>, expected: ArrayLike<number>): number {
  const differences = Array.from(expected, (value, i) => Math.abs(value - found[i]));
  return Math.max(...differences) / Math.max(...Array.from(expected, Math.abs));
}

/** A model whose cost reads the input `x` as it is. `tensors` are the cost's own. */
export function directly(
  device: t.Device,
  model: Omit<Model, "layers">,
  tensors: Record<string, ArrayLike<number>> = {},
) {
  const network = networkOf({ ...model, layers: { out: { type: "scaleShift", input: "x", bias: false } } });
  return machineWith(network, device, { "out.weight": [1], ...tensors });
}

export function expectClose(found: ArrayLike<number>, expected: ArrayLike<number>, what?: string) {
  expect(found, what).toHaveLength(expected.length);
  expect(relativeError(found, expected), what).toBeLessThan(t.TOLERANCE.f32);
}
