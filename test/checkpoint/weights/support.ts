// Files of weights as other programs write them, and imports and predictions inside the test's own process.
import { join } from "node:path";
import { openDevice } from "../../../dist/compute/index.js";
import { importWeights } from "../../../dist/convert/index.js";
import { Model } from "../../../dist/inference/index.js";
import { parseOverride } from "../../../dist/job/index.js";

export const fixture = (...names: string[]): string => join(import.meta.dirname, "../../fixtures", ...names);

/** A job of JSON Lines whose training file is absent. */
export function jobOf(inputs: object, layers: object, rest: object = {}): string {
  const cost = { type: "squaredError", label: "y" };
  const data = { format: "jsonl", train: "absent.jsonl" };
  return JSON.stringify({ data, inputs, layers, cost, optimizer: { type: "sgd" }, ...rest });
}

export const dense = (...shape: number[]): object => ({ type: "dense", shape });

/** As `scull import FILE --job job.json --out run` in `folder`. Returns the notes. */
export async function importIn(folder: string, file: string, ...set: string[]): Promise<string> {
  const request = { file, overrides: set.map(parseOverride), out: join(folder, "run"), overwrite: true };
  return (await importWeights(join(folder, "job.json"), request)).notes.join("\n");
}

/** Every row's output of a layer, one after another. */
export async function outputsOf(run: string, file: string, layer: string): Promise<number[]> {
  const device = await openDevice("cpu", { threads: 1 });
  try {
    const outputs: number[] = [];
    for await (const batch of (await Model.load(run, device)).predict(file, { layer }))
      for (const { output } of batch) for (const values of [output].flat()) outputs.push(...values);
    return outputs;
  } finally {
    await device.close();
  }
}

export function largestDifference(found: readonly number[], expected: readonly number[]): number {
  if (found.length !== expected.length) return Infinity;
  return found.reduce((most, value, i) => Math.max(most, Math.abs(value - expected[i])), 0);
}

const bytesOf = (values: ArrayBufferView): Buffer => Buffer.from(values.buffer, values.byteOffset, values.byteLength);

export type Tensors = Record<string, [dtype: string, shape: number[], values: ArrayBufferView]>;

export function safetensors(tensors: Tensors): Buffer {
  let end = 0;
  const entries = Object.entries(tensors).map(([name, [dtype, shape, { byteLength }]]) => [
    name,
    { dtype, shape, data_offsets: [end, (end += byteLength)] },
  ]);
  const header = Buffer.from(JSON.stringify(Object.fromEntries(entries)));
  const data = Object.values(tensors).map(([, , values]) => bytesOf(values));
  return Buffer.concat([bytesOf(BigUint64Array.of(BigInt(header.length))), header, ...data]);
}

export function paddleRecord(values: Iterable<number>, Type: typeof Float32Array | typeof Float64Array = Float32Array) {
  const data = new Type(values);
  return Buffer.concat([bytesOf(Uint32Array.of(0, Type.BYTES_PER_ELEMENT, data.length, 0)), bytesOf(data)]);
}
