import { expect, test } from "vitest";
import { shortestDecimal } from "../../dist/inference/decimals.js";
import { Random } from "../../dist/compute/index.js";

const digitsOf = (value: number): number => value.toExponential().replace(/e.*|\D/g, "").length;

test("a number is printed in the fewest digits that read back as its f32", () => {
  const random = new Random("shortest");
  const anyBits = new Float32Array(Uint32Array.from({ length: 20_000 }, () => random.uniform() * 2 ** 32).buffer);
  const powers = Array.from({ length: 84 }, (_, i) => Math.fround(Number(`1e${i - 45}`)));
  const wrong = [0, 2 ** -149, 2 ** 24, ...powers, ...anyBits].filter(Number.isFinite).filter((value) => {
    const fewest = [6, 7, 8, 9].find((digits) => Math.fround(Number(value.toPrecision(digits))) === value)!;
    return Math.fround(shortestDecimal(value)) !== value || digitsOf(shortestDecimal(value)) > fewest;
  });
  expect(wrong).toEqual([]);
  expect([0.1, -2.5e-30, 1e30].map((value) => shortestDecimal(Math.fround(value)))).toEqual([0.1, -2.5e-30, 1e30]);
});
