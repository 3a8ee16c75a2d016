// Checks a device against the float64 reference, on a sample of every kind of kernel that training uses.

import * as t from "../compute/index.js";

interface CheckResult {
  readonly check: string;
  readonly precision: t.Precision;
  /** The error relative to the largest right value; for overflow, the share of results that hide it. */
  readonly error: number;
  readonly tolerance: number;
  readonly passed: boolean;
}

const input = (...shape: number[]): t.Variable => new t.Variable(shape);

const withGradients = (y: t.Tensor, ...inputs: t.Tensor[]): t.Tensor[] => [
  y,
  ...t.gradients(t.mul(y, input(...y.shape)), inputs),
];

const GEOMETRY: t.ConvGeometry = { stride: [2, 1], padding: [1, 1] };

const matmuls: Record<string, () => t.Tensor[]> = {
  "matrix product"() {
    const a = input(72, 1096);
    const b = input(136, 1096);
    return withGradients(t.matmulNT(a, b), a, b);
  },
  convolution() {
    const images = input(3, 11, 9, 5);
    const weight = input(12, 5, 3, 3);
    return withGradients(t.convolve(images, weight, GEOMETRY), images, weight);
  },
  attention() {
    const [q, k, v] = t.range(3).map(() => input(2, 72, 24));
    const keyMask = t.less(-1, input(2, 1, 72));
    return withGradients(t.fusedAttention(q, k, v, { keyMask, isCausal: true }), q, k, v);
  },
};

function recurrence(rows: number, size: number): t.Tensor[] {
  const steps = 5;
  const x = input(steps * rows, 2 * size);
  const weight = input(2 * size, size);
  const [states] = t.scan({ steps, reverse: false }, [[steps * rows, size]], ([state]) => {
    const gates = t.add(x, t.div(t.matmulNT(state, weight), Math.sqrt(size)));
    return [t.mul(t.sigmoid(t.slice(gates, 1, 0, size)), t.tanh(t.slice(gates, 1, size, size)))];
  });
  return withGradients(states, x, weight);
}

const others: Record<string, () => t.Tensor[]> = {
  pooling() {
    const x = input(4, 17, 16, 16);
    return withGradients(t.largest(t.patches(x, [3, 3], GEOMETRY, t.LOWEST), [3, 4]), x);
  },
  activations() {
    const x = input(1031);
    return [t.relu, t.tanh, t.sigmoid, t.softplus].flatMap((f) => withGradients(f(t.mul(x, 3)), x));
  },
  "sums and softmax"() {
    const x = input(301, 77);
    return [t.sum(t.square(x)), t.sum(x, [0]), ...withGradients(t.logSoftmax(x, 1), x)];
  },
  // A GPU runs the first in one dispatch, and the second in one for each step.
  recurrence: () => recurrence(6, 36),
  "wide recurrence": () => recurrence(2, 256),
  "bytes and random numbers": () => [t.div(new t.Variable([999], "u8"), 255), t.toFloat(t.hash(1, t.iota(999)))],
};

/** Follows an overflow through a whole matmul, as loss scaling needs. Opening a device checks only conversions. */
async function shareOfHiddenOverflows(device: t.Device): Promise<number> {
  const operand = input(64, 64);
  const result = input(64, 64);
  const program = await device.compile([t.assign(result, t.matmulNT(operand, operand))], "mixed");
  device.write(operand, new Float32Array(operand.size).fill(1e5));
  await program.run();
  return (await device.read(result)).filter(Number.isFinite).length / result.size;
}

const hasMatrixUnits = t.byBackend<[], boolean>({
  cpu: () => false,
  webgpu: ({ precisions, isSoftware }) => precisions.includes("mixed") && !isSoftware,
});

/** The side of an f32 matmul that is large enough to be made of f16 ones, on a GPU that has matrix units. */
export const LARGE_SIDE = 3072;

/**
 * The reference would take minutes over all of a large matmul, so this compares one result in each row and column. A row
 * and a column of zeros, as padding and dead units leave, get the most extreme scales.
 */
export async function errorOfLargeMatmul(device: t.Device, side: number): Promise<number> {
  const [a, b, result] = t.range(3).map(() => input(side, side));
  const program = await device.compile([t.assign(result, t.matmulNT(a, b))]);
  const random = new t.Random("doctor");
  const [left, right] = [a, b].map((operand) => {
    const values = new Float32Array(operand.size).map((_, i) => (i < side || i % side === 0 ? 0 : random.normal()));
    device.write(operand, values);
    return values;
  });
  await program.run();
  const found = await device.read(result);
  device.release([a, b, result]);
  const steps = t.range(side);
  const samples = steps.map((row) => {
    const column = (1237 * row + 1) % side;
    const expected = t.sumOf(steps.map((i) => left[row * side + i] * right[column * side + i]));
    return { size: Math.abs(expected), error: Math.abs(found[row * side + column] - expected) };
  });
  return Math.max(...samples.map(({ error }) => error)) / Math.max(...samples.map(({ size }) => size));
}

function resultOf(check: string, precision: t.Precision, error: number): CheckResult {
  const tolerance = t.TOLERANCE[precision];
  return { check, precision, error, tolerance, passed: error < tolerance };
}

export async function* checkDevice(device: t.Device): AsyncGenerator<CheckResult> {
  for (const precision of device.precisions) {
    if (precision === "mixed") {
      const error = await shareOfHiddenOverflows(device);
      yield { check: "f16 overflow", precision, error, tolerance: 0, passed: error === 0 };
    }
    for (const [check, build] of Object.entries(precision === "f32" ? { ...matmuls, ...others } : matmuls))
      yield resultOf(check, precision, await t.errorAgainstReference(device, build(), precision));
  }
  if (hasMatrixUnits(device))
    yield resultOf("large matrix product", "f32", await errorOfLargeMatmul(device, LARGE_SIDE));
}
