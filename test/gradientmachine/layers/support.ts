// One layer on its own, with its rows in PyTorch's order going in and coming out.
import { expect } from "vitest";
import * as t from "../../../dist/compute/index.js";
import { activations } from "../../../dist/gradientmachine/activations.js";
import { refuseAt } from "../../../dist/gradientmachine/errors.js";
import * as arithmetic from "../../../dist/gradientmachine/layers/arithmetic.js";
import * as basic from "../../../dist/gradientmachine/layers/basic.js";
import * as images from "../../../dist/gradientmachine/layers/images.js";
import * as normalization from "../../../dist/gradientmachine/layers/normalization.js";
import * as pooling from "../../../dist/gradientmachine/layers/pooling.js";
import * as shapes from "../../../dist/gradientmachine/layers/shapes.js";
import { channelsLast, describeRow, flattenRows } from "../../../dist/gradientmachine/rows.js";
import { relativeError } from "../support.js";
import recorded from "./recorded.json" with { type: "json" };

const catalogue = { ...arithmetic, ...basic, ...images, ...normalization, ...pooling, ...shapes };

export type Options = { type: string; [option: string]: unknown };
export type Values = Map<t.Variable, ArrayLike<number>>;

/** `draws` stand in for the layer's random numbers. */
export function layerOf(options: Options, rows: number, rowShapes: number[][], training = true) {
  const inputs = rowShapes.map((shape) => new t.Variable([rows, ...shape]));
  const parameters = new Map<string, t.Variable>();
  const draws: t.Variable[] = [];
  const { schema, build } = catalogue[options.type];
  const { activation = "linear", ...parsed } = schema.parse(options);
  const output = activations[activation](
    build(
      inputs.map(channelsLast),
      {
        training,
        parameter: (name: string, shape: t.Shape) => parameters.set(name, new t.Variable(shape)).get(name),
        noise: (shape: t.Shape) => (draws.push(new t.Variable(shape)), draws.at(-1)),
        adapt: (y: t.Tensor) => y,
        refuse: refuseAt(),
      },
      parsed,
    ),
  );
  return { inputs, parameters, draws, shape: JSON.parse(describeRow(output)), output: flattenRows(output) };
}

/** The values of `outputs` on a device or, with none, on the judge. */
export async function run(outputs: t.Tensor[], values: Values, device?: t.Device): Promise<number[][]> {
  if (!device) return t.evaluateReference(outputs, values).map((result) => [...result]);
  const results = outputs.map(({ shape }) => new t.Variable(shape));
  const program = await device.compile(outputs.map((output, i) => t.assign(results[i], output)));
  await device.allocate([...values.keys()]);
  for (const [variable, contents] of values) device.write(variable, Float32Array.from(contents));
  await program.run();
  return Promise.all(results.map(async (result) => [...(await device.read(result))]));
}

export const wave = (size: number, key: number) =>
  Float32Array.from({ length: size }, (_, i) => 2 * Math.sin((i + 1) ** 2 * 0.37 + (i + 1) * key));

export const recordings = recorded.layers.map((recording) => [JSON.stringify(recording.options), recording] as const);

/** A layer's output, then the gradients of its inputs and parameters; and the values from which PyTorch began. */
export function replay({ options, inputs: rowShapes }: { options: Options; inputs: number[][] }) {
  const layer = layerOf(options, 2, rowShapes);
  const { inputs, parameters, output } = layer;
  const slope = new t.Variable(output.shape);
  const values: Values = new Map([
    [slope, wave(slope.size, 0.5)],
    ...inputs.map((x, i) => [x, wave(x.size, 1 + i)] as const),
    ...[...parameters].map(([name, x]) => [x, wave(x.size, name.length + 10)] as const),
  ]);
  const results = [output, ...t.gradients(t.mul(output, slope), [...inputs, ...parameters.values()])];
  return { ...layer, slope, values, results };
}

export async function expectAsRecorded(recording: (typeof recorded.layers)[number], device?: t.Device) {
  const { shape, parameters, values, results } = replay(recording);
  expect(shape).toEqual(recording.output);
  expect(Object.fromEntries([...parameters].map(([name, x]) => [name, x.shape]))).toEqual(recording.parameters);
  for (const [i, found] of (await run(results, values, device)).entries()) {
    const error = relativeError(found, recording.values[i]);
    expect(error, i === 0 ? "the output" : `gradient ${i}`).toBeLessThan(device ? t.TOLERANCE.f32 : 1e-7);
  }
}
