// f32 matmuls that are made of f16 ones, beside the plain kernel. Only a real GPU's matrix units round as they do in use.
import { expect, onTestFinished, test, vi } from "vitest";
import * as t from "../../dist/compute/index.js";
import { lower } from "../../dist/compute/lowering/lower.js";
import { exactDepth } from "../../dist/compute/webgpu/schedule.js";
import { errorOfLargeMatmul, LARGE_SIDE } from "../../dist/tools/doctor.js";
import { describeOn } from "../support/devices.js";

const input = (...shape: number[]) => new t.Variable(shape);

describeOn("webgpu", "an emulated matmul", (device) => {
  /** Makes the device emulate every matmul that it can, in parts of `chunk`. Returns those of `outputs` that it does. */
  function emulate(chunk: number, outputs: t.Tensor[]) {
    const { target } = device() as any;
    target.emulatedChunk = () => chunk;
    onTestFinished(() => void delete target.emulatedChunk);
    const assignments = outputs.map((output) => t.assign(input(...output.shape), output));
    return lower(assignments, target, "f32")
      .flat()
      .filter((kernel) => kernel.kind === "matmul" && kernel.scales);
  }
  const needsMatrices = (skip) =>
    skip(!process.env.CI && !device().precisions.includes("mixed"), "needs f16 subgroup matrices");

  const SIDE = 16;
  /** Compiles a·bᵀ, and returns a function that runs it. */
  async function compile(a: t.Variable, b: t.Variable) {
    const result = input(SIDE, SIDE);
    const program = await device().compile([t.assign(result, t.matmulNT(a, b))]);
    return async (left: Float32Array, right: Float32Array) => {
      device().write(a, left);
      device().write(b, right);
      await program.run();
      return device().read(result);
    };
  }

  const SCALES: Record<string, [a: (row: number, step: number) => number, b: (row: number, step: number) => number]> = {
    "normal numbers": [() => 1, () => 1],
    "tiny gradients": [() => 1e-30, () => 1e-3],
    "the largest by the smallest": [() => 5e37, () => 1e-36],
    "rows far apart": [(row) => 10 ** (4 * row - 32), (row) => 10 ** (row % 5)],
    "steps far apart": [(_, step) => 10 ** -(step % 9), () => 1],
    "a huge feature with a tiny weight": [(_, step) => (step === 5 ? 1e20 : 1), (_, step) => (step === 5 ? 1e-20 : 1)],
    "a tiny feature with a huge weight": [(_, step) => (step === 5 ? 1e-20 : 1), (_, step) => (step === 5 ? 1e20 : 1)],
    "a huge feature with no weight": [(_, step) => (step === 5 ? 1e30 : 1), (_, step) => Number(step !== 5)],
    "rows of zeros": [(row) => row % 2, () => 1],
  };

  /** The plain kernel as a large matmul gets it, which takes each sum in one piece. */
  function sumWhole(k: number) {
    const { target } = device() as any;
    const { tiles } = target;
    Object.assign(target, { matmulChunk: () => k, tiles: { ...tiles, f32: tiles.f32.slice(0, 1) } });
    onTestFinished(() => void (delete target.matmulChunk, (target.tiles = tiles)));
  }

  test.for([64, 4001])(
    "of depth %i has at most three times the plain kernel's error, at any scale",
    async (k, { skip }) => {
      needsMatrices(skip);
      const [a, b] = [input(SIDE, k), input(SIDE, k)];
      const chunk = Math.min(k, 32 * Math.floor(exactDepth(k) / 32));
      sumWhole(k);
      const plain = await compile(a, b);
      expect(emulate(chunk, [t.matmulNT(a, b)])).toHaveLength(1);
      const emulated = await compile(a, b);
      const random = new t.Random("emulation");
      for (const [name, scales] of Object.entries(SCALES)) {
        const [left, right] = scales.map((scale) =>
          Float32Array.from({ length: SIDE * k }, (_, i) => random.normal() * scale(Math.floor(i / k), i % k)),
        );
        // Each result's error counts against the size of its own terms, so a large row cannot hide a small one.
        const errorOf = (found: Float32Array) => {
          const errors = Array.from(found, (value, i) => {
            const terms = t.range(k).map((j) => left[Math.floor(i / SIDE) * k + j] * right[(i % SIDE) * k + j]);
            return (value - t.sumOf(terms)) / (Math.hypot(...terms) || 1);
          });
          return Math.hypot(...errors);
        };
        expect(errorOf(await emulated(left, right)), name).toBeLessThan(3 * errorOf(await plain(left, right)));
      }

      const ones = new Float32Array(SIDE * k).fill(1);
      const found = await emulated(ones.with(3, Infinity).with(k + 5, NaN), ones);
      expect([...found.subarray(0, 2 * SIDE)].filter(Number.isFinite)).toEqual([]);
      expect(new Set(found.subarray(2 * SIDE))).toEqual(new Set([k]));
    },
  );

  test("passes the doctor's check, which one of plain f16 would fail", async ({ skip }) => {
    needsMatrices(skip);
    expect(emulate(64, [t.matmulNT(input(64, 64), input(64, 64))])).toHaveLength(1);
    expect(await errorOfLargeMatmul(device(), 64)).toBeLessThan(t.TOLERANCE.f32);
    const { compile } = device();
    const inF16 = vi.spyOn(device(), "compile").mockImplementation((all) => compile.call(device(), all, "mixed"));
    onTestFinished(() => inF16.mockRestore());
    expect(await errorOfLargeMatmul(device(), 64)).toBeGreaterThan(t.TOLERANCE.f32);
  });

  test("leaves the scores of fused attention as they are", () => {
    const heads = t.range(3).map(() => input(2, 256, 64));
    const y = t.fusedAttention(heads[0], heads[1], heads[2], { keyMask: input(2, 1, 256) });
    expect(emulate(64, [y, ...t.gradients(y, heads)])).toEqual([]);
    const { target } = device() as any;
    const kernels = lower([t.assign(input(...y.shape), y)], target, "f32").flat();
    expect(kernels.filter(({ kind }) => kind === "attention")).toMatchObject([{ k: 64 }, { k: 64 }]);
  });

  test("gives a convolution, its filters' gradient, and a matmul of transposed primes", async ({ skip }) => {
    needsMatrices(skip);
    const [images, filters] = [input(2, 7, 7, 16), input(8, 16, 2, 2)];
    const y = t.convolve(images, filters, { stride: [1, 1], padding: [1, 1] });
    const outputs = [
      y,
      ...t.gradients(t.mul(y, input(...y.shape)), [filters]),
      t.matmulNT(t.transpose(input(127, 149)), t.transpose(input(127, 157))),
    ];
    expect(emulate(64, outputs)).toHaveLength(3);
    expect(await t.errorAgainstReference(device(), outputs)).toBeLessThan(t.TOLERANCE.f32);
  });
});

test("a GPU with matrix units emulates a large matmul, and leaves a small one", async () => {
  const device = await t.DryRunDevice.open("webgpu");
  const describe = async (side: number) => {
    await device.compile([t.assign(input(side, side), t.matmulNT(input(side, side), input(side, side)))]);
    return device.launches.find(({ kind }) => kind === "matmul")!;
  };
  expect(await describe(4096)).toMatchObject({
    description: expect.stringMatching(/f16 halves/),
    flops: 2 * 4096 ** 3,
  });
  expect((await describe(LARGE_SIDE)).description).toMatch(/f16 halves/);
  expect((await describe(256)).description).not.toMatch(/f16 halves/);
});
