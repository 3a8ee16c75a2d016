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
  recurrence() {
    const x = input(5 * 6, 2 * 36);
    const weight = input(2 * 36, 36);
    const [states] = t.scan({ steps: 5, reverse: false }, [[5 * 6, 36]], ([state]) => {
      const gates = t.add(x, t.mul(t.matmulNT(state, weight), 0.2));
      return [t.mul(t.sigmoid(t.slice(gates, 1, 0, 36)), t.tanh(t.slice(gates, 1, 36, 36)))];
    });
    return withGradients(states, x, weight);
  },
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

export async function* checkDevice(device: t.Device): AsyncGenerator<CheckResult> {
  for (const precision of device.precisions) {
    if (precision === "mixed") {
      const error = await shareOfHiddenOverflows(device);
      yield { check: "f16 overflow", precision, error, tolerance: 0, passed: error === 0 };
    }
    for (const [check, build] of Object.entries(precision === "f32" ? { ...matmuls, ...others } : matmuls)) {
      const error = await t.errorAgainstReference(device, build(), precision);
      const tolerance = t.TOLERANCE[precision];
      yield { check, precision, error, tolerance, passed: error < tolerance };
    }
  }
}
