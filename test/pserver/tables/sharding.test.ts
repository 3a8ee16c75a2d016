// The cuts and sums that must not depend on the number of servers.
import fc from "fast-check";
import { expect, test } from "vitest";
import { range } from "../../../dist/compute/index.js";
import { hashKey } from "../../../dist/embedding/index.js";
import { ownerOf, squaresOf, totalOf } from "../../../dist/optimizers/index.js";
import { bucketsOf } from "../../../dist/optimizers/tables/sharding.js";

const [word, shards] = [fc.nat(2 ** 32 - 1), fc.integer({ min: 1, max: 9 })];

test("a key goes to the server that holds its bucket", () => {
  const property = fc.property(word, word, fc.integer({ min: 1, max: 5000 }), shards, (low, high, capacity, count) => {
    const {
      first,
      count: held,
      total,
    } = bucketsOf(capacity, { index: ownerOf({ capacity }, count)(low, high), count });
    const bucket = (hashKey(low, high) % total) - first;
    return bucket >= 0 && bucket < held;
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});

test("an array gives each server one row of every run, and an even share of any stride", () => {
  const owner = ownerOf({}, 4);
  for (const run of range(50))
    expect(
      range(4)
        .map((i) => owner(4 * run + i, 0))
        .sort(),
    ).toEqual(range(4));
  const owners = range(4000).map((i) => owner(4 * i, 0));
  for (const shard of range(4)) expect(Math.abs(owners.filter((own) => own === shard).length - 1000)).toBeLessThan(100);
});

test("a gradient's squared norm is the same number however its rows are dealt", () => {
  const norm = (parts: number[][]) =>
    totalOf(parts.map((part) => squaresOf({ values: Float32Array.from(part) } as never, 1)));
  const property = fc.property(
    fc.array(fc.float({ min: -1e9, max: 1e9, noNaN: true }), { maxLength: 200 }),
    shards,
    (values, count) => {
      const dealt = range(count).map((shard) => values.filter((_, i) => i % count === shard).reverse());
      expect(norm(dealt)).toBe(norm([values]));
      const plain = values.reduce((sum, value) => sum + Math.fround(value ** 2), 0);
      expect(Math.abs(norm(dealt) - plain)).toBeLessThanOrEqual(1e-12 * plain);
    },
  );
  fc.assert(property, { seed: 1, numRuns: 200 });
  expect([norm([[1], [Infinity]]), norm([[NaN], [1]])]).toEqual([Infinity, NaN]);
});
