// The flat vector: where parameters lie in it, how servers share it, and how it is cut into arenas.
import fc from "fast-check";
import { expect, test } from "vitest";
import * as t from "../../dist/compute/index.js";
import { BLOCK_SIZE, BlockVector } from "../../dist/optimizers/index.js";
import { piecesOf, type Span } from "../../dist/util/index.js";
import { describeOnDevices } from "../support/devices.js";
import { layoutOf, limited, randomVector } from "./support.js";

const sizes = fc.array(
  fc.oneof(fc.integer({ min: 1, max: 5 * BLOCK_SIZE }), fc.constantFrom(BLOCK_SIZE - 1, BLOCK_SIZE, BLOCK_SIZE + 1)),
  { minLength: 1 },
);
const layouts = sizes.map((each) => layoutOf(...each));

function expectToTile(parts: readonly Span[], { offset, size }: Span) {
  const ends = parts.map((part) => part.offset + part.size);
  expect([...parts.map((part) => part.offset), offset + size]).toEqual([offset, ...ends]);
}

test("each block belongs to one parameter, and none is empty", () => {
  const property = fc.property(layouts, (layout) => {
    const owners = layout.parameters.flatMap(({ name, size }) => Array(Math.ceil(size / BLOCK_SIZE)).fill(name));
    expect(t.range(layout.blocks).map((block) => layout.ownerOf(block).name)).toEqual(owners);
    for (const { name, offset } of layout.parameters) expect(offset).toBe(owners.indexOf(name) * BLOCK_SIZE);
  });
  fc.assert(property, { seed: 1 });
});

test("any number of servers share the blocks evenly, each block going to one", () => {
  const property = fc.property(layouts, fc.integer({ min: 1, max: 40 }), (layout, servers) => {
    const shards = t.range(servers).map((index) => layout.shard(index, servers));
    expectToTile(shards, { offset: 0, size: layout.size });
    const even = [Math.floor, Math.ceil].map((round) => round(layout.blocks / servers) * BLOCK_SIZE);
    for (const { size } of shards) expect(even).toContain(size);
  });
  fc.assert(property, { seed: 1 });
});

test("pieces cover their span", () => {
  const property = fc.property(fc.nat(99), fc.nat(99), fc.integer({ min: 1, max: 30 }), (offset, size, piece) => {
    const pieces = [...piecesOf({ offset, size }, piece)];
    expectToTile(pieces, { offset, size });
    expect(pieces.map((part) => part.size)).toEqual(pieces.map((_, i) => Math.min(piece, size - i * piece)));
  });
  fc.assert(property, { seed: 1 });
});

describeOnDevices("a vector in arenas", (device) => {
  const LIMIT = 5 * BLOCK_SIZE;
  const small = () => limited(device(), 4 * LIMIT);

  test("keeps within the limit, cuts no parameter, and reads back what was written", async () => {
    const property = fc.asyncProperty(layouts, fc.nat(2), fc.nat(2), async (layout, before, after) => {
      const span = layout.shard(before, before + 1 + after);
      const vector = await BlockVector.allocate(small(), layout, span);
      expectToTile(vector.arenas, span);
      for (const { size } of vector.arenas) expect(size).toBeLessThanOrEqual(LIMIT);
      for (const { offset } of vector.arenas.slice(1)) expect(layout.ownerOf(offset / BLOCK_SIZE).offset).toBe(offset);

      const values = randomVector(layout);
      for (const { offset, size } of piecesOf(span, 3001)) vector.write(offset, values.subarray(offset, offset + size));
      const found = await vector.read(span);
      expect([found.length, found.findIndex((value, i) => value !== values[span.offset + i])]).toEqual([span.size, -1]);
    });
    await fc.assert(property, { seed: 1, numRuns: 25 });
  });

  test("lets a graph read and assign each parameter", async () => {
    const layout = layoutOf(3, 2 * BLOCK_SIZE + 1, LIMIT, 7, 9);
    const [from, values] = [await BlockVector.allocate(small(), layout), randomVector(layout)];
    const to = await from.zerosLike();
    expect(to.arenas).toHaveLength(3);
    from.write(0, values);
    const program = await device().compile(layout.parameters.map((p) => to.assign(p, t.mul(from.view(p), 2))));
    await program.run();
    expect(await to.read(layout.shard(0, 1))).toEqual(values.map((value) => 2 * value));
  });

  test("names a parameter that no arena can hold", async () => {
    await expect(BlockVector.allocate(device(), layoutOf(5, 2 ** 33, 5))).rejects.toThrow(/^parameter p1 needs 32 GiB/);
  });
});
