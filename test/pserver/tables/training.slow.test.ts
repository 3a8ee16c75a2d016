// Sparse tables in one process, against dense embeddings and sums done by hand.
import { basename } from "node:path";
import { describe, expect, test } from "vitest";
import { range } from "../../../dist/compute/index.js";
import { Workspace } from "../../support/cli.js";
import { describeWithWebGpu } from "../../support/programs.js";
import { areIdentical, distance, tensorsOf, trainHere } from "../../support/runs.js";
import { clicks, csv, embed, idsOf, JOB, keysOf, rowsOf } from "./support.js";

const [days, wide] = [clicks(640, 2000), clicks(320, 60)];
const work = new Workspace({ "job.yaml": JOB, "clicks.csv": csv(wide) });

let runs = 0;
async function train(set: string[], options: Parameters<typeof trainHere>[2] = {}): Promise<string> {
  const out = `run-${runs++}`;
  await trainHere(work, out, { ...options, set });
  return work.path(out);
}

/** Settings for one ordered pass over some rows. */
function over(rows: string[], batchSize: number): string[] {
  const name = `rows-${runs++}.csv`;
  work.write(name, csv(rows));
  return [`data.train=${work.path(name)}`, `train={batchSize: ${batchSize}, shuffle: false}`];
}
const twice = (ids: number[]) => ids.map((id, i) => `${id},${id},${i % 2}\n`);
const near = (values: ArrayLike<number>) => Array.from(values, (value) => expect.closeTo(value, 5));

describe("an array", () => {
  test.for([
    "{type: adagrad, learningRate: 0.1, clipNorm: 0.05}",
    "{type: ftrl, learningRate: 0.1}",
    "{type: sgd, learningRate: 0.5, weightDecay: 0.05}",
    "{type: sgd, learningRate: 0.5, l1: 0.02}",
  ])("ends as the dense embedding does under %s", async (optimizer) => {
    const [dense, sparse] = [
      await train([`optimizer=${optimizer}`]),
      await train([`optimizer=${optimizer}`, embed("sparse: true")]),
    ];
    const [expected, found] = [await tensorsOf(dense), await tensorsOf(sparse)];
    for (const name of Object.keys(expected)) expect([...found[name]], name).toEqual(near(expected[name]));
  });

  test("leaves the rows and the state of the ids that a batch lacks", async () => {
    const adam = ["optimizer={type: adam}", embed("sparse: true, rows: 3")];
    const [first, both] = [
      await train([...adam, ...over(twice([0, 1]), 2)]),
      await train([...adam, ...over(twice([0, 1, 2, 1]), 2)]),
    ];
    const [before, after] = [await tensorsOf(first, "checkpoint"), await tensorsOf(both, "checkpoint")];
    for (const name of ["embed.weight", "embed.weight.mean"]) {
      expect(after[name].subarray(0, 4)).toEqual(before[name].subarray(0, 4));
      expect(after[name].subarray(4, 8)).not.toEqual(before[name].subarray(4, 8));
    }
  });
});

function testHashTables(device: "cpu" | "webgpu"): void {
  test("without eviction, a hash table ends as an array that starts with the same rows", async () => {
    const options = { device, init: `run-${runs}/model.safetensors` };
    await train(["optimizer.learningRate=0"]);
    const clipped = "optimizer.clipNorm=0.1";
    const [array, hashed] = [
      await train([embed("sparse: true"), clipped], { init: options.init }),
      await train([embed("capacity: 512"), clipped], options),
    ];
    const [{ "embed.weight": expected }, rows] = [await tensorsOf(array), await rowsOf(hashed)];
    expect(range(expected.length / 4).flatMap((id) => rows.get(BigInt(id))!)).toEqual(near(expected));
  });

  test("a batch larger than the table fills it, and a reused row has fresh state", async () => {
    const still = "parameters={hidden: {frozen: true}, out: {frozen: true}}";
    const [early, late] = [twice(range(2000)), twice(range(2000).map((id) => id + 5000))];
    const full = await train([embed("capacity: 1000"), still, ...over([...early, ...late], 2000)], { device });
    const roomy = await train([embed("capacity: 8000"), still, ...over(late, 2000)]);
    const [found, expected] = [
      await rowsOf(full, "checkpoint", ".squares"),
      await rowsOf(roomy, "checkpoint", ".squares"),
    ];
    expect(found.size).toBe(1024);
    const largest = Math.max(
      ...[...found].flatMap(([key, state]) => state.map((x, i) => Math.abs(x / expected.get(key)![i] - 1))),
    );
    expect(largest).toBeLessThan(1e-2);
  });
}
describe("on the CPU", () => testHashTables("cpu"));
describeWithWebGpu("on WebGPU", () => {
  testHashTables("webgpu");

  test.for(["sparse: true", "capacity: 128"])("ids that recur hundreds of times in a batch, with %s", async (table) => {
    const ids = range(1400).map((i) => (i % 7 === 0 ? 2 + (i % 40) : i % 3 === 0 ? 1 : 0));
    const set = [embed(table), "optimizer={type: sgd, learningRate: 0.5}", ...over(twice(ids), 1000)];
    expect(await distance(await train(set), await train(set, { device: "webgpu" }))).toBeLessThan(1e-6);
  });

  test.for(["sparse: true", "capacity: 128, evict: lfu"])(
    "with %s, ids that the GPU groups train as the host's",
    async (options) => {
      const set = [embed(options), "optimizer.clipNorm=0.1", ...over(days, 100)];
      const [gpu, cpu] = [await train(set, { device: "webgpu" }), await train(set)];
      expect(await distance(gpu, cpu)).toBeLessThan(1e-5);
    },
  );
});

describe("a run that starts from a checkpoint whose rows have yet to be regularised", () => {
  const lazy = "optimizer={type: sgd, learningRate: 0.5, weightDecay: 0.1, l1: 0.001}";
  const still = "optimizer={type: sgd, learningRate: 0}";
  const frozen = "parameters={embed: {frozen: true}}";

  test.for([
    ["frozen", "capacity: 512", [embed("capacity: 512"), lazy, frozen]],
    ["not regularised", "capacity: 512", [embed("capacity: 512"), still]],
    ["dense", "sparse: true", [still]],
    ["dense and frozen", "sparse: true", [lazy, frozen]],
  ] as const)("gives a table that is now %s the earlier model's rows", async ([, options, set]) => {
    const init = `run-${runs}`;
    const expected = await tensorsOf(await train([embed(options), lazy]));
    const found = await tensorsOf(await train([...set], { init }));
    expect([...found["embed.weight"]]).toEqual(near(expected["embed.weight"]));
  });

  test("does not regularise rows for the steps before it began to", async () => {
    const init = `run-${runs}`;
    const table = embed("capacity: 512, expireAfter: 999");
    const before = await rowsOf(await train([table]));
    const decay = "optimizer={type: sgd, learningRate: 0.5, weightDecay: 0.5}";
    const after = await rowsOf(await train([table, decay, ...over(twice([900, 900]), 2)], { init }));
    for (const [key, row] of before) expect(after.get(key)).toEqual(near(row.map((x) => 0.75 * x)));
  });

  test("given as a file, trains as from the model, and new ids take the rows of old ones", async () => {
    const set = [embed("capacity: 128"), "optimizer={type: sgd, learningRate: 0.5, weightDecay: 0.1}"];
    const init = await train([...set, ...over(twice(range(128)), 16)]);
    const from = async (kind: string) =>
      rowsOf(await train([...set, ...over(twice([127, 900]), 2)], { init: `${basename(init)}/${kind}.safetensors` }));
    const [found, expected] = [await from("checkpoint"), await from("model")];
    expect([...found.keys()]).toEqual([...expected.keys()]);
    for (const [key, row] of expected) expect(found.get(key)).toEqual(near(row));
    expect(found.has(900n)).toBe(true);
  });
});

describe("a hash table", () => {
  test("draws new rows from N(0, 0.05²), by key and seed", async () => {
    const first = async (ids: number[], seed: number) =>
      rowsOf(
        await train([
          embed("capacity: 10000"),
          "optimizer.learningRate=0",
          ...over(twice(ids), 999),
          `train.seed=${seed}`,
        ]),
      );
    const [many, few, other] = [await first(range(4000), 0), await first([7, 3], 0), await first([7, 3], 1)];
    expect([few.get(7n), few.get(3n)]).toEqual([many.get(7n), many.get(3n)]);
    expect(other.get(7n)).not.toEqual(few.get(7n));
    const moments = [1, 2, 4].map((power) =>
      [...many.values()].flat().reduce((sum, x) => sum + (x / 0.05) ** power / 16_000, 0),
    );
    expect(moments).toEqual([expect.closeTo(0, 1), expect.closeTo(1, 1), expect.closeTo(3, 0)]);
  });

  test("gives up the rows used longest ago, or least often", async () => {
    const rows = twice([
      ...range(128),
      ...range(64),
      ...range(64),
      ...range(64).map((id) => id + 64),
      ...range(64).map((id) => id + 200),
    ]);
    const kept = async (evict: string) =>
      (await keysOf(await train([embed(`capacity: 128, evict: ${evict}`), ...over(rows, 64)]))).filter(
        (id) => id < 128,
      );
    expect(await kept("lru")).toEqual(range(128).slice(64));
    expect(await kept("lfu")).toEqual(range(128).filter((id) => id !== 64));
  });

  test("admits an id at its nth occurrence, in any batches", async () => {
    const run = await train([
      embed("capacity: 128, admitAfter: 3"),
      ...over(["1,1,0\n", "2,3,1\n", "1,2,0\n", "4,4,1\n", "4,3,1\n"], 2),
    ]);
    expect(await keysOf(run)).toEqual([1, 4]);
    expect(await rowsOf(run, "checkpoint", ".count", "embed.weight.candidates")).toEqual(
      new Map([
        [2n, [2]],
        [3n, [2]],
      ]),
    );
  });

  test("drops a row that has idled, and starts it afresh if its id returns", async () => {
    const after = (ids: number[]) => train([embed("capacity: 128, expireAfter: 2"), ...over(twice(ids), 1)]);
    expect(await keysOf(await after([1, 2]))).toEqual([1, 2]);
    expect(await keysOf(await after([1, 2, 3]))).toEqual([2, 3]);
    expect(await keysOf(await after([1, 2, 1, 3]))).toEqual([1, 3]);
  });

  test("keeps ids apart that floats would not, and saves the text of the others", async () => {
    const ids = [2n ** 24n, 2n ** 24n + 1n, 2n ** 53n, 2n ** 53n + 1n, 2n ** 64n - 1n];
    const rows = [
      ...ids.map((id, i) => `${id},${id},${i % 2}\n`),
      "0, 0.0,1\n",
      '007,"a ""b""",0\n',
      `${2n ** 64n},,1\n`,
    ];
    const run = await train([embed("capacity: 128"), ...over(rows, 4)]);
    const [keys, texts] = [[...(await rowsOf(run)).keys()], await idsOf(run)];
    expect(new Set(keys)).toEqual(new Set([0n, ...ids, ...texts.map(({ key }) => BigInt(key))]));
    expect(texts.map(({ column, id }) => `${column}=${id}`).sort()).toEqual([
      "item=",
      'item=a "b"',
      "user=007",
      ...[2n ** 64n - 1n, 2n ** 64n, 2n ** 53n, 2n ** 53n + 1n].map((id) => `user=${id}`),
    ]);

    const apart = await train([embed("capacity: 128"), ...over(rows.slice(0, 5), 4), "inputs.slots.sharedKeys=null"]);
    expect((await rowsOf(apart)).size).toBe(10);
    expect(new Set((await idsOf(apart)).map(({ column, id }) => `${column}=${id}`))).toEqual(
      new Set([...ids.map((id) => `item=${id}`), ...ids.slice(2).map((id) => `user=${id}`)]),
    );
  });

  const busy = [
    embed("capacity: 128, admitAfter: 2, expireAfter: 9"),
    "inputs.slots.sharedKeys=null",
    "optimizer={type: adam, learningRate: 0.01, weightDecay: 0.1}",
  ];

  test("goes on from one day to the next as one run over both", async () => {
    const init = `run-${runs + 1}`;
    await train([...busy, ...over(days.slice(0, 320), 32)]);
    const daily = await train([...busy, ...over(days.slice(320), 32)], { init });
    expect(await areIdentical(daily, await train([...busy, ...over(days, 32)]))).toBe(true);
  });

  test("keeps its clock under another optimizer, so new ids still get in, and says when rows no longer fit", async () => {
    const init = `run-${runs + 1}`;
    await train([embed("capacity: 256"), ...over(twice(range(200)), 10)]);
    const set = [embed("capacity: 128"), "optimizer={type: sgd}", ...over(twice([900, 901]), 2)];
    const events = await trainHere(work, "smaller", { set, init });
    expect(events.map(({ message }) => message)).toContainEqual(
      expect.stringContaining("room for only 128 of the 200 rows"),
    );
    expect((await keysOf(work.path("smaller"))).slice(-3)).toEqual([199, 900, 901]);
  });

  test.for([
    ["{optimizer: {type: adam}}", "embed.weight was trained with adam"],
    ["{frozen: true}", "embed.weight was frozen"],
  ])("that was %s takes no state into another rule, and the run says so", async ([earlier, reason]) => {
    const [first, init] = [`run-${runs}/model.safetensors`, `run-${runs + 1}`];
    await train([embed("capacity: 128")]);
    await train([embed("capacity: 128"), `parameters={embed: ${earlier}}`], { init: first });
    const set = [
      embed("capacity: 128"),
      "parameters={embed: {optimizer: {type: rmsprop}}}",
      ...over(twice([900, 900]), 2),
    ];
    const events = await trainHere(work, `${init}-next`, { set, init });
    expect(events.map(({ message }) => message)).toContain(`${reason}, so the optimizer starts afresh`);
    const state = await rowsOf(work.path(`${init}-next`), "checkpoint", ".variance");
    expect([...state].filter(([, row]) => row.some(Boolean)).map(([key]) => key)).toEqual([900n]);
  });

  test("is saved and tested as it was after the best pass, also across a resume", async () => {
    const set = [
      embed("capacity: 4096"),
      "optimizer={type: adam, learningRate: 0.05}",
      "data.validation=0.3",
      `data.test=${work.path("clicks.csv")}`,
      over(days, 32)[0],
    ];
    await trainHere(work, "best", { set: [...set, "train.best=cost", "train.passes=5"] });
    const done = (
      await trainHere(work, "best", { set: [...set, "train.best=cost", "train.passes=6"], reuse: "resume" })
    ).at(-1)!;
    expect(done.bestPass).toBeLessThan(5);
    const short = await trainHere(work, "short", { set: [...set, `train.passes=${done.bestPass}`] });
    expect(await distance(work.path("best"), work.path("short"))).toBe(0);
    expect(done.test).toEqual(short.at(-1)!.test);
  });

  test("pools a bag of ids, serves two layers, and may be a model's only weights", async () => {
    work.write("bags.jsonl", '{"bag": ["a", "b", "b"], "one": "b", "y": 1}\n{"bag": [], "one": 5, "y": 2}\n');
    work.write(
      "bags.yaml",
      `data: { format: jsonl, train: bags.jsonl }
inputs: { bag: { type: ids, sequence: true }, one: { type: ids }, y: { type: dense } }
layers:
  embed: { type: embedding, input: bag, size: 1, capacity: 1, pool: mean }
  again: { type: embedding, input: one, size: 1, capacity: 1 }
  sum: { type: add, input: [embed, again] }
parameters:
  embed: { initializer: { type: constant }, optimizer: { type: sgd, learningRate: 3 } }
  again: { sameAs: embed }
cost: { type: squaredError, label: y }
optimizer: { type: adam }`,
    );
    const run = await train([], { job: "bags.yaml" });
    const [rows, texts] = [await rowsOf(run), await idsOf(run)];
    const byId = Object.fromEntries(texts.map(({ id, key }) => [id, rows.get(BigInt(key))![0]]));
    // Each row's output has the gradient −y.
    expect({ ...byId, 5: rows.get(5n)![0] }).toEqual({ a: expect.closeTo(1), b: expect.closeTo(2 + 3), "": 6, 5: 6 });
  });
});

test.for([
  [[embed("evict: lfu")], "layers.embed.evict: this is for a hash table"],
  [[embed("capacity: 9, rows: 9")], "expected `rows` or `capacity`, not both"],
  [[embed("capacty: 9")], 'did you mean "capacity"'],
  [
    [embed("capacity: 9"), "parameters={embed: {prune: 0.5}}"],
    "embed.weight is a sparse table, which cannot be pruned",
  ],
  [[embed("capacity: 9"), "parameters={embed: {initializer: {type: xavier}}}"], "constant, normal or uniform"],
  [["parameters={out: {optimizer: {type: sgd}}}"], "out.weight is not a sparse table"],
  [[embed("capacity: 9"), "parameters={embed: {frozen: true}}"], "a frozen hash table gets no rows"],
  [["inputs.slots.keys=true"], "expected a `capacity`, since slots holds 64-bit keys"],
  [[embed("capacity: 1073741824"), "layers.embed.size=16384"], "table embed.weight needs"],
] as const)("%s is refused", async ([set, message]) => {
  await expect(train([...set])).rejects.toThrow(message);
});

test.for(["1.23457E+15", "1E+15", "-1.23457E+15", "1.2345678901234568e+17"])(
  "the rounded id %s is refused, with its line",
  async (id) => {
    await expect(train([embed("capacity: 9"), ...over(["1,2,0\n", `3,${id},1\n`], 2)])).rejects.toThrow(
      /line 3, column "item": expected an id with all its digits/,
    );
  },
);

test("an id is the same however its accents or a whole number's point are written", async () => {
  const rows = ["caf\u00e9,cafe\u0301,0\n", "-1,-1.0,1\n", "12e45,-1.5,1\n"];
  const ids = await idsOf(await train([embed("capacity: 9"), ...over(rows, 3)]));
  expect(ids.map(({ id }) => id).sort()).toEqual(["-1", "-1.5", "12e45", "caf\u00e9"]);
});

test("an array does not go on as a hash table, and the error speaks of what the job says", async () => {
  const init = `run-${runs}`;
  await train([embed("sparse: true")]);
  await expect(train([embed("capacity: 128")], { init })).rejects.toThrow(
    /inputs.slots: --init .* cannot change whether a hash table, with a `capacity`, reads this/,
  );
});

test("a table's gradient that is not finite is named, and never saved", async () => {
  const huge =
    "parameters={embed: {initializer: {type: constant}}, hidden: {frozen: true, initializer: {type: constant, value: 1e-30}}, out: {frozen: true, initializer: {type: constant, value: 1e38}}, hidden.weight: {initializer: {type: constant, value: 1e38}}}";
  await expect(train([embed("capacity: 999"), huge])).rejects.toThrow(
    "the gradient of embed.weight is not finite at step 1",
  );
});

test("rowwiseAdagrad keeps one sum a row, of the mean of its squared gradients", async () => {
  const set = (optimizer: string) => [
    `optimizer=${optimizer}`,
    embed("sparse: true, rows: 3"),
    ...over(twice([0, 1]), 2),
  ];
  const weightsAfter = async (optimizer: string) => (await tensorsOf(await train(set(optimizer))))["embed.weight"];
  const before = await weightsAfter("{type: sgd, learningRate: 0}");
  const gradient = (await weightsAfter("{type: sgd, learningRate: 1}")).map((after, i) => before[i] - after);
  const sums = range(3).map((row) => gradient.subarray(4 * row, 4 * row + 4).reduce((sum, g) => sum + g * g, 0) / 4);
  const saved = await tensorsOf(await train(set("{type: rowwiseAdagrad, learningRate: 0.1}")), "checkpoint");
  expect([...saved["embed.weight.rowSquares"]].map(Math.sqrt)).toEqual(near(sums.map(Math.sqrt)));
  expect([...saved["embed.weight"]]).toEqual(
    near(before.map((w, i) => w - (0.1 * gradient[i]) / (Math.sqrt(sums[i >> 2]) + 1e-10))),
  );
  expect(saved["hidden.weight.squares"]).toHaveLength(saved["hidden.weight"].length);
});
