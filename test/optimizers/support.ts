// An optimizer over a span of a layout, fed with gradients from the host.
import type { Device, Precision } from "../../dist/compute/index.js";
import { Random } from "../../dist/compute/index.js";
import { BlockVector, LossScale, Optimizer, optimizerSchema, ParameterLayout } from "../../dist/optimizers/index.js";

/** Parameters p0, p1, ... of the given sizes. */
export const layoutOf = (...sizes: number[]) =>
  new ParameterLayout(sizes.map((size, i) => ({ name: `p${i}`, shape: [size] })));

/** A whole flat vector: normal values for the parameters, and zeros between them. */
export function randomVector(layout: ParameterLayout, ...seed: (string | number)[]): Float32Array {
  const random = new Random(...seed);
  const vector = new Float32Array(layout.size);
  for (const { offset, size } of layout.parameters) for (let i = 0; i < size; i++) vector[offset + i] = random.normal();
  return vector;
}

/** `device`, as if it could bind only `maxBufferBytes`. */
export function limited(device: Device, maxBufferBytes: number): Device {
  return new Proxy(device, { get: (_, key) => (key === "maxBufferBytes" ? maxBufferBytes : device[key].bind(device)) });
}

export async function optimizerOn(
  device: Device,
  layout: ParameterLayout,
  options: object,
  { span = layout.shard(0, 1), precision = "f32" as Precision } = {},
) {
  const weights = await BlockVector.allocate(device, layout, span);
  const [gradients, lossScale] = [await weights.zerosLike(), await LossScale.allocate(device, precision)];
  const optimizer = await Optimizer.compile(optimizerSchema.parse(options), { layout, weights, gradients, lossScale });
  weights.write(0, randomVector(layout, "weights"));

  async function measure(step: number, gradient: Float32Array) {
    gradients.write(0, gradient);
    optimizer.setClock({ step, pass: 0 });
    await optimizer.computeSquaredNorms();
  }

  return {
    span,
    optimizer,
    lossScale,
    measure,
    async step(step: number, gradient: Float32Array) {
      await measure(step, gradient);
      await optimizer.apply();
    },
    /** The weights, and then each slot of the rule. */
    state: () => Promise.all([...optimizer.vectors.values()].map((vector) => vector.read(span))),
  };
}

/** Equal for arrays with the same bits, and far quicker to compare. */
export const bitsOf = (arrays: Float32Array[]): string =>
  Buffer.concat(arrays.map((array) => new Uint8Array(array.buffer))).toString("base64");
