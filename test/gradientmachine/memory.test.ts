// Blocks that are recomputed, and frozen weights in 16 bits: the same gradients, in less memory.
import { expect, test } from "vitest";
import * as t from "../../dist/compute/index.js";
import { compileTraining, GradientMachine } from "../../dist/gradientmachine/index.js";
import { bf16ToNumber, numberToBf16 } from "../../dist/util/index.js";
import { describeOn } from "../support/devices.js";
import { expectClose, type Model, networkOf, normals, trainingOn, words } from "./support.js";

function transformer(size: number, repeat: number, recompute: boolean, rest = {}, inner = {}): Model {
  const layers = {
    norm: { type: "rmsNorm" },
    attention: { type: "selfAttention", heads: 2, causal: true, dropout: 0.1, rotary: {} },
    sum: { type: "add", input: ["input", "attention"] },
    ...inner,
    mlp: { type: "gatedFeedForward", size: 4 * size },
    out: { type: "add", input: ["sum", "mlp"] },
  };
  return {
    inputs: { label: words(5) },
    blocks: { layer: { layers } },
    layers: {
      embed: { type: "embedding", size },
      stack: { type: "block", block: "layer", repeat, recompute },
      before: { type: "delay" },
      out: { type: "fc", size: 5 },
    },
    cost: "crossEntropy",
    ...rest,
  };
}

const lora = (bits: number) => ({ lora: { rank: 2, targets: ["*.query", "*.value"], bits } });
const rounded = (x: number) => bf16ToNumber(numberToBf16(x));

describeOn("cpu", "saving memory", (device) => {
  async function gradientsOf(model: Model, round = (x: number) => x) {
    const machine = await GradientMachine.create(networkOf(model), device());
    const { parameters, frozen } = machine.network;
    for (const spec of [...parameters, ...frozen]) {
      const values = normals(t.product(spec.shape), spec.name).map((x) => x / 3);
      machine.write(spec.name, frozen.includes(spec) && spec.shape.length > 1 ? values.map(round) : values);
    }
    const { gradients } = await trainingOn(machine, [{ label: [1, 4, 2] }, { label: [0, 3, 3, 1, 2] }]);
    return { machine, gradients };
  }

  function expectSame(found: Record<string, number[]>, expected: Record<string, number[]>) {
    expect(Object.keys(found)).toEqual(Object.keys(expected));
    for (const name of Object.keys(found)) expectClose(found[name], expected[name], name);
  }

  test("a recomputed block has the same gradients, with dropout and a loop in it", async () => {
    const model = (recompute: boolean) => transformer(4, 2, recompute, {}, { gru: { type: "gru", size: 4 } });
    expectSame((await gradientsOf(model(true))).gradients, (await gradientsOf(model(false))).gradients);
  });

  test("frozen weights in 16 bits act, and read back, as the rounded ones", async () => {
    const { machine, gradients } = await gradientsOf(transformer(4, 1, false, lora(16)));
    expectSame(gradients, (await gradientsOf(transformer(4, 1, false, lora(32)), rounded)).gradients);
    const expected = normals(20, "embed.weight").map((x) => rounded(Math.fround(x / 3)));
    expect(await machine.readBuffer("embed.weight", { offset: 2, size: 18 })).toEqual(expected.subarray(2));
  });
});

async function plannedBytes(kind: t.DeviceKind, model: Model, rows: number, longest: number) {
  const device = await t.DryRunDevice.open(kind);
  const machine = await GradientMachine.create(networkOf(model), device);
  await compileTraining(machine, { rows, longest, precision: t.precisionOn(device, "auto"), seed: 0 });
  return device.peakBytes;
}

test.for(["cpu", "webgpu"] as const)("each saves most of what it is for, on %s", async (kind) => {
  const activations = (recompute: boolean) => plannedBytes(kind, transformer(64, 6, recompute), 64, 128);
  expect((await activations(true)) / (await activations(false))).toBeLessThan(0.4);
  const weights = (bits: number) => plannedBytes(kind, transformer(2048, 6, false, lora(bits)), 1, 8);
  expect((await weights(16)) / (await weights(32))).toBeLessThan(0.55);
});
