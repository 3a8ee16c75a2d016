import fc from "fast-check";
import { expect, test } from "vitest";
import { NamePattern } from "../../dist/gradientmachine/wildcards.js";

test("a pattern matches and replaces as the greedy regular expression does", () => {
  const property = fc.property(fc.stringMatching(/^[ab.*]{0,6}$/), fc.stringMatching(/^[ab.]{0,8}$/), (key, name) => {
    const expression = new RegExp(`^${key.replaceAll(".", "\\.").replaceAll("*", ".*")}(?=\\.|$)`);
    const pattern = new NamePattern(key);
    expect([pattern.test(name), pattern.replaceIn(name, "X")]).toEqual([
      expression.test(name),
      name.replace(expression, "X"),
    ]);
  });
  fc.assert(property, { numRuns: 1000, seed: 1 });
});
