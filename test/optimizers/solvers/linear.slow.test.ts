import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { range } from "../../../dist/compute/index.js";
import { MersenneTwister, generateOrders } from "../../../dist/optimizers/linear/selectors.js";
import { trainTogether } from "../../pserver/support.js";
import { Workspace } from "../../support/cli.js";
import { describeWithWebGpu } from "../../support/programs.js";
import { areIdentical, distance, factsOf, tensorsOf, trainHere } from "../../support/runs.js";
import { expectClose, linearFiles, passesIn, WEIGHTED } from "./support.js";

const recorded = JSON.parse(readFileSync(join(import.meta.dirname, "recorded.json"), "utf8"));

const work = new Workspace({
  ...linearFiles,
  "five.libsvm": "1 0:1 1:2\n0 0:-1 2:0.5\n1 1:1 2:-1\n0 0:0.5 1:-2 2:1\n1 0:2\n",
  "five.yaml": `data: { format: libsvm, train: five.libsvm, test: five.libsvm }
inputs: { features: { type: sparse }, label: { type: class } }
layers: { out: { type: fc, size: 1 } }
cost: { type: logistic, label: label }
optimizer: { type: coordinateDescent, l2: 0.1, l1: 0.05 }
train: { passes: 3 }`,
  // Forty copies of a feature, all of whose steps together would overshoot fortyfold, and a row that Newton's step ruins.
  "copies.libsvm": range(30)
    .map(
      (row) =>
        `${Number(row % 3 > 0)} ${range(40)
          .map((j) => `${j}:${row === 0 ? 60 : (row % 3) - 0.5}`)
          .join(" ")}\n`,
    )
    .join(""),
});
let runs = 0;

async function train(job: string, set: string[], device: "cpu" | "webgpu" = "cpu") {
  const name = `run${runs++}`;
  const events = await trainHere(work, name, { job, set, device });
  return { name, events, out: work.path(name), tensors: await tensorsOf(work.path(name)) };
}

const SQUARED = ["inputs.label={type: dense}", "cost.type=squaredError"];
const KNOWN: [string, string[], number[]][] = [
  ["cyclic", SQUARED, [0.15992656, 0.14987266, -0.19313288, -0.052875936]],
  ["cyclic", [], [0.60301596, 0.6922815, -0.54255, -0.1468139]],
  ["greedy", [], [0.4874392, 0.6580827, -0.5048077, -0.06309476]],
  ["thrifty", [], [0.4874392, 0.6580827, -0.5048077, -0.06309476]],
  ["random", [], [0.57226986, 0.6324621, -0.75721157, -0.10742683]],
  ["shuffle", [], [0.59361285, 0.6461059, -0.63414425, -0.12776142]],
];

for (const device of ["cpu", "webgpu"] as const) {
  (device === "cpu" ? describe : describeWithWebGpu)(`coordinate descent on ${device}`, () => {
    test.for(KNOWN)("gives XGBoost's weights for five rows: %s %j", async ([selector, set, expected]) => {
      const { tensors } = await train("five.yaml", [...set, `optimizer.selector=${selector}`], device);
      expectClose([...tensors["out.weight"], ...tensors["out.bias"]], expected, 5e-7);
      expect(tensors["out.base_margin"][0]).toBeCloseTo(set === SQUARED ? 0.6 : Math.log(1.5), 6);
    });

    // Slices take the way of several trainers, and 70 features make two of its blocks.
    test.for(recorded.flatMap((known) => [1, 3].map((slices) => ({ ...known, slices }))))(
      "gives XGBoost's weights for $label with $options, in $slices slices",
      async ({ label, isWeighted, options, slices, weight, bias }) => {
        const optimizer = `optimizer=${JSON.stringify({ type: "coordinateDescent", ...options })}`;
        const set = [optimizer, `cluster.slices=${slices}`, ...(isWeighted ? WEIGHTED : [])];
        const { tensors } = await train(`${label}.yaml`, set, device);
        expectClose([...tensors["out.weight"], ...tensors["out.bias"]], [...weight, ...bias], 5e-6);
      },
    );

    test.for([1, 2])("shotgun finds the exact solver's optimum, in %i slices", async (slices) => {
      const set = [...WEIGHTED, "train.passes=150", "train.checkpointEvery=1000", "optimizer.learningRate=1"];
      const exact = await train("class.yaml", set);
      const own = ["optimizer.type=shotgun", "optimizer.selector=shuffle", `cluster.slices=${slices}`];
      const found = await train("class.yaml", [...set, ...own], device);
      expect(passesIn(found.events).at(-1)!.objective).toBeCloseTo(passesIn(exact.events).at(-1)!.objective, 6);
      expectClose(found.tensors["out.weight"], exact.tensors["out.weight"], 2e-3);
    });

    test("shotgun never raises the objective, where the exact solver does", async () => {
      const set = [
        `data={format: libsvm, train: ${JSON.stringify(work.path("copies.libsvm"))}}`,
        "optimizer={type: coordinateDescent, eta: 1, base_score: 0.9999}",
        "train.passes=12",
      ];
      const rises = async (more: string[]) => {
        const objectives = passesIn((await train("five.yaml", [...set, ...more], device)).events).map(
          (pass) => pass.objective,
        );
        return [(10 * -Math.log(1e-4)) / 30 + 1e-3, ...objectives].some((last, i) => objectives[i] > last);
      };
      expect([await rises([]), await rises(["optimizer.updater=shotgun"])]).toEqual([true, false]);
    });
  });
}

describeWithWebGpu("both devices", () => {
  test.for(["coordinateDescent", "shotgun"])("go on with each other's run of %s", async (type) => {
    const set = [`optimizer.type=${type}`, "optimizer.selector=shuffle"];
    const { name, out } = await train("class.yaml", [...set, "train.passes=1"], "webgpu");
    await trainHere(work, name, { job: "class.yaml", set: [...set, "train.passes=3"], reuse: "resume" });
    await trainHere(work, name, { job: "class.yaml", set, reuse: "resume", device: "webgpu" });
    expect(await distance(out, (await train("class.yaml", set)).out)).toBeLessThan(5e-6);
    expect(JSON.stringify(await factsOf(out, "model"))).not.toMatch(/webgpu|cpu/i);
  });
});

describe("a linear solver", () => {
  test.for([
    ["sync", 3, 2, "optimizer.selector=random"],
    ["sync", 2, 1, "optimizer.type=shotgun"],
    ["allReduce", 4, 0, "optimizer.selector=thrifty"],
  ] as const)("has the same bits for %s on %i trainers and %i servers: %s", async ([mode, trainers, servers, own]) => {
    const options = { job: "class.yaml", set: [own, "cluster.slices=3", ...WEIGHTED] };
    const name = `run${runs++}`;
    await trainTogether(
      work,
      name,
      { mode, trainers, servers },
      { ...options, set: [...options.set, "train.passes=2"] },
    );
    await trainTogether(work, name, { mode, trainers, servers }, { ...options, reuse: "resume" });
    expect(await areIdentical(work.path(name), (await train(options.job, options.set)).out)).toBe(true);
  });

  test.for(["value", "values", "share", "class"])("reports the cost that a test of %s gives", async (label) => {
    const { events } = await train(`${label}.yaml`, [...WEIGHTED, `data.test=${work.path("rows.jsonl")}`]);
    expect(passesIn(events).at(-1)!.cost).toBeCloseTo(events.at(-1)!.test.cost, 5);
  });

  test("weighs classes as the cost does, reads dense inputs beside sparse ones, and may have no bias", async () => {
    const set = [
      "inputs.values={type: dense, divideBy: 4}",
      "layers.out={type: fc, input: [values, x], size: 3, bias: false}",
      "cost.classWeights=[1, 2, 5]",
      "train={passes: 300, checkpointEvery: 1000}",
    ];
    const [found, other] = [
      await train("class.yaml", set),
      await train("class.yaml", [...set, "optimizer.type=owlqn"]),
    ];
    expect(passesIn(found.events).at(-1)!.objective).toBeCloseTo(passesIn(other.events).at(-1)!.objective, 5);
    expectClose(found.tensors["out.weight"], other.tensors["out.weight"], 2e-3);
  });

  test("stops for good at its tolerance, and --init goes on from there", async () => {
    const set = ["optimizer.tolerance=0.01", "train.passes=100"];
    const { name, events, tensors } = await train("binary.yaml", set);
    expect(passesIn(events).length).toBeLessThan(20);
    expect(events).toContainEqual({
      event: "note",
      message: "Stopping early: coordinateDescent makes no more progress",
    });
    expect(passesIn(await trainHere(work, name, { job: "binary.yaml", set, reuse: "resume" }))).toEqual([]);
    const [next] = passesIn(await trainHere(work, "onward", { job: "binary.yaml", init: name }));
    expect(next.objective).toBeLessThan(passesIn(events).at(-1)!.objective);
    expect((await tensorsOf(work.path("onward")))["out.base_margin"]).toEqual(tensors["out.base_margin"]);
  });

  test("starts from the predictions of a model that has no base margin", async () => {
    const set = [`data.test=${work.path("rows.jsonl")}`];
    const { name, events } = await train("binary.yaml", [...set, "optimizer.type=owlqn"]);
    const still = await trainHere(work, "still", { job: "binary.yaml", set: [...set, "optimizer.eta=0"], init: name });
    expect(still.at(-1)!.test.cost).toBeCloseTo(events.at(-1)!.test.cost, 6);
  });

  test("hands its model to another optimizer, whose job is told to keep the base margin", async () => {
    const { name, events } = await train("binary.yaml", []);
    const options = { job: "binary.yaml", set: ["optimizer.type=owlqn"], init: name };
    await expect(trainHere(work, "handed", options)).rejects.toThrow("give its layer `boosted: true`");
    const next = await trainHere(work, "handed", { ...options, set: [...options.set, "layers.out.boosted=true"] });
    expect(passesIn(next)[0].objective).toBeCloseTo(passesIn(events).at(-1)!.objective, 6);
  });

  test("lets its process hear pings and Ctrl-C within a long round", async () => {
    const set = ["inputs.x.size=3000", "optimizer.selector=greedy", "train.passes=1"];
    let [turns, isInRound] = [0, false];
    const timer = setInterval(() => (turns += Number(isInRound)), 1);
    const watch = ({ event }) => void (isInRound = event === "start" || event === "progress");
    await trainHere(work, "long", { job: "class.yaml", set, watch }).finally(() => clearInterval(timer));
    expect(turns).toBeGreaterThan(1);
  });

  test("names a run that diverges", async () => {
    await expect(train("value.yaml", ["optimizer.eta=1e30"])).rejects.toThrow(/the loss is not finite at step 1/);
  });

  test.for([
    ["layers.more={type: fc, size: 1}", "coordinateDescent trains one fc layer, but there are 2; owlqn and lbfgs"],
    ["layers.out.activation=relu", "trains a linear model"],
    ["layers.out={type: factorizationMachine, factors: 2}", "trains one fc layer, not factorizationMachine"],
    ["cost.type=modifiedHuber", "takes squaredError, logistic, multiLabel, crossEntropy, not modifiedHuber"],
    ["cost.weight=2", "takes a cost of weight 1"],
    ["cluster.mode=async", "needs sync or allReduce"],
    ["cluster.wire=bf16", "needs exact sums"],
    ["parameters.out.prune=0.5", "cannot set this for one tensor"],
    ["optimizer.baseScore=1", "takes a probability"],
    ["optimizer.alpha=1", "optimizer.alpha: means the same as l1"],
    ["optimizer.top_k=3", "optimizer.top_k: needs the selector greedy or thrifty"],
    ["optimizer={type: shotgun, selector: greedy}", 'expected "cyclic" or "shuffle" for shotgun'],
    ["optimizer.selecter=greedy", 'did you mean "selector"?'],
  ])("refuses %s", async ([change, message]) => {
    await expect(train("binary.yaml", [change])).rejects.toThrow(message);
  });
});

describe("the selectors", () => {
  test("draw from MT19937, whose 10,000th number the C++ standard gives", () => {
    const random = new MersenneTwister(5489);
    expect(range(10_000).map(() => random.next())[9999]).toBe(4123659995);
  });

  test.for([1, 2, 7, 70_001])("shuffle %i features into a permutation", (count) => {
    const order = generateOrders("shuffle", count, 1, 3).next().value;
    expect(new Set(order).size).toBe(count);
    expect(order.filter((feature, i) => feature === i).length).toBeLessThan(7);
  });
});
