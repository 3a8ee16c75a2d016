// Each mode against a case in which it must equal one process, or against sums done by hand.
import { describe, expect, test, vi } from "vitest";
import { PeerGroup } from "../../dist/pserver/client/peer-group.js";
import { AllReduceUpdater } from "../../dist/pserver/updaters/all-reduce.js";
import { Workspace } from "../support/cli.js";
import { describeWithWebGpu } from "../support/programs.js";
import { areIdentical, distance, factsOf, heartFiles, type Options, tensorsOf, trainHere } from "../support/runs.js";
import { clicks, csv, embed, JOB } from "./tables/support.js";
import { trainTogether } from "./support.js";

const work = new Workspace({
  ...heartFiles,
  "clicks.csv": csv(clicks(320, 2000)),
  "tables.yaml": JOB,
  "two.csv": "x,y\n1,1\n1,3\n",
  "two.yaml": `data: { format: csv, train: two.csv }
inputs: { x: { type: dense }, y: { type: dense } }
layers: { out: { type: fc, input: x, size: 1, bias: false } }
parameters: { out: { initializer: { type: constant } } }
cost: { type: squaredError, label: y }
optimizer: { type: sgd, learningRate: 0.25 }
train: { passes: 2, batchSize: 2, shuffle: false }`,
});

type Shape = Parameters<typeof trainTogether>[2];
let runs = 0;

async function run(cluster: Shape | undefined, set: string[], options: Options = {}, out = `run-${runs++}`) {
  const events = await (cluster
    ? trainTogether(work, out, cluster, { ...options, set })
    : trainHere(work, out, { ...options, set }));
  return { out, path: work.path(out), costs: events.filter(({ event }) => event === "pass").map(({ cost }) => cost) };
}

const TABLES = { job: "tables.yaml" };
const evicting = [embed("capacity: 128, admitAfter: 2"), "optimizer={type: adam, weightDecay: 0.01, clipNorm: 0.1}"];
/** Over a million weights, which makes two buckets. */
const wide = ["layers.hidden.size=72000", "train={batchSize: 135}"];

describe("allReduce gives the bits of one process", () => {
  test.for<[string, number, string[]]>([
    ["with a slice each", 3, ["cluster.slices=3"]],
    ["with uneven rounds of slices", 3, ["cluster.slices=2", "train.accumulate=2"]],
    ["with a trainer that has none", 3, ["cluster.slices=2", "optimizer.average={decay: 0.9}"]],
    ["in buckets, on threads", 2, ["cluster.slices=2", "cluster.wireThreads=2", ...wide]],
  ])("%s", async ([, trainers, set]) => {
    const [alone, together] = [await run(undefined, set), await run({ mode: "allReduce", trainers }, set)];
    expect(await areIdentical(alone.path, together.path)).toBe(true);
  });

  test.for([0, 2])("with tables on %i servers, across a resume", async (servers) => {
    const [set, cluster] = [[...evicting, "cluster.slices=3"], { mode: "allReduce", trainers: 3, servers }];
    const { out, path } = await run(cluster, [...set, "train.passes=1"], TABLES);
    await run(cluster, set, { ...TABLES, reuse: "resume" }, out);
    expect(await areIdentical((await run(undefined, set, TABLES)).path, path)).toBe(true);
  });

  test("with tables that are older than the run, as only trainer 0 knows", async () => {
    const [set, cluster] = [[...evicting, "cluster.slices=2"], { mode: "allReduce", trainers: 2 }];
    const options = { ...TABLES, init: `${(await run(undefined, set, TABLES)).out}/checkpoint.safetensors` };
    const { out, path } = await run(cluster, [...set, "train.passes=1"], options);
    await run(cluster, set, { ...TABLES, reuse: "resume" }, out);
    expect(await areIdentical((await run(undefined, set, options)).path, path)).toBe(true);
  });
});

test("allReduce sends trainer 0's weights at the start of a pass only if another's have drifted", async (context) => {
  const { startPass } = AllReduceUpdater.prototype;
  const collective = vi.spyOn(PeerGroup.prototype, "collective");
  context.onTestFinished(() => void vi.restoreAllMocks());
  let passes = 0;
  vi.spyOn(AllReduceUpdater.prototype, "startPass").mockImplementation(function (this: any) {
    if (this.group.mesh.rank === 1 && ++passes === 2) this.step.weights.write(0, Float32Array.of(7));
    return startPass.call(this);
  });
  const set = ["cluster.slices=2", "train.passes=4"];
  const [alone, together] = [await run(undefined, set), await run({ mode: "allReduce", trainers: 2 }, set)];
  expect(await areIdentical(alone.path, together.path)).toBe(true);
  // Each trainer takes part in one at the start, and in one after the drift.
  expect(collective.mock.calls.filter(([, call]) => call === "broadcast(weight)")).toHaveLength(4);
});

test("servers give the bits of one process, in buckets and on threads", async () => {
  const set = ["cluster.slices=3", "cluster.wireThreads=2", ...wide];
  const cluster = { mode: "sync", trainers: 3, servers: 2, wirePorts: [0, 0] };
  const [alone, together] = [await run(undefined, set), await run(cluster, set)];
  expect(await areIdentical(alone.path, together.path)).toBe(true);
});

describe("async", () => {
  const cluster = { mode: "async", trainers: 3, servers: 2 };
  const decaying = (unit: string, halvedAt: number): string[] => [
    embed("capacity: 4096"),
    `optimizer={type: adam, weightDecay: 0.01, schedule: {type: manual, unit: ${unit}, from: {${halvedAt}: 0.5}}}`,
    "train.passes=2",
  ];

  test.for<[string, Options, string[]]>([
    ["a dense model", {}, ["train.accumulate=2"]],
    ["tables", TABLES, evicting],
    ["tables that decay on a schedule of passes", TABLES, decaying("pass", 1)],
    ["tables that decay on a schedule of steps", TABLES, decaying("step", 7)],
  ])("with no lag allowed, trains %s to the bits of one process", async ([, options, set]) => {
    const together = await run(cluster, [...set, "cluster.maxLag=0", "cluster.lagged=wait"], options);
    expect(await areIdentical((await run(undefined, set, options)).path, together.path)).toBe(true);
  });

  test("counts each row once a pass, also across a stop within one", async () => {
    const [stop, set] = [new AbortController(), ["optimizer.learningRate=0", "train.batchSize=4", "train.passes=2"]];
    const watch = ({ event }) => event === "progress" && stop.abort();
    const { out, path } = await run(cluster, set, { job: "linear.yaml", watch, signal: stop.signal });
    const { position } = await factsOf(path, "checkpoint");
    expect([position.step < 136, position.step]).toEqual([true, 68 * position.pass + position.batch]);
    const { costs } = await run(cluster, set, { job: "linear.yaml", reuse: "resume" }, out);
    const [expected] = (await run(undefined, set, { job: "linear.yaml" })).costs;
    expect(costs).toEqual(Array(2 - position.pass).fill(expect.closeTo(expected, 6)));
    expect((await factsOf(path, "checkpoint")).position.step).toBe(136);
  });
});

describe("averaging", () => {
  const sgd = "optimizer={type: sgd, learningRate: 0.1, momentum: 0.5, weightDecay: 0.01}";

  test.for<[string, Options, string[]]>([
    ["a dense model", {}, [sgd]],
    ["tables", TABLES, [sgd, embed("capacity: 4096")]],
  ])("after every step of SGD trains %s as one process does", async ([, options, set]) => {
    const together = await run({ mode: "localSgd", trainers: 3, servers: 2 }, [...set, "cluster.period=1"], options);
    expect(await distance((await run(undefined, set, options)).path, together.path)).toBeLessThan(1e-5);
  });

  test("elastically moves the centre and each trainer towards each other", async () => {
    const { path } = await run({ mode: "elastic", trainers: 2 }, ["cluster.elasticity=0.5"], { job: "two.yaml" });
    // A step halves the way to a trainer's label, 1 or 3. An exchange moves each pair by a quarter of its distance.
    // So the trainers are at 0.5 and 1.5, then 0.375 and 1.125 with the centre at 0.5, then 0.6875 and 2.0625.
    const tensors = await tensorsOf(path, "checkpoint");
    const found = ["out.weight", "out.weight.local.0", "out.weight.local.1"].map((name) => tensors[name][0]);
    expect(found).toEqual([0.9375, 0.640625, 1.671875]);
    expect((await tensorsOf(path))["out.weight"][0]).toBe(0.9375);
  });
});

describe("an outer optimizer", () => {
  const cluster = { mode: "localSgd", trainers: 2, servers: 2 };
  const adam = "cluster.outer={type: adam, learningRate: 0.1}";
  const weightIn = async ({ path }: { path: string }) => (await tensorsOf(path))["out.weight"][0];

  test("with Nesterov momentum takes the steps worked out by hand", async () => {
    const set = ["cluster.outer={type: sgd, learningRate: 0.5, momentum: 0.5, nesterov: true}"];
    const result = await run(cluster, set, { job: "two.yaml" });
    // From a centre c the trainers' mean goes to c / 2 + 1. The gradients are −1 and −0.625, and the centre is first 0.75.
    expect(await weightIn(result)).toBe(0.75 + 0.5 * (0.625 + 0.5 * 1.125));
    expect((await tensorsOf(result.path, "checkpoint"))["out.weight.outer.sgd.velocity"][0]).toBe(-1.125);
  });

  test("gets a server even for one trainer", async () => {
    const set = "--set cluster.mode=localSgd --set cluster.outer.type=sgd --set cluster.outer.learningRate=0.5";
    await work.scull(`train two.yaml --out lone --set train.passes=1 ${set}`).succeeds();
    expect(await weightIn({ path: work.path("lone") })).toBe(0.5);
    expect(await work.scull(`train two.yaml --out none --pservers 0 ${set}`).fails(2)).toContain("`outer` optimizer");
  });

  test("counts its own steps, and starts afresh under --init or with another type", async () => {
    work.write("eight.csv", `x,y\n${"1,1\n1,3\n".repeat(4)}`);
    const set = [`data.train=${work.path("eight.csv")}`, "cluster.period=4", "train.passes=1"];
    // Adam's first step is as long as its rate, if it is corrected as a first step.
    const first = await run(cluster, [...set, adam], { job: "two.yaml" });
    expect(await weightIn(first)).toBeCloseTo(0.1, 6);
    const later = await run(cluster, [...set, adam], { job: "two.yaml", init: first.out });
    expect(await weightIn(later)).toBeCloseTo(0.2, 6);
    const changed = [...set, "train.passes=2", "cluster.outer={type: adamax, learningRate: 0.5}"];
    expect(await weightIn(await run(cluster, changed, { job: "two.yaml", reuse: "resume" }, first.out))).toBeCloseTo(
      0.6,
      6,
    );
  });

  test.for<[string, Options]>([
    ["a dense model", {}],
    ["tables", TABLES],
  ])("resumes %s with the bits of an unbroken run, on other servers", async ([, options]) => {
    const set = [adam, "cluster.period=3"];
    const { out, path } = await run(cluster, [...set, "train.passes=1"], options);
    await run({ ...cluster, servers: 1 }, [...set, "train.passes=2"], { ...options, reuse: "resume" }, out);
    expect(await areIdentical((await run(cluster, [...set, "train.passes=2"], options)).path, path)).toBe(true);
  });

  test.for([
    ["localSgd", "{type: sgd}", "learningRate"],
    ["localSgd", "{type: sgd, learningRate: 1, average: {decay: 0.9}}", "average"],
    ["elastic", "{type: sgd, learningRate: 1}", "mode: localSgd"],
  ])("is refused under %s as %s", async ([mode, outer, cause]) => {
    await expect(run(undefined, [`cluster.mode=${mode}`, `cluster.outer=${outer}`])).rejects.toThrow(cause);
  });
});

describe("an exchange in fragments", () => {
  const cluster = { mode: "localSgd", trainers: 2, servers: 2 };

  test("puts the new centre in place of the weights that were sent, a turn later", async () => {
    work.write("six.csv", `x,y\n${"1,1\n1,3\n".repeat(3)}`);
    const set = [`data.train=${work.path("six.csv")}`, "cluster.period=1", "cluster.fragments=1", "train.passes=1"];
    const outer = "cluster.outer={type: sgd, learningRate: 0.5}";
    const { path } = await run(cluster, [...set, outer], { job: "two.yaml" });
    // A step takes the trainers' mean m to m / 2 + 1. It is 1 when it is sent, which moves the centre to 0.5, and 1.5
    // when that comes back. So the last step starts from 1 and ends at 1.5, and the centre goes half of the way there.
    expect((await tensorsOf(path))["out.weight"][0]).toBe(1);
  });

  test("of several pieces stops within a pass, and resumes on other servers with the bits of an unbroken run", async () => {
    const wide = "layers.hidden.size=44000";
    const set = [
      wide,
      "cluster.period=4",
      "cluster.fragments=2",
      "train.passes=1",
      "train.batchSize=24",
      "optimizer.learningRate=1e-5",
    ];
    set.push("cluster.outer={type: adam, learningRate: 1e-5}");
    const stop = new AbortController();
    const watch = ({ event }: any) => event === "start" && stop.abort();
    const { out, path } = await run(cluster, set, { watch, signal: stop.signal });
    expect((await factsOf(path, "checkpoint")).position.batch).toBe(4);
    await run({ ...cluster, servers: 1 }, set, { reuse: "resume" }, out);
    expect(await areIdentical((await run({ ...cluster, servers: 3 }, set)).path, path)).toBe(true);
  });

  test("goes on beside the sums of row weights that split files need", async () => {
    for (const name of ["a", "b"]) work.write(`${name}.csv`, `x,y,w\n${"1,2,1\n1,2,3\n".repeat(100)}`);
    const files = ["a.csv", "b.csv"].map((name) => work.path(name));
    const set = [`data.train=${JSON.stringify(files)}`, "data.split=files", "inputs.w.type=dense", "cost.rowWeight=w"];
    const { path } = await run(cluster, [...set, "cluster.period=4", "cluster.fragments=1"], { job: "two.yaml" });
    expect((await tensorsOf(path))["out.weight"][0]).toBeCloseTo(2, 4);
  });

  test.for<[string, string[], Options]>([
    ["mode: localSgd", ["cluster.mode=elastic"], {}],
    ["divides `period`", ["cluster.mode=localSgd", "cluster.period=3"], {}],
    ["is sparse", ["cluster.mode=localSgd", ...evicting], TABLES],
  ])("is refused with “%s”", async ([cause, set, options]) => {
    await expect(run(undefined, [...set, "cluster.fragments=2"], options)).rejects.toThrow(cause);
  });
});

test.for([
  ["sync", "bf16"],
  ["allReduce", "bf16"],
  ["localSgd", "f32"],
  ["elastic", "bf16"],
])("%s on a wire of %s resumes with the bits of an unbroken run, whatever validation does", async ([mode, wire]) => {
  const set = [`cluster.wire=${wire}`, "cluster.period=4", "data.validation=0.1", "parameters={hidden: {prune: 0.3}}"];
  const [cluster, stop] = [{ mode, trainers: 3 }, new AbortController()];
  const watch = ({ event }: any) => event === "pass" && stop.abort();
  const { out, path } = await run(cluster, [...set, "train.checkpointEvery=13"], { watch, signal: stop.signal });
  expect((await factsOf(path, "checkpoint")).position.batch).toBeGreaterThan(0);
  await run(cluster, set, { reuse: "resume" }, out);
  expect(await areIdentical((await run(cluster, set)).path, path)).toBe(true);
  expect((await tensorsOf(path))["hidden.weight"].filter((weight) => weight === 0)).toHaveLength(0.3 * 13 * 200);
});

test.for(["sync", "allReduce"])("under %s, a bf16 wire loses nothing of a gradient for good", async (mode) => {
  // Every gradient is near −1.003, which bf16 makes −1 or −1.008. Rounding alone would be out by 0.3%.
  work.write("steady.csv", `x,y\n${"0.001,1003\n".repeat(200)}`);
  const set = [`data.train=${work.path("steady.csv")}`, "train.passes=1"];
  const [exact, rounded] = [
    await run(undefined, set, { job: "two.yaml" }),
    await run({ mode, trainers: 2 }, [...set, "cluster.wire=bf16"], { job: "two.yaml" }),
  ];
  const [weight] = (await tensorsOf(exact.path))["out.weight"];
  const error = (await distance(exact.path, rounded.path)) / weight;
  expect([error > 0, error < 1e-4]).toEqual([true, true]);
});

test("under allReduce, a bf16 wire gives the same bits with tables on servers as without", async () => {
  const set = [...evicting, "cluster.wire=bf16"];
  const on = async (servers: number) => (await run({ mode: "allReduce", trainers: 2, servers }, set, TABLES)).path;
  expect(await areIdentical(await on(0), await on(2))).toBe(true);
});

test("what a bf16 wire owes of a gradient is not paid as a move of the centre", async () => {
  work.write("uneven.csv", "x,y\n1,1003\n1,3001\n");
  const set = [`data.train=${work.path("uneven.csv")}`, "cluster.wire=bf16", "optimizer.learningRate=0"];
  const { out, path } = await run({ mode: "sync", trainers: 2 }, [...set, "train.passes=1"], { job: "two.yaml" });
  expect((await tensorsOf(path, "checkpoint"))["out.weight.residual.1"][0]).not.toBe(0);
  await run({ mode: "localSgd", trainers: 2 }, set, { job: "two.yaml", reuse: "resume" }, out);
  expect((await tensorsOf(path))["out.weight"][0]).toBe(0);
});

test.for(["allReduce", "async", "localSgd"])("under %s, a gradient that is not finite is named", async (mode) => {
  const set = ["optimizer.learningRate=1e30", "train.passes=9"];
  await expect(run({ mode, trainers: 2 }, set, { job: "two.yaml" })).rejects.toThrow(
    "out.weight is not finite at step",
  );
});

describeWithWebGpu("on WebGPU", () => {
  test.for(["sync", "allReduce", "async", "localSgd"])("%s in mixed precision follows one process", async (mode) => {
    const set = [
      "train={precision: mixed, batchSize: 160, passes: 2}",
      "optimizer={type: sgd, learningRate: 0.5}",
      embed("capacity: 4096"),
      "cluster.period=1",
      "cluster.maxLag=0",
      "cluster.lagged=wait",
    ];
    const options = { ...TABLES, device: "webgpu" } as const;
    const [alone, together] = [await run(undefined, set, options), await run({ mode, trainers: 2 }, set, options)];
    expect(await distance(alone.path, together.path)).toBeLessThan(1e-4);
  });
});
