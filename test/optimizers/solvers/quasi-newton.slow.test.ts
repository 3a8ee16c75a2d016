import { describe, expect, test } from "vitest";
import { trainTogether } from "../../pserver/support.js";
import { Workspace } from "../../support/cli.js";
import { describeWithWebGpu } from "../../support/programs.js";
import { areIdentical, distance, factsOf, heartFiles, type Options, tensorsOf, trainHere } from "../../support/runs.js";
import { expectClose, linearFiles, passesIn, WEIGHTED } from "./support.js";

const work = new Workspace({
  ...linearFiles,
  ...heartFiles,
  "weightless.jsonl": '{"x": {"1": 2}, "value": 1, "weight": 0}\n',
});
let runs = 0;

async function train(options: Options) {
  const name = `run${runs++}`;
  const events = await trainHere(work, name, options);
  return { name, events, passes: passesIn(events), out: work.path(name), tensors: await tensorsOf(work.path(name)) };
}

/** Five blocks of weights, with dropout. Its second pass overshoots. */
const NET = ["optimizer={type: owlqn, l1: 0.001, l2: 0.001, history: 3, c1: 0.4}", "train.batchSize=100"];

describe("OWL-QN", () => {
  test("finds coordinate descent's optimum, with the same exact zeros and a free bias", async () => {
    const set = [...WEIGHTED, "train={passes: 400, checkpointEvery: 10000}", "optimizer.l1=0.02"];
    const exact = await train({ job: "binary.yaml", set: [...set, "optimizer.eta=1"] });
    const found = await train({ job: "binary.yaml", set: [...set, "optimizer.type=owlqn"] });
    expect(found.passes.length).toBeLessThan(100);
    expect(found.events).toContainEqual({ event: "note", message: "Stopping early: owlqn makes no more progress" });
    const [weight, expected] = [found, exact].map(({ tensors }) => tensors["out.weight"]);
    expectClose(weight, expected, 1e-3);
    expect(weight.map((value) => Number(value === 0))).toEqual(expected.map((value) => Number(value === 0)));
    expect(weight.filter((value) => value === 0).length).toBeGreaterThan(20);
    expect(found.tensors["out.bias"][0]).toBeCloseTo(
      exact.tensors["out.bias"][0] + exact.tensors["out.base_margin"][0],
      3,
    );
  });

  test("neither validates nor saves a rejected pass", async () => {
    const set = [...NET, `data.validation=${work.path("heart_scale")}`];
    const { events, passes } = await train({ set: [...set, "train.passes=12"] });
    const rejected = passes.find(({ accepted }) => !accepted)!;
    const accepted = passes.filter((pass) => pass.accepted);
    expect(accepted.map(({ objective }) => objective)).toEqual(
      accepted.map(({ objective }) => objective).sort((a, b) => b - a),
    );
    expect(passes.map(({ validation }) => validation !== undefined)).toEqual(passes.map((pass) => pass.accepted));
    expect(events).not.toContainEqual({ event: "checkpoint", step: rejected.step });

    const [before, after] = [
      await train({ set: [...set, `train.passes=${rejected.pass - 1}`] }),
      await train({ set: [...set, `train.passes=${rejected.pass}`] }),
    ];
    expect(await distance(before.out, after.out)).toBe(0);
    expect(after.events.at(-1)!.test).toEqual(passes[rejected.pass - 2].validation);
  });

  test("saves no batch-norm statistics of a rejected pass", async () => {
    const set = [...NET, "layers.drop={type: batchNorm}"];
    const { pass } = (await train({ set: [...set, "train.passes=12"] })).passes.find(({ accepted }) => !accepted)!;
    const [before, after] = [
      await train({ set: [...set, `train.passes=${pass - 1}`] }),
      await train({ set: [...set, `train.passes=${pass}`] }),
    ];
    expect(before.tensors["drop.running_mean"]).not.toContain(0);
    expect(after.tensors).toEqual(before.tensors);
  });

  test("spends no patience on rejected passes, in a resumed run either", async () => {
    const set = [...NET, `data.validation=${work.path("heart_scale")}`, "train.patience=2", "train.minImprovement=10"];
    const { name, passes } = await train({ set: [...set, "train.passes=2"] });
    passes.push(...passesIn(await trainHere(work, name, { set: [...set, "train.passes=30"], reuse: "resume" })));
    expect(passes[1].accepted).toBe(false);
    expect(passes.filter(({ accepted }) => accepted)).toHaveLength(3);
    expect(passes.at(-1)!.accepted).toBe(true);
  });

  test("has the same bits on any trainers and servers, and after a resume that follows a rejection", async () => {
    const set = [...NET, "cluster.slices=3"];
    const alone = await train({ set: [...set, "train.passes=12"] });
    const rejected = alone.passes.find(({ accepted }) => !accepted)!;
    await trainTogether(
      work,
      "shared",
      { mode: "sync", trainers: 3, servers: 2 },
      { set: [...set, `train.passes=${rejected.pass}`] },
    );
    await trainTogether(
      work,
      "shared",
      { mode: "sync", trainers: 2, servers: 7 },
      { set: [...set, "train.passes=9"], reuse: "resume" },
    );
    await trainHere(work, "shared", { set: [...set, "train.passes=12"], reuse: "resume" });
    expect(await areIdentical(alone.out, work.path("shared"))).toBe(true);
  });

  test("stops at the end of the pass in which it is asked to", async () => {
    const stop = new AbortController();
    const watch = ({ event }) => event === "start" && stop.abort();
    await trainHere(work, "stopped", { set: NET, signal: stop.signal, watch });
    expect((await factsOf(work.path("stopped"), "checkpoint")).position).toEqual({ step: 3, pass: 1, batch: 0 });
  });

  test("gives each tensor its own penalties", async () => {
    const { tensors } = await train({
      set: [...NET, "optimizer.c1=1e-4", "parameters.hidden.weight.l1=10", "train.passes=60"],
    });
    expect(new Set(tensors["hidden.weight"])).toEqual(new Set([0]));
    expect(tensors["hidden.bias"]).not.toContain(0);
  });

  test.for([
    [["optimizer={type: lbfgs, l1: 0.1}"], "expected 0, or the type owlqn"],
    [["optimizer={type: lbfgs}", "cluster.mode=localSgd"], "lbfgs adds up every trainer's rows in each pass"],
    [
      [
        "optimizer={type: owlqn}",
        "inputs={id: {type: ids, column: label, shape: [1]}, label: {type: class}}",
        "layers={embed: {type: embedding, input: id, size: 1, capacity: 128}}",
      ],
      "owlqn keeps whole vectors of weights",
    ],
  ] as [string[], string][])("refuses %j", ([set, message]) => expect(train({ set })).rejects.toThrow(message));
});

describe("L-BFGS", () => {
  test("refuses rows that all weigh nothing", async () => {
    const set = [...WEIGHTED, "optimizer={type: lbfgs}", `data.train=${work.path("weightless.jsonl")}`];
    await expect(train({ job: "value.yaml", set })).rejects.toThrow("every row has a weight of 0");
  });

  test("fits a net to its rows, whatever the size of its batches", async () => {
    const set = [
      "optimizer={type: lbfgs}",
      "layers.drop.rate=0",
      "layers.hidden.size=20",
      "train.checkpointEvery=10000",
    ];
    const { events } = await train({ set: [...set, "train.passes=150", "train.batchSize=270"] });
    expect(events.at(-1)!.test.accuracy).toBe(1);
    const [whole, pieces] = [await train({ set: [...set, "train.batchSize=270"] }), await train({ set })];
    expect(await distance(whole.out, pieces.out)).toBeLessThan(1e-5);
  });
});

describeWithWebGpu("OWL-QN on webgpu", () => {
  test("takes the CPU's steps, alone and on servers", async () => {
    const options = { job: "class.yaml", set: ["optimizer.type=owlqn", "train.passes=8", ...WEIGHTED] };
    const [cpu, gpu] = [await train(options), await train({ ...options, device: "webgpu" })];
    await trainTogether(work, "gpus", { mode: "sync", trainers: 2, servers: 2 }, { ...options, device: "webgpu" });
    expect(await distance(cpu.out, gpu.out)).toBeLessThan(1e-4);
    expect(await distance(cpu.out, work.path("gpus"))).toBeLessThan(1e-4);
  });
});
