// The hand-written gradient of a convolution, for any geometry.
import fc from "fast-check";
import { expect, test } from "vitest";
import * as t from "../../dist/compute/index.js";
import { evaluateReference } from "../../dist/compute/reference.js";

test("a convolution's gradients are its adjoints", () => {
  const pair = (min: number, max: number) => fc.tuple(fc.integer({ min, max }), fc.integer({ min, max }));
  const geometries = fc.record({
    stride: pair(1, 3),
    padding: pair(0, 2),
    dilation: pair(1, 2),
    groups: fc.constantFrom(1, 2),
  });
  const property = fc.property(pair(5, 8), pair(1, 3), geometries, (size, window, geometry) => {
    const images = new t.Variable([1, ...size, 4]);
    const weight = new t.Variable([2, 4 / geometry.groups, ...window]);
    const y = t.convolve(images, weight, geometry);
    const direction = new t.Variable(y.shape);
    const projected = t.sum(t.mul(y, direction));
    // The convolution is linear in each input, so each one's product with its gradient is the same number.
    const products = t
      .gradients(projected, [images, weight])
      .map((gradient, i) => t.sum(t.mul(gradient, [images, weight][i])));
    const values = [images, weight, direction].map(
      (x) => [x, new Float32Array(x.size).map((_, i) => Math.sin(i + x.size))] as const,
    );
    const [[expected], ...found] = evaluateReference([projected, ...products], new Map(values));
    for (const [product] of found) expect(product).toBeCloseTo(expected, 9);
  });
  fc.assert(property, { seed: 1, numRuns: 100 });
});
