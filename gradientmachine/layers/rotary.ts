// Rotary positions (Su and others, 2021): queries and keys are turned by angles that grow with their positions, so that
// their products depend only on the distance between them.

import { z } from "zod";
import * as t from "../../compute/index.js";
import type { TimeAxis } from "../rows.js";
import { count } from "./layer.js";

const positive = z.number().positive();

const scalingSchema = z
  .strictObject({
    type: z.literal("llama3"),
    factor: positive.describe("What the lowest frequencies are divided by."),
    lowFrequencyFactor: positive.describe("Those with fewer turns than this in `originalLength` are divided in full."),
    highFrequencyFactor: positive.describe("Those with more turns than this stay as they are."),
    originalLength: count,
  })
  .refine(({ lowFrequencyFactor, highFrequencyFactor }) => lowFrequencyFactor < highFrequencyFactor, {
    path: ["highFrequencyFactor"],
    error: "expected more than lowFrequencyFactor",
  });

export const rotarySchema = z.strictObject({
  base: positive.default(10_000).describe("Pair i of a head of size d turns by base^(−2i/d) radians for each token."),
  scaling: scalingSchema.optional().describe("Slows the low frequencies, for longer sequences."),
});
type RotaryOptions = z.output<typeof rotarySchema>;

/** In radians for each token. They are rounded as PyTorch's are, since the position multiplies any difference. */
function frequencies(depth: number, { base, scaling }: RotaryOptions): number[] {
  return t.range(depth / 2).map((pair) => {
    const frequency = Math.fround(1 / Math.fround(base ** Math.fround((2 * pair) / depth)));
    if (!scaling) return frequency;
    const { factor, lowFrequencyFactor: low, highFrequencyFactor: high, originalLength } = scaling;
    const turns = (originalLength * frequency) / (2 * Math.PI);
    const kept = Math.min(Math.max((turns - low) / (high - low), 0), 1);
    return Math.fround(kept * frequency + ((1 - kept) * frequency) / factor);
  });
}

/** Turns each head of `x`, [steps, rows, heads, depth]. Feature i is paired with feature i + depth / 2. */
export function rotate(x: t.Tensor, { positions }: TimeAxis, options: RotaryOptions): t.Tensor {
  const [steps, rows, heads, depth] = x.shape;
  const rates = frequencies(depth, options);
  const byHalf = (first: number, second: number): t.Tensor => {
    const table = positions.sinusoids([first, second].flatMap((phase) => rates.map((rate) => ({ rate, phase }))));
    return t.reshape(table, [...table.shape.slice(0, 2), 1, 2, depth / 2]);
  };
  const cosines = byHalf(Math.PI / 2, Math.PI / 2);
  // The sines of the first half are negated.
  const sines = byHalf(Math.PI, 0);
  const halves = t.reshape(x, [steps, rows, heads, 2, depth / 2]);
  return t.reshape(t.add(t.mul(halves, cosines), t.mul(t.flip(halves, 3), sines)), x.shape);
}
