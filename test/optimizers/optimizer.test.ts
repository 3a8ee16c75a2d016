// The optimizer around its rule: sharding, loss scaling, and gradients that are not finite. The rules' own formulas are
// held to PyTorch's by the parity cases.
import { describe, expect, test } from "vitest";
import * as t from "../../dist/compute/index.js";
import { BLOCK_SIZE } from "../../dist/optimizers/index.js";
import { joinArrays } from "../../dist/util/index.js";
import { describeOnDevices } from "../support/devices.js";
import { bitsOf, layoutOf, limited, optimizerOn, randomVector } from "./support.js";

const rules = {
  nesterov: { type: "sgd", learningRate: 0.1, momentum: 0.9, nesterov: true, weightDecay: 0.01, clipNorm: 3 },
  adamW: { type: "adamW", learningRate: 0.1, clipNorm: 3 },
};

describeOnDevices("the optimizer", (device) => {
  /** Three steps on `servers` shards, which exchange their blocks' norms as servers do. */
  async function trainSharded(on: t.Device, layout: ReturnType<typeof layoutOf>, rule: object, servers: number) {
    const shards: Awaited<ReturnType<typeof optimizerOn>>[] = [];
    for (const i of t.range(servers))
      shards.push(await optimizerOn(on, layout, rule, { span: layout.shard(i, servers) }));
    for (const step of t.range(3)) {
      const gradient = randomVector(layout, "gradient", step);
      const squares: number[] = [];
      for (const { measure, optimizer, span } of shards.filter((shard) => shard.span.size > 0)) {
        await measure(step, gradient);
        squares.push(...(await on.read(optimizer.squaredNorms, span.offset / BLOCK_SIZE, span.size / BLOCK_SIZE)));
      }
      for (const { optimizer } of shards) {
        on.write(optimizer.squaredNorms, Float32Array.from(squares));
        await optimizer.apply();
      }
    }
    const states = await Promise.all(shards.map((shard) => shard.state()));
    return states[0].map((_, vector) => joinArrays(states.map((state) => state[vector])));
  }

  describe.for(Object.entries(rules))("%s", ([, rule]) => {
    // The whole is large enough for vector kernels and threads, and its shards are not.
    const layout = layoutOf(5, 9 * BLOCK_SIZE + 1, 700, 11 * BLOCK_SIZE);

    test("gives the same bits however the blocks are shared or cut into arenas", async () => {
      const whole = bitsOf(await trainSharded(device(), layout, rule, 1));
      expect(bitsOf(await trainSharded(device(), layout, rule, 2)) === whole, "2 servers").toBe(true);
      const inArenas = await trainSharded(limited(device(), 4 * 11 * BLOCK_SIZE), layout, rule, 1);
      expect(bitsOf(inArenas) === whole, "3 arenas").toBe(true);
    });

    test("gives the same bits on servers that own one block or none", async () => {
      const small = layoutOf(5, BLOCK_SIZE);
      const whole = bitsOf(await trainSharded(device(), small, rule, 1));
      expect(bitsOf(await trainSharded(device(), small, rule, 3))).toBe(whole);
    });

    test("moves every weight, and nothing between the parameters", async () => {
      const before = randomVector(layout, "weights");
      const [after] = await trainSharded(device(), layout, rule, 1);
      expect(before.findIndex((old, i) => (old === 0) !== (after[i] === old))).toBe(-1);
    });
  });

  const layout = layoutOf(3, BLOCK_SIZE + 2, 4);
  const gradient = randomVector(layout, "gradient");
  const spoiled = (value: number) => gradient.with(layout.parameters[1].offset + BLOCK_SIZE + 1, value);

  test.for([0.5, 2])("clipNorm at %d times the norm shortens the gradient, but never lengthens it", async (ratio) => {
    const clipNorm = ratio * Math.hypot(...gradient);
    const { step, state } = await optimizerOn(device(), layout, { type: "sgd", learningRate: 1, clipNorm });
    const [before] = await state();
    await step(0, gradient);
    const [after] = await state();
    const errors = after.map((weight, i) => Math.abs(before[i] - Math.min(ratio, 1) * gradient[i] - weight));
    expect(Math.max(...errors)).toBeLessThan(2e-6);
  });

  test.for([NaN, Infinity, -Infinity])(
    "a gradient of %d is refused by name, and nothing moves again",
    async (value) => {
      const { step, state, optimizer } = await optimizerOn(device(), layout, rules.adamW);
      await step(0, gradient);
      await optimizer.check();
      const before = bitsOf(await state());
      await step(1, spoiled(value));
      await step(2, gradient);
      await step(3, gradient.with(0, NaN));
      expect(bitsOf(await state())).toBe(before);
      await expect(optimizer.check()).rejects.toThrow("the gradient of p1 is not finite at step 2");
    },
  );

  describe("with a loss scale", () => {
    async function scaled() {
      const run = await optimizerOn(device(), layout, rules.adamW, { precision: "mixed" });
      return { ...run, scale: async () => (await device().read(run.lossScale.state))[0] };
    }

    test("divides it out before clipping", async () => {
      const [plain, mixed] = [await optimizerOn(device(), layout, rules.adamW), await scaled()];
      const scale = await mixed.scale();
      await plain.step(0, gradient);
      await mixed.step(
        0,
        gradient.map((value) => value * scale),
      );
      expect(scale).toBe(2 ** 16);
      expect(bitsOf(await mixed.state())).toBe(bitsOf(await plain.state()));
    });

    test("an overflow skips the step and halves the scale, and is a fault only at 1", async () => {
      const { step, state, scale, optimizer } = await scaled();
      await step(0, gradient);
      const before = bitsOf(await state());
      for (let i = 1; i <= 16; i++) {
        await step(i, spoiled(Infinity));
        await optimizer.check();
        expect(await scale()).toBe(2 ** (16 - i));
      }
      expect(bitsOf(await state())).toBe(before);
      await step(17, gradient);
      expect(bitsOf(await state())).not.toBe(before);
      await step(18, spoiled(Infinity));
      await expect(optimizer.check()).rejects.toThrow("the gradient of p1 is not finite at step 19");
    });

    test.for([
      ["calm is counted", [8, 0], gradient, [8, 1]],
      ["1,999 calm steps change nothing", [8, 1998], gradient, [8, 1999]],
      ["2,000 calm steps double it", [8, 1999], gradient, [16, 0]],
      ["it has a ceiling", [2 ** 24, 1999], gradient, [2 ** 24, 0]],
      ["an overflow ends the calm", [8, 1999], spoiled(NaN), [4, 0]],
    ] as const)("%s", async ([, before, values, after]) => {
      const { step, lossScale } = await scaled();
      device().write(lossScale.state, Float32Array.from(before));
      await step(0, values);
      expect([...(await device().read(lossScale.state))]).toEqual(after);
    });
  });
});
