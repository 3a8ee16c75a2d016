// `init.names` joins, transposes and drops axes, and leads back again.
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { fromStored, storedParts, toStored } from "../../../dist/checkpoint/weights/conversion.js";
import { computedTensor, readChunks, readValues } from "../../../dist/checkpoint/weights/state-dict.js";
import { tensorsOf } from "../../support/runs.js";
import { scratchFolder } from "../../support/scratch.js";
import { dense, importIn, jobOf, safetensors, type Tensors } from "./support.js";

const floats = (shape: number[], ...values: number[]): Tensors[string] => ["F32", shape, Float32Array.from(values)];
const counting = (shape: number[]) =>
  computedTensor(shape, async () => new Float32Array(shape.reduce((a, b) => a * b)).map((_, i) => i));

const PARTS = {
  "a.weight": floats([1, 2, 1], 1, 2),
  "b.weight": floats([1, 2, 2], 3, 5, 4, 6),
  "a.bias": floats([1, 1], 7),
  "b.bias": floats([1, 2], 8, 9),
};
const ENTRY = { from: ["a", "b"], rows: [1, 2], transpose: true, dropAxes: 1 };

async function imported(entry: object, tensors: Tensors = PARTS) {
  const job = jobOf(
    { x: dense(2), y: dense(3) },
    { out: { type: "fc", size: 3 } },
    { init: { names: { out: entry } } },
  );
  const folder = scratchFolder({ "job.json": job, weights: safetensors(tensors) });
  await importIn(folder, join(folder, "weights"));
  return tensorsOf(join(folder, "run"));
}

test("one entry converts a whole layer", async () => {
  expect(await imported(ENTRY)).toEqual({
    "out.weight": Float32Array.of(1, 2, 3, 4, 5, 6),
    "out.bias": Float32Array.of(7, 8, 9),
  });
});

test.for<[object, string]>([
  [{ rows: undefined }, "out.weight is [3, 2], so the `rows` of its parts must add up to 3, but they are 1, 1"],
  [{ rows: [3] }, "init.names.out.rows: expected a number for each name in `from`"],
  [{ rows: [2, 1] }, "a.weight: expected the shape [1, 2, 2], found [1, 2, 1]"],
  [{ transpose: false }, "a.weight: expected the shape [1, 1, 2], found [1, 2, 1]"],
  [{ dropAxes: undefined }, "a.weight: expected the shape [2, 1], found [1, 2, 1]"],
  [{ from: ["a", "c"] }, "the file lacks c.weight"],
  [{ from: ["a", "*"] }, 'expected one * in both names or in neither, found "*"'],
])("an entry with %j is refused", async ([change, message]) => {
  await expect(imported({ ...ENTRY, ...change })).rejects.toThrow(message);
});

test("any run of a tensor comes back from the parts that it is stored as", async () => {
  const side = fc.integer({ min: 1, max: 70 });
  const layout = fc.record({
    rows: fc.array(side, { minLength: 1, maxLength: 3 }),
    transpose: fc.boolean(),
    dropAxes: fc.nat(2),
  });
  const property = fc.asyncProperty(layout, fc.array(side, { maxLength: 1 }), fc.nat(), fc.nat(), async (...drawn) => {
    const [entry, row, start, length] = drawn;
    const conversion = { ...entry, from: entry.rows.map((_, i) => `part${i}`) };
    const shape = [entry.rows.reduce((a, b) => a + b), ...row];
    const values = await readValues(counting(shape));
    const parts = [...toStored(conversion, "x", counting(shape)).values()];
    expect(parts.map((part) => part.shape)).toEqual(storedParts(conversion, "x", shape).map((part) => part.shape));
    const first = start % values.length;
    const count = 1 + (length % (values.length - first));
    const found = await fromStored(conversion, parts, shape).read(first, count);
    expect(Buffer.from(found).equals(Buffer.from(values.slice(first, first + count).buffer))).toBe(true);
  });
  await fc.assert(property, { seed: 1, numRuns: 60 });
});

test("a transposed matrix is read once for all its pieces, and is not kept after the last", async () => {
  const stored = counting([700, 900]);
  let reads = 0;
  const watched = { ...stored, read: (first: number, count: number) => (reads++, stored.read(first, count)) };
  const tensor = fromStored({ from: ["x"], transpose: true }, [watched], [900, 700]);
  for (const pass of [1, 2]) {
    let pieces = 0;
    for await (const _ of readChunks(tensor)) pieces++;
    expect([pieces, reads]).toEqual([3, pass]);
  }
});
