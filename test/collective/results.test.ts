// Every collective against its definition, on numbers that are exact in any order.
import { describe, expect, test } from "vitest";
import { algorithmFor, fanOutFor } from "../../dist/collective/cost-model.js";
import { combiner } from "../../dist/collective/elements.js";
import { range } from "../../dist/compute/index.js";
import { findAdapter } from "../../dist/compute/webgpu/adapter.js";
import { asBytes } from "../../dist/util/memory.js";
import { describeWithWebGpu } from "../support/programs.js";
import { arrays, isSame, onEach, ranksOf } from "./support.js";

/** A view at an offset, which differs by rank and by place. */
function dataOf(rank: number, count: number): Float32Array {
  const values = new Float32Array(count + 3).subarray(3);
  for (let i = 0; i < count; i++) values[i] = 1 + 7 * rank + ((i * (rank + 1)) % 1009);
  return values;
}

async function checkAll(size: number, counts: number[], roots: number[], threads = 0) {
  const all = await ranksOf(size, { threads });
  for (const count of counts) {
    const [inputs, wide] = [count, size * count].map((length) => range(size).map((rank) => dataOf(rank, length)));
    const block = (values: Float32Array, i: number) => values.subarray(i * count, (i + 1) * count);
    const sumOf = (parts: Float32Array[]) => parts.reduce((sum, part) => sum.map((value, i) => value + part[i]));
    const joined = (parts: Float32Array[]) => {
      const whole = new Float32Array(size * count);
      for (const [i, part] of parts.entries()) whole.set(part, i * count);
      return whole;
    };
    const [sum, wideSum, gathered] = [sumOf(inputs), sumOf(wide), joined(inputs)];

    await onEach(all, async (one) => {
      const { rank } = one;
      for (const isInPlace of [true, false]) {
        const check = (name: string, found: Float32Array, expected: Float32Array) =>
          expect(isSame(found, expected), `${name} of ${count} on rank ${rank}, in place: ${isInPlace}`).toBe(true);
        /** Runs a call whose input and output are of one size, and returns the output. */
        const run = async (length: number, call: (data: Float32Array, out?: Float32Array) => Promise<void>) => {
          const [data, out] = [dataOf(rank, length), isInPlace ? undefined : dataOf(rank, length)];
          await call(data, out);
          if (out) check("the input", data, dataOf(rank, length));
          return out ?? data;
        };
        const wideAndNarrow = (values: Float32Array) => [
          values,
          isInPlace ? block(values, rank) : new Float32Array(count),
        ];

        for (const algorithm of ["ring", "tree", undefined] as const)
          check(`${algorithm}`, await run(count, (data, out) => one.allReduce(data, { out, algorithm })), sum);
        const transposed = joined(wide.map((values) => block(values, rank)));
        check("allToAll", await run(size * count, (data, out) => one.allToAll(data, { out })), transposed);

        let [whole, own] = wideAndNarrow(new Float32Array(size * count));
        own.set(inputs[rank]);
        await one.allGather(own, whole);
        check("allGather", whole, gathered);
        [whole, own] = wideAndNarrow(dataOf(rank, size * count));
        await one.reduceScatter(whole, own);
        check("reduceScatter", own, block(wideSum, rank));

        for (const root of roots) {
          const isRoot = rank === root;
          check("broadcast", await run(count, (data, out) => one.broadcast(data, { out, root })), inputs[root]);
          check(
            "reduce",
            await run(count, (data, out) => one.reduce(data, { out, root })),
            isRoot ? sum : inputs[rank],
          );
          [whole, own] = wideAndNarrow(new Float32Array(size * count));
          own.set(inputs[rank]);
          await one.gather(own, isRoot ? whole : undefined, { root });
          if (isRoot) check("gather", whole, gathered);
          [whole, own] = wideAndNarrow(dataOf(rank, size * count));
          await one.scatter(isRoot ? whole : undefined, own, { root });
          check("scatter", own, block(wide[root], rank));
        }

        const from = (rank + size - 1) % size;
        await one.group(() => {
          void one.send(inputs[rank], (rank + 1) % size);
          void one.recv((own = new Float32Array(count)), from);
        });
        check("recv", own, inputs[from]);
      }
    });
  }
  await onEach(all, (one) => one.close());
}

test.for([1, 2, 3, 5, 8])("%i ranks get exact results, for every root", (size) =>
  checkAll(size, [0, 1, size - 1, 4 * size + 1], range(size)),
);

test.for([0, 2])("so do arrays of many frames, with %i threads", (threads) => checkAll(3, [600_001], [1], threads));

test("every type takes every reduction", async () => {
  const all = await ranksOf(3);
  const columns = [
    [1, 2, 3],
    [4, 1, 4],
    [0, 5, 7],
    [-3, 2, -2],
  ];
  const definitions = {
    sum: ([a, b, c]: number[]) => a + b + c,
    prod: ([a, b, c]: number[]) => a * b * c,
    min: (values: number[]) => Math.min(...values),
    max: (values: number[]) => Math.max(...values),
    avg: ([a, b, c]: number[]) => (a + b + c) / 3,
  };
  for (const [type, arrayOf] of Object.entries(arrays) as any) {
    const used = type.startsWith("u") ? columns.slice(0, -1) : columns;
    for (const [op, define] of Object.entries(definitions) as any) {
      await onEach(all, async (one) => {
        const data = arrayOf(used.map((column) => column[one.rank]));
        await one.allReduce(data, { op, type });
        expect(data, `${op} of ${type}`).toEqual(arrayOf(used.map(define)));
      });
    }
  }
});

test("integers wrap and keep all their bits, their mean is truncated, and a NaN wins", async () => {
  const all = await ranksOf(2);
  for (const [op, inputs, expected] of [
    ["sum", [Int8Array.of(100), Int8Array.of(100)], Int8Array.of(-56)],
    ["sum", [BigUint64Array.of(2n ** 63n), BigUint64Array.of(1n)], BigUint64Array.of(2n ** 63n + 1n)],
    ["prod", [Uint32Array.of(2 ** 32 - 1), Uint32Array.of(2 ** 32 - 1)], Uint32Array.of(1)],
    ["avg", [Int32Array.of(-4, 4), Int32Array.of(1, -1)], Int32Array.of(-1, 1)],
    ["min", [Float32Array.of(NaN, 1), Float32Array.of(1, NaN)], Float32Array.of(NaN, NaN)],
    ["max", [Float64Array.of(NaN, 1), Float64Array.of(1, NaN)], Float64Array.of(NaN, NaN)],
  ] as const) {
    await onEach(all, (one) => one.allReduce(inputs[one.rank], { op }));
    expect(inputs).toEqual([expected, expected]);
  }
});

describe("halves", () => {
  const combined = (type: "f16" | "bf16", op: "sum" | "prod", a: number[], b: number[]) => {
    const totals = Uint16Array.from(a);
    combiner(type, op)(asBytes(totals), asBytes(Uint16Array.from(b)));
    return [...totals];
  };

  test.for([
    ["f16", 0x3c00, 0x7c00],
    ["bf16", 0x3f80, 0x7f80],
  ] as const)("every %s is itself times one", ([type, one, infinity]) => {
    const numbers = range(1 << 16).filter((bits) => (bits & 0x7fff) <= infinity);
    expect(combined(type, "prod", numbers, Array(numbers.length).fill(one)).join()).toBe(numbers.join());
  });

  test("round to even, and overflow to infinity", () => {
    // 2048 + 1, 2050 + 1, 65504 + 16, and 65504 + 15.
    expect(combined("f16", "sum", [0x6800, 0x6801, 0x7bff, 0x7bff], [0x3c00, 0x3c00, 0x4c00, 0x4b80])).toEqual([
      0x6800, 0x6802, 0x7c00, 0x7bff,
    ]);
    // Halves of one and of three times the least subnormal.
    expect(combined("f16", "prod", [1, 3], [0x3800, 0x3800])).toEqual([0, 2]);
    // 256 + 1, and 258 + 1.
    expect(combined("bf16", "sum", [0x4380, 0x4381], [0x3f80, 0x3f80])).toEqual([0x4380, 0x4382]);
  });
});

test("all ranks get the same bits from sums that round, with any number of threads", async () => {
  const results = [];
  for (const threads of [0, 2]) {
    const sums = await onEach(await ranksOf(3, { threads }), async (one) => {
      const data = dataOf(one.rank, 500_000).map(Math.sin);
      return one.allReduce(data).then(() => data);
    });
    results.push(...sums);
  }
  expect(results.map((sum) => isSame(sum, results[0]))).not.toContain(false);
});

test("the cost model takes a tree for little data on many ranks, and a ring or a chain for much", () => {
  expect([algorithmFor(1024, 64), algorithmFor(1 << 26, 64), algorithmFor(1024, 2)]).toEqual(["tree", "ring", "ring"]);
  expect([fanOutFor(1024, 16), fanOutFor(1 << 28, 16)]).toEqual([2, 1]);
});

describeWithWebGpu("device tensors", () => {
  test("are reduced where they lie, beside typed arrays, and their usage is checked", async () => {
    const found: any = await findAdapter();
    const device = await found.adapter.requestDevice();
    const buffer = device.createBuffer({ size: 24, usage: GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST });
    device.queue.writeBuffer(buffer, 0, Float32Array.of(1, 2, 3, 4, 5, 6));
    const [[first, second], host] = [await ranksOf(2), Float32Array.of(10, 20, 30)];
    await Promise.all([first.allReduce({ device, buffer, type: "f32", offset: 2, count: 3 }), second.allReduce(host)]);
    const copy = new Float32Array(6);
    await Promise.all([first.send({ device, buffer, type: "f32" }, 1), second.recv(copy, 0)]);
    expect([[...host], [...copy]]).toEqual([
      [13, 24, 35],
      [1, 2, 13, 24, 35, 6],
    ]);

    const unwritable = device.createBuffer({ size: 8, usage: GPUBufferUsage.COPY_SRC });
    await expect(first.allReduce({ device, buffer: unwritable, type: "f32" })).rejects.toThrow("usage COPY_DST");
    await expect(first.allReduce({ device, buffer, type: "f16", count: 3 })).rejects.toThrow("expected whole words");
    buffer.destroy();
    await expect(first.allReduce({ device, buffer, type: "f32" })).rejects.toThrow("the GPU refused to copy data");
    device.destroy();
  });
});
