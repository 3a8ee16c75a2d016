// The transcendental functions over the whole range of f32, where a comparison on normal samples never goes.
import { expect, onTestFinished, test } from "vitest";
import * as t from "../../dist/compute/index.js";
import { loadF16Codec } from "../../dist/util/index.js";
import { describeOnDevices } from "../support/devices.js";

const ULP = 2 ** -23;
const LARGEST = -t.LOWEST;

const evenly = (from: number, to: number) => t.range(2001).map((i) => Math.fround(from + ((to - from) * i) / 2000));
const magnitudes = [...evenly(-126, 127.9).map((power) => Math.fround(2 ** power)), LARGEST];
const everywhere = [0, ...magnitudes, ...magnitudes.map((x) => -x), ...evenly(-100, 100), ...evenly(-1, 1)];
const sigmoid = (x: number) => 1 / (1 + Math.exp(-x));

describeOnDevices("extremes", (device, kind) => {
  async function mapped(f: (x: t.Tensor) => t.Tensor, values: number[]): Promise<number[]> {
    const [x, y] = [new t.Variable([values.length]), new t.Variable([values.length])];
    const program = await device().compile([t.assign(y, f(x))]);
    device().write(x, Float32Array.from(values));
    await program.run();
    return [...(await device().read(y))];
  }

  /** The first few of `values` at which `f` is further from `exact` than `allowed`. */
  async function misses(f, exact, values: number[], allowed: (x: number, y: number) => number) {
    const found = await mapped(f, values);
    const points = values.map((x, i) => ({ x, found: found[i], exact: exact(x) }));
    return points.filter((at) => !(Math.abs(at.found - at.exact) <= allowed(at.x, at.exact))).slice(0, 5);
  }

  // The bounds for WebGPU are those of the WGSL specification.
  test("exp, from the least normal result to the largest", async () => {
    const ulps = (x: number) => (kind === "cpu" ? 2 : 3 + 2 * Math.abs(x));
    expect(await misses(t.exp, Math.exp, evenly(-87.3, 88), (x, y) => ulps(x) * ULP * y)).toEqual([]);
  });

  // A GPU whose hardware rounds otherwise works on the bits.
  const ways = kind === "webgpu" ? ["as the device chooses", "on the bits"] : ["as the device chooses"];
  test.for(ways)(
    "rounding to f16 %s takes the nearest, a tie to the even one, and overflows to infinity",
    async (way) => {
      const { target } = device() as any;
      if (way === "on the bits") {
        const { rounding } = target;
        onTestFinished(() => void (target.rounding = rounding));
        target.rounding = "bits";
      }
      const { narrow, widen } = loadF16Codec();
      const ties = [2049, 2051, 65519, 65520, -65520, 2 ** -25, 3 * 2 ** -25];
      const values = [...everywhere, ...ties];
      expect(await mapped(t.roundToHalf, values)).toEqual(values.map((x) => widen(narrow(x))));
    },
  );

  test("exp vanishes below that", async () => {
    expect(await mapped(t.exp, [-104, -1000, -1e10, t.LOWEST])).toEqual([0, 0, 0, 0]);
  });

  test("log, of every normal magnitude and close to 1", async () => {
    const allowed = (x: number, y: number) =>
      kind === "webgpu" && x >= 0.5 && x <= 2 ? 2 ** -21 : 3 * ULP * Math.abs(y);
    expect(await misses(t.log, Math.log, [...magnitudes, ...evenly(0.999, 1.001)], allowed)).toEqual([]);
  });

  test("bounds beyond f32 limit nothing", async () => {
    const values = [t.LOWEST, -1, 0, 2, LARGEST];
    expect(await mapped((x) => t.clamp(x, -1e100, 1e39), values)).toEqual(values);
  });

  if (kind === "cpu") {
    test("exp and log overflow, and pass on what is not a number, as IEEE 754 does", async () => {
      const edge = await mapped(t.exp, [88.72, 88.73, 1e10, Infinity, -Infinity, NaN]);
      expect(edge.with(0, edge[0] / Math.exp(Math.fround(88.72)))).toEqual([
        expect.closeTo(1, 6),
        Infinity,
        Infinity,
        Infinity,
        0,
        NaN,
      ]);
      expect(await mapped(t.log, [0, -1, Infinity, -Infinity, NaN])).toEqual([-Infinity, NaN, Infinity, NaN, NaN]);
    });

    test("log of subnormal numbers", async () => {
      const subnormals = [2 ** -149, 3 * 2 ** -140, 2 ** -127];
      expect(await misses(t.log, Math.log, subnormals, (_, y) => 3 * ULP * Math.abs(y))).toEqual([]);
    });
  }

  test.for([
    ["tanh", t.tanh, Math.tanh, (x: number) => 1 - Math.tanh(x) ** 2],
    ["sigmoid", t.sigmoid, sigmoid, (x: number) => sigmoid(x) * sigmoid(-x)],
    ["softplus", t.softplus, (x: number) => Math.max(x, 0) + Math.log1p(Math.exp(-Math.abs(x))), sigmoid],
  ] as const)("%s and its slope are right for any finite input", async ([, f, exact, slope]) => {
    const allowed = (_: number, y: number) => 1e-6 * Math.max(1, Math.abs(y));
    expect(await misses(f, exact, everywhere, allowed)).toEqual([]);
    expect(await misses((x) => t.gradients(f(x), [x])[0], slope, everywhere, allowed)).toEqual([]);
  });

  test.for([
    ["sin", t.sin, Math.sin, Math.cos],
    ["cos", t.cos, Math.cos, (x: number) => -Math.sin(x)],
  ] as const)("%s and its slope are right for the angles of long sequences", async ([, f, exact, slope]) => {
    const angles = [...evenly(-7, 7), ...evenly(-1000, 1000), ...evenly(-100_000, 100_000)];
    // A shader compiler may add the parts of π together, which costs as much as rounding the angle did.
    const allowed = (x: number) => 3 * ULP + (kind === "cpu" ? 2 ** -40 : ULP) * Math.abs(x);
    expect(await misses(f, exact, angles, allowed)).toEqual([]);
    expect(await misses((x) => t.gradients(f(x), [x])[0], slope, angles, allowed)).toEqual([]);
    expect(
      await misses(
        f,
        () => 0,
        everywhere,
        () => 1 + 2 * ULP,
      ),
    ).toEqual([]);
  });

  test("floor rounds down", async () => {
    expect(await mapped(t.floor, [-2.5, -1, 0.99, 7, 2 ** 30, t.LOWEST])).toEqual([-3, -1, 0, 7, 2 ** 30, t.LOWEST]);
  });

  test("tanh keeps its relative accuracy near 0", async () => {
    expect(await misses(t.tanh, Math.tanh, magnitudes, (_, y) => 4e-6 * y)).toEqual([]);
  });

  test("isFinite tells the largest numbers from the rest", async () => {
    expect(await mapped(t.isFinite, [LARGEST, t.LOWEST, 0, Infinity, -Infinity, NaN])).toEqual([1, 1, 1, 0, 0, 0]);
  });
});
