// Activations over the whole range of f32, on each back end.
import { expect, test } from "vitest";
import * as t from "../../../dist/compute/index.js";
import { activations } from "../../../dist/gradientmachine/activations.js";
import { describeOnDevices } from "../../support/devices.js";
import { run } from "./support.js";

const magnitudes = [...t.range(254).map((i) => 1.5 * 2 ** (i - 126)), ...t.range(800).map((i) => (i + 0.5) / 50)];
const everywhere = [...magnitudes, -t.LOWEST].flatMap((x) => [Math.fround(x), Math.fround(-x)]);

const density = (x: number) => Math.exp((-x * x) / 2) / Math.sqrt(2 * Math.PI);
const sigmoid = (x: number) => 1 / (1 + Math.exp(-x));

/** Φ(x) = ½ + φ(x)·(x + x³/3 + x⁵/15 + ...). */
function normal(x: number): number {
  if (Math.abs(x) > 8) return Number(x > 0);
  let [term, total] = [x, x];
  for (let n = 3; n < 400; n += 2) total += term *= (x * x) / n;
  return 0.5 + density(x) * total;
}

/** Each gives the value and the slope. */
const exact: Record<string, (x: number) => number[]> = {
  gelu: (x) => [x * normal(x), normal(x) + x * density(x)],
  silu: (x) => [x * sigmoid(x), sigmoid(x) * (1 + x * sigmoid(-x))],
  geluTanh(x) {
    const z = Math.min(Math.max(x, -20), 20);
    const [u, slope] = [z + 0.044715 * z ** 3, 1 + 3 * 0.044715 * z ** 2].map((y) => y * Math.sqrt(2 / Math.PI));
    return [(x * (1 + Math.tanh(u))) / 2, (1 + Math.tanh(u) + (z * slope) / Math.cosh(u) ** 2) / 2];
  },
  hardswish: (x) => (x <= -3 ? [0, 0] : x >= 3 ? [x, 1] : [(x * (x + 3)) / 6, x / 3 + 0.5]),
  elu: (x) => (x > 0 ? [x, 1] : [Math.expm1(x), Math.exp(x)]),
  leakyRelu: (x) => (x > 0 ? [x, 1] : [x / 100, 0.01]),
  brelu: (x) => [Math.min(Math.max(x, 0), 24), Number(x > 0 && x <= 24)],
  stanh: (x) => [1.7159 * Math.tanh(x / 1.5), 1.7159 / 1.5 / Math.cosh(x / 1.5) ** 2],
};

describeOnDevices("activations", (device) => {
  test.for(Object.keys(exact))("%s and its slope are right for any finite input", async (name) => {
    const input = new t.Variable([everywhere.length]);
    const output = activations[name](input);
    const found = await run([output, ...t.gradients(output, [input])], new Map([[input, everywhere]]), device());
    const isMissed = (x: number, i: number) =>
      exact[name](x).some((y, order) => !(Math.abs(found[order][i] - y) <= 1e-6 * Math.max(1, Math.abs(y))));
    expect(everywhere.filter(isMissed).slice(0, 5)).toEqual([]);
  });
});
