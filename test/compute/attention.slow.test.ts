// A software driver takes ten seconds to compile each of these, so they are few.
import { expect, test } from "vitest";
import { fusedAttention } from "../../dist/compute/graph/attention.js";
import * as t from "../../dist/compute/index.js";
import { describeOn } from "../support/devices.js";
import { attentions, cases } from "./attention.js";

describeOn("webgpu", "fused attention", (device) => {
  test.for(Object.entries(cases))("is right for %s", async ([, sizes]) => {
    const [outputs] = attentions(sizes, fusedAttention);
    expect(await t.errorAgainstReference(device(), outputs)).toBeLessThan(t.TOLERANCE.f32);
  });

  test("is right in mixed precision", async ({ skip }) => {
    skip(!process.env.CI && !device().precisions.includes("mixed"), "needs f16 subgroup matrices");
    const [outputs] = attentions(cases["a causal square, one past its tiles, with dropout"], fusedAttention);
    expect(await t.errorAgainstReference(device(), outputs, "mixed")).toBeLessThan(t.TOLERANCE.mixed);
  });
});
