// Runs a graph on a device and on the float64 reference, from the same seeded inputs.

import { bf16ToNumber, numberToBf16 } from "../util/index.js";
import type { Device, HostArray } from "./device.js";
import { assign, dependencyOrder, type Tensor, Variable } from "./graph/tensor.js";
import type { Precision } from "./lowering/kernel.js";
import { Random } from "./random.js";
import { evaluateReference } from "./reference.js";

/** The error that a working device stays under. f16 keeps 11 bits of each operand. */
export const TOLERANCE: Record<Precision, number> = { f32: 2e-5, mixed: 4e-3 };

function sample({ size, storage }: Variable, random: Random): HostArray {
  if (storage === "u8") return Uint8Array.from({ length: size }, () => random.below(256));
  if (storage === "u32") return Uint32Array.from({ length: size }, () => random.below(2 ** 32));
  const round = storage === "bf16" ? (x: number) => bf16ToNumber(numberToBf16(x)) : Math.fround;
  return Float32Array.from({ length: size }, () => round(random.normal()));
}

/** The largest error in any of `outputs`, relative to that output's largest value. NaN if the device gave one. */
export async function errorAgainstReference(
  device: Device,
  outputs: readonly Tensor[],
  precision: Precision = "f32",
): Promise<number> {
  const random = new Random("comparison");
  const variables = dependencyOrder(outputs).filter((tensor) => tensor instanceof Variable);
  const inputs = new Map(variables.map((variable) => [variable, sample(variable, random)]));
  const results = outputs.map((output) => new Variable(output.shape));
  const assignments = outputs.map((output, i) => assign(results[i], output));
  const program = await device.compile(assignments, precision);
  await device.allocate(variables);
  for (const [variable, values] of inputs)
    device.write(variable, variable.storage === "bf16" ? Uint16Array.from(values, numberToBf16) : values);
  // An element that the program never writes must not pass as a zero.
  for (const result of results) device.write(result, new Float32Array(result.size).fill(NaN));
  await program.run();

  let worst = 0;
  for (const [i, expected] of evaluateReference(outputs, inputs).entries()) {
    const found = await device.read(results[i]);
    const scale = expected.reduce((largest, value) => Math.max(largest, Math.abs(value)), 0) || 1;
    worst = expected.reduce((error, value, j) => Math.max(error, Math.abs(value - found[j]) / scale), worst);
  }
  return worst;
}
