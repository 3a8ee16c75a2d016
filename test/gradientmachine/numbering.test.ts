// The numbering of a batch's ids.
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { groupIds, range } from "../../dist/compute/index.js";
import { NumberingThread } from "../../dist/gradientmachine/index.js";
import { allocateNumbering, numberIds } from "../../dist/gradientmachine/numbering.js";
import { ownersOf } from "../../dist/optimizers/index.js";

test("each id has its key's number, keys are distinct and ordered by shard with those that recur last, and the groups are those of groupIds", () => {
  const ROOM = 60;
  const into = allocateNumbering(ROOM);
  const pairs = fc.array(fc.tuple(fc.nat(30), fc.constantFrom(0, 2 ** 32 - 1)), { maxLength: ROOM });
  const property = fc.property(
    pairs,
    pairs,
    fc.boolean(),
    fc.integer({ min: 1, max: 5 }),
    (all, earlier, isWide, shards) => {
      const given = all.map(([low, high]) => [low, isWide ? high : 0]);
      const ids = Uint32Array.from(isWide ? given.flat() : given.map(([low]) => low));
      const capacity = isWide ? 1000 : undefined;
      const earlierKeys = Uint32Array.from(earlier.flat());
      const { distinct: count, recurring } = numberIds({ ids, isWide, capacity, shards, earlierKeys, into });
      const numbers = into.numbers.subarray(0, given.length);
      expect(Array.from(numbers, (number) => [...into.keys.subarray(2 * number, 2 * number + 2)])).toEqual(given);
      expect(count).toBe(new Set(given.map(String)).size);
      expect([...into.counts.subarray(0, count)]).toEqual(
        range(count).map((key) => numbers.filter((one) => one === key).length),
      );
      const owners = ownersOf({ capacity }, shards, into.keys.subarray(0, 2 * count));
      expect(owners).toEqual(owners.toSorted());
      const [before, now] = [earlier, given].map((keys) => new Set(keys.map(String)));
      const isMany = earlier.filter((key) => now.has(String(key))).length > earlier.length / 8;
      for (const shard of range(shards)) {
        const own = range(count).filter((key) => owners[key] === shard);
        const recurs = own.map((key) => isMany && before.has(into.keys.subarray(2 * key, 2 * key + 2).join()));
        expect(recurs).toEqual(own.map((_, i) => i >= own.length - recurring[shard]));
      }
      const { order, bounds } = groupIds(numbers, ROOM);
      expect([[...into.order.subarray(0, given.length)], [...into.bounds]]).toEqual([[...order], [...bounds]]);
    },
  );
  fc.assert(property, { seed: 1, numRuns: 200 });
});

test("another thread numbers many ids as this one does", async () => {
  const thread = new NumberingThread();
  onTestFinished(() => thread.close());
  const ids = Uint32Array.from(range(20_000), (i) => (i * i) % 9973);
  const [here, there] = [0, 1].map(() => ({ ids, isWide: false, shards: 3, into: allocateNumbering(ids.length) }));
  expect(await thread.number(there)).toEqual(numberIds(here));
  for (const [name, array] of Object.entries(here.into)) expect(there.into[name].join()).toBe(array.join());
});
