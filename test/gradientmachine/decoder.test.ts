// A decoder's caches against running each text whole.
import { expect, test } from "vitest";
import * as t from "../../dist/compute/index.js";
import { Decoder, lastTokenPredictor, packSequences } from "../../dist/gradientmachine/index.js";
import { describeOn } from "../support/devices.js";
import { models } from "./models/index.js";
import { expectClose, machineWith, type Model, networkOf, normals, words } from "./support.js";

const embed = { type: "embedding", input: "label", size: 4 };
const out = { type: "fc", size: 3 };
const language = (layers: Model["layers"]): Model => ({ inputs: { label: words(3) }, layers, cost: "crossEntropy" });

const cached: Record<string, Model> = {
  "rotary positions, grouped heads and types": models["a decoder with rotary positions, scored on completions"],
  "a delay first, and both kinds of positions": language({
    embed,
    before: { type: "delay", by: 2 },
    waves: { type: "positions" },
    places: { type: "positions", learned: 140 },
    attention: { type: "selfAttention", heads: 2, causal: true },
    out,
  }),
};

describeOn("cpu", "a decoder", (device) => {
  test.for(Object.keys(cached))("scores texts that grow, branch, end and outgrow it: %s", async (title) => {
    const network = networkOf(cached[title]);
    const weights = network.parameters.map(({ name, shape }) => [name, normals(t.product(shape), name)]);
    const machine = await machineWith(network, device(), Object.fromEntries(weights));
    const width = network.inputs.label.hasTypes ? 2 : 1;
    const random = new t.Random(title);
    const tokens = (count: number) => t.range(count).flatMap(() => [random.below(3), random.below(2)].slice(0, width));
    const decoder = new Decoder(machine);
    const whole = lastTokenPredictor(machine, 4);

    await decoder.reset(4, 1);
    let texts = [0, 1, 33, 124].map(tokens);
    // Each step lists the parents of its texts. The fifth passes 128 tokens.
    for (const parents of [[0, 1, 2, 3], [3, 2, 2, 0], [0, 0, 3], [2, 1, 0, 0], [1, 3, 0, 2], [0]]) {
      const label = packSequences(
        texts.map((text) => [...text, ...tokens(1)]),
        width,
      );
      const expected = await whole({ values: { label }, rows: texts.length });
      for (const [i, found] of (await decoder.score(texts)).entries()) expectClose(found, expected[i]);
      texts = parents.map((parent) => [...texts[parent], ...tokens(1)]);
    }
  });
});

test("a model that looks back in another way has no decoder", () => {
  const supports = (layer: object) =>
    Decoder.supports(networkOf(language({ embed, before: { type: "delay" }, layer, out })));
  expect(supports({ type: "layerNorm" })).toBe(true);
  expect(supports({ type: "lstm", size: 2 })).toBe(false);
  expect(supports({ type: "conv1d", filters: 2, size: 2, causal: true })).toBe(false);
  expect(supports({ type: "selfAttention" })).toBe(false);
});
