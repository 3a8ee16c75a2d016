// Work at WebGPU's limits, on a binding's size and on a dispatch's workgroups, is right or refused: never silent zeros.
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from "vitest";
import * as t from "../../dist/compute/index.js";
import { Schedule } from "../../dist/compute/webgpu/schedule.js";
import { formatBytes } from "../../dist/util/index.js";
import { compileTraining, GradientMachine } from "../../dist/gradientmachine/index.js";
import { dense, networkOf } from "../gradientmachine/support.js";
import { describeWithWebGpu } from "../support/programs.js";

const MAX_WORKGROUPS = 65_535;

/** [rows, 1], holding 1, 2, 3, ... */
const counting = (rows: number) => t.reshape(t.add(t.toFloat(t.iota(rows)), 1), [rows, 1]);

describeWithWebGpu("WebGPU's limits", () => {
  let device: t.Device;
  beforeAll(async () => void (device = await t.openDevice("webgpu")));
  afterAll(() => device.close());

  test("a tensor that fills a binding is right to its last element", async () => {
    const COLUMNS = 1024;
    const rows = Math.floor(device.maxBufferBytes / 4 / COLUMNS);
    const result = new t.Variable([rows, COLUMNS]);
    await (await device.compile([t.assign(result, t.add(counting(rows), t.transpose(counting(COLUMNS))))])).run();
    for (const row of [0, rows >> 1, rows - 1]) {
      const found = await device.read(result, row * COLUMNS, COLUMNS);
      expect([...found]).toEqual(t.range(COLUMNS).map((column) => row + column + 2));
    }
  });

  test("a layer's output one row too large is refused, with the layer and the limit", async () => {
    const size = 2 ** 14;
    const layers = { wide: { type: "fc", size }, out: { type: "fc", size: 1 } };
    const network = networkOf({ inputs: { x: dense(1), label: dense(1) }, layers, cost: "squaredError" });
    const machine = await GradientMachine.create(network, device);
    const rows = Math.floor(device.maxBufferBytes / 4 / size) + 1;
    const limit = formatBytes(device.maxBufferBytes);
    await expect(compileTraining(machine, { rows, precision: "f32", seed: 0 })).rejects.toThrow(
      new RegExp(`^layer wide needs [\\d.]+ [MG]iB in one piece, but this adapter binds at most ${limit}`),
    );
  });

  test("a loop whose product writes beside its operand, after a map, binds the two apart at every step", async () => {
    const asked = vi.spyOn(Schedule.prototype, "persistentGroupCounts").mockReturnValue([]);
    onTestFinished(() => asked.mockRestore());
    const [x, w] = [new t.Variable([3 * 8, 8]), new t.Variable([8, 8])];
    const states = t.scan({ steps: 3, reverse: false }, [x.shape, x.shape], ([sum, h]) => [
      t.add(sum, x),
      t.tanh(t.add(x, t.matmulNT(h, w))),
    ]);
    expect(await t.errorAgainstReference(device, states)).toBeLessThan(t.TOLERANCE.f32);
  });

  // Some old software drivers end a thread's loops after 65,535 turns in all.
  test("a loop of many steps in one dispatch takes them all", async () => {
    const [steps, size] = [16_384, 64];
    const [x, mean] = [new t.Variable([steps, size]), new t.Variable([size, size])];
    const [counts] = t.scan({ steps, reverse: false }, [x.shape], ([h]) => [t.add(t.matmulNT(h, mean), 1)]);
    const program = await device.compile([t.assign(x, counts)]);
    device.write(mean, new Float32Array(mean.size).fill(1 / size));
    await program.run();
    expect(new Set(await device.read(x, x.size - size))).toEqual(new Set([steps]));
  });

  test("more sums of one tensor than workgroup memory holds are taken in several kernels", async () => {
    const x = new t.Variable([5, 300]);
    const sums = t.range(40).map((i) => t.sum(t.max(x, i / 40), [1]));
    const total = sums.reduce((earlier, sum) => t.contiguous(t.add(earlier, sum)));
    expect(await t.errorAgainstReference(device, [total])).toBeLessThan(t.TOLERANCE.f32);
  });

  /** Each makes a tensor from `x`, a row of ones. Its element i should be `at(i)`. */
  const kernels = {
    map: { ones: 257, rows: 65_283, build: (x, rows) => t.mul(counting(rows), x), at: (i) => Math.floor(i / 257) + 1 },
    reduce: {
      ones: 513,
      rows: 65_539,
      build: (x, rows) => t.largest(t.mul(counting(rows), x), [1]),
      at: (i) => i + 1,
    },
    matmul: { ones: 1, rows: 2 ** 22 + 3, build: (x, rows) => t.matmulNT(x, counting(rows)), at: (i) => i + 1 },
  };

  test.for(Object.entries(kernels))(
    "a %s of more than 65,535 workgroups",
    async ([kind, { ones, rows, build, at }]) => {
      const x = new t.Variable([1, ones]);
      const value = build(x, rows);
      const assignment = t.assign(new t.Variable(value.shape), value);
      const shader = vi.spyOn(Schedule.prototype, "shader");
      onTestFinished(() => shader.mockRestore());
      const program = await device.compile([assignment]);
      const made = shader.mock.results[shader.mock.calls.findIndex(([launch]) => launch[0].kind === kind)].value;
      expect(made.workgroups).toBeGreaterThan(MAX_WORKGROUPS);

      device.write(x, new Float32Array(ones).fill(1));
      await program.run();
      expect((await device.read(assignment.target)).findIndex((found, i) => found !== at(i))).toBe(-1);
    },
  );
});
