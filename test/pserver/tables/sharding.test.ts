// The cuts and sums that must not depend on the number of servers.
import fc from "fast-check";
import { expect, test } from "vitest";
import { range } from "../../../dist/compute/index.js";
import { hashKey } from "../../../dist/embedding/index.js";
import { addSquares, EXPONENTS, ownersOf, squaredNormOf } from "../../../dist/optimizers/index.js";
import { bucketsOf, idOf } from "../../../dist/optimizers/tables/sharding.js";

const [word, shards] = [fc.nat(2 ** 32 - 1), fc.integer({ min: 1, max: 9 })];

test("a key goes to the server that holds its bucket", () => {
  const property = fc.property(
    word,
    word,
    fc.oneof(fc.integer({ min: 1, max: 5000 }), fc.integer({ min: 1, max: 2 ** 30 })),
    shards,
    (low, high, capacity, count) => {
      const {
        first,
        count: held,
        total,
      } = bucketsOf(capacity, { index: ownersOf({ capacity }, count, Uint32Array.of(low, high))[0], count });
      const bucket = (hashKey(low, high) % total) - first;
      return bucket >= 0 && bucket < held;
    },
  );
  fc.assert(property, { seed: 1, numRuns: 500 });
});

test("an array gives each server one row of every run, and an even share of any stride", () => {
  const owner = (...key: number[]) => ownersOf({}, 4, Uint32Array.from(key))[0];
  for (const run of range(50))
    expect(
      range(4)
        .map((i) => owner(4 * run + i, 0))
        .sort(),
    ).toEqual(range(4));
  const owners = range(4000).map((i) => owner(4 * i, 0));
  for (const shard of range(4)) expect(Math.abs(owners.filter((own) => own === shard).length - 1000)).toBeLessThan(100);
});

test("an array's id is the one that its server has in its slot", () => {
  const property = fc.property(word, fc.integer({ min: 1, max: 1024 }), (id, count) => {
    const [index] = ownersOf({}, count, Uint32Array.of(id, 0));
    return idOf(Math.floor(id / count), { index, count }) === id;
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});

function squaresOf(values: number[], size = 1, counts = new Uint32Array(values.length / size).fill(1)) {
  const sums = new Float64Array(EXPONENTS);
  addSquares(sums, { counts, values: Float32Array.from(values) }, size);
  return sums;
}

test.for([2, 4, 7, 16_384])("rows of %i values add their squares, unless they have been merged", (size) => {
  const values = range(3 * size).map((i) => i % 5);
  const expected = values.reduce((sum, value, i) => (Math.floor(i / size) === 1 ? sum : sum + value ** 2), 0);
  expect(squaredNormOf([squaresOf(values, size, Uint32Array.of(1, 0, 9))])).toBe(expected);
});

test("a gradient's squared norm is the same number however its rows are dealt", () => {
  const norm = (parts: number[][]) => squaredNormOf(parts.map((part) => squaresOf(part)));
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
