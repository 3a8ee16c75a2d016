// Finds whether a device can train in mixed precision, and if not, why.

import type { ShaderDevice } from "../device.js";
import { Variable } from "../graph/tensor.js";
import type { ShaderSource } from "./raw-shader.js";

/** Why an adapter offers no usable subgroup matrices. Dawn has one back end for each system. */
export function whyNoMatrices(platform: NodeJS.Platform = process.platform): string {
  if (platform === "darwin")
    return "Dawn's Metal back end sums f16 matrices only in f16, on any GPU; f32 sums need Vulkan on Linux";
  if (platform === "win32")
    return "Dawn's Direct3D 12 back end is built without subgroup matrices, on any GPU; they need Vulkan on Linux";
  return "the GPU or its driver has no f16 subgroup matrices with f32 sums";
}

export const WHY_SATURATED =
  "the driver turns an f16 overflow into a finite number, so the loss scale would never fall; update the driver";

/** Kernels narrow in two ways: a value as it is stored, and a vector as a matmul loads it. */
const NARROW: ShaderSource = {
  threads: 4,
  directives: ["enable f16;"],
  reads: { wide: "vec4f" },
  writes: { scalars: "f16", vectors: "vec2u" },
  main: `scalars[thread] = f16(wide[0][thread]);
    if (thread == 0u) { vectors[0] = bitcast<vec2u>(vec4<f16>(wide[0])); }`,
};

/** The bits of the f16s that both ways make of four values. */
async function narrowed(device: ShaderDevice, values: Float32Array): Promise<number[]> {
  const [wide, scalars, vectors] = [4, 2, 2].map((words) => new Variable([words]));
  await device.allocate([wide, scalars, vectors]);
  device.write(wide, values);
  await device.dispatch({ ...NARROW, variables: { wide, scalars, vectors } }, 1);
  const results = await Promise.all([device.read(scalars), device.read(vectors)]);
  device.release([wide, scalars, vectors]);
  return results.flatMap(({ buffer }) => [...new Uint16Array(buffer)]);
}

/** The largest f16 is 65,504. */
const TOO_LARGE = Float32Array.of(65_536, -65_536, 1e30, -1e30);
/** These bits are all set in an infinity or a NaN. */
const EXPONENT_BITS = 0x7c00;

/** Loss scaling sees an overflow by its infinity, but WGSL and Vulkan also allow the largest finite number. */
export const showsOverflow = async (device: ShaderDevice): Promise<boolean> =>
  (await narrowed(device, TOO_LARGE)).every((bits) => (bits & EXPONENT_BITS) === EXPONENT_BITS);

/** Ties that go down and up, among normal and subnormal numbers, and the bits of the even neighbours. */
const TIES = Float32Array.of(2049, -2051, 5 * 2 ** -25, 3 * 2 ** -25);
const EVEN_BITS = [0x6800, 0xe802, 2, 2];

/** Whether the hardware rounds as IEEE 754 does by default. */
export const roundsToEven = async (device: ShaderDevice): Promise<boolean> =>
  (await narrowed(device, TIES)).every((bits, i) => bits === EVEN_BITS[i % TIES.length]);
