// Fused attention: its formulas against the plain ones in float64, and its kernels against its formulas.
import { describe, expect, test } from "vitest";
import { fusedAttention, plainAttention } from "../../dist/compute/graph/attention.js";
import * as t from "../../dist/compute/index.js";
import { describeOn } from "../support/devices.js";
import { attentions, cases } from "./attention.js";

describe("the fused formulas", () => {
  test.for(Object.entries(cases))("equal the plain ones for %s", ([, sizes]) => {
    const outputs = attentions(sizes, plainAttention, fusedAttention).flat();
    const random = new t.Random("attention");
    const variables = t.dependencyOrder(outputs).filter((tensor) => tensor instanceof t.Variable);
    const inputs = new Map(variables.map((x) => [x, Float32Array.from({ length: x.size }, () => random.normal())]));
    const values = t.evaluateReference(outputs, inputs);
    for (const i of t.range(4)) {
      expect(Math.max(...values[i].map(Math.abs))).toBeGreaterThan(0.001);
      expect(Math.max(...values[i].map((plain, j) => Math.abs(plain - values[4 + i][j])))).toBeLessThan(1e-12);
    }
  });
});

describeOn("cpu", "fused attention", (device) => {
  test.for(Object.entries(cases))("is right for %s", async ([, sizes]) => {
    const [outputs] = attentions(sizes, fusedAttention);
    expect(await t.errorAgainstReference(device(), outputs)).toBeLessThan(t.TOLERANCE.f32);
  });
});
