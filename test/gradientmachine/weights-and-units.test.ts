// Scores of weighted rows against those of repeated ones, and predictions and scores of scaled labels.
import { expect, test } from "vitest";
import { defineCost } from "../../dist/api/index.js";
import * as t from "../../dist/compute/index.js";
import { type Decisions, type InputSpec, Scorer } from "../../dist/gradientmachine/index.js";
import { summarizeDecisions } from "../../dist/report/classification.js";
import { describeOn } from "../support/devices.js";
import { batchOf, classes, dense, directly, expectClose, frames, mean, outputsOf } from "./support.js";
import { type Row, scoresOf, tags, trainingOn } from "./support.js";

/** Few distinct values, so that scores tie. */
const scores = (random: t.Random, count: number) => t.range(count).map(() => random.below(5) / 2 - 1);
const byTally = ["precision", "recall", "f1"].flatMap((type) => [
  type,
  ...["micro", "weighted"].map((average) => ({ type, average, name: type + average })),
]);
const ranking = ["auc", "pnpair", "ndcg", { type: "ndcg", cutoff: 3, name: "top" }];

interface Kind {
  x: InputSpec;
  label: InputSpec;
  cost: string;
  evaluators: (string | object)[];
  row: (random: t.Random, steps: number) => Row;
}

const KINDS: Record<string, Kind> = {
  "four classes": {
    x: dense(4),
    label: classes(4),
    cost: "crossEntropy",
    evaluators: ["accuracy", { type: "topK", k: 2 }, "logLoss", "perplexity", ...byTally],
    row: (random) => ({ x: scores(random, 4), label: random.below(4) }),
  },
  "two classes": {
    x: dense(1),
    label: classes(2),
    cost: "logistic",
    evaluators: ["calibration", ...byTally, ...ranking],
    row: (random) => ({ x: scores(random, 1), label: random.below(2) }),
  },
  "several labels": {
    x: dense(3),
    label: dense(3),
    cost: "multiLabel",
    evaluators: ["calibration", "logLoss", ...byTally],
    row: (random) => ({ x: scores(random, 3), label: t.range(3).map(() => random.below(2)) }),
  },
  "pairs in groups": {
    x: dense(1),
    label: dense(1),
    cost: "squaredError",
    evaluators: ["rmse", { type: "pnpair", group: "query" }],
    row: (random) => ({ x: scores(random, 1), label: random.below(4) }),
  },
  "ranked tokens": {
    x: frames(1),
    label: frames(1),
    cost: "squaredError",
    evaluators: ["rmse", ...ranking],
    row: (random, steps) => ({ x: scores(random, steps), label: t.range(steps).map(() => random.below(3)) }),
  },
  "tagged tokens": {
    x: frames(3),
    label: { ...tags(3), names: ["O", "B-X", "I-X"] } as InputSpec,
    cost: "crossEntropy",
    evaluators: ["accuracy", "perplexity", "f1", "chunkF1", "editDistance"],
    row: (random, steps) => ({ x: scores(random, 3 * steps), label: t.range(steps).map(() => random.below(3)) }),
  },
  "aligned tokens": {
    x: frames(3),
    label: tags(2),
    cost: "ctc",
    evaluators: ["editDistance"],
    row: (random, steps) => ({ x: scores(random, 3 * 8), label: t.range(steps).map(() => random.below(2)) }),
  },
};

const weightedRows = ({ row }: Kind, random: t.Random): Row[] =>
  t.range(17).map(() => ({ ...row(random, 1 + random.below(4)), w: random.below(4), query: random.below(3) }));
const copiesOf = (rows: Row[]) => rows.flatMap((row) => t.range(row.w as number).map(() => row));

describeOn("cpu", "rowWeight", (device) => {
  const machineOf = ({ x, label, cost, evaluators }: Kind, rowWeight?: string) => {
    const inputs = { x, label, w: dense(1), query: classes(3) };
    return directly(device(), { inputs, cost: { type: cost, label: "label", rowWeight }, evaluators });
  };

  test.for(Object.entries(KINDS))("of k scores as k copies do: %s", async ([name, kind]) => {
    const [weighted, plain] = [await machineOf(kind, "w"), await machineOf(kind)];
    for (const seed of t.range(3)) {
      const rows = weightedRows(kind, new t.Random(name, seed));
      const expected = Object.entries(await scoresOf(plain, copiesOf(rows), 5));
      expect(await scoresOf(weighted, rows, 5)).toEqual(
        Object.fromEntries(expected.map(([score, value]) => [score, expect.closeTo(value ?? NaN, 6)])),
      );
    }
  });

  test("of k gives the report the confusion matrix and the ROC curve of k copies", async () => {
    const kind = KINDS["two classes"];
    const rows = weightedRows(kind, new t.Random("report"));
    const summaryOf = async (some: Row[], rowWeight?: string) => {
      const machine = await machineOf(kind, rowWeight);
      const heard: Decisions[] = [];
      const { auc } = await new Scorer(machine, some.length, (decisions) => heard.push(decisions)).scoreAll([
        batchOf(machine.network, some),
      ]);
      const summary = summarizeDecisions("test data", heard[0], 2);
      expect(summary.roc!.area).toBeCloseTo(auc!, 12);
      return summary;
    };
    expect(await summaryOf(rows, "w")).toEqual(await summaryOf(copiesOf(rows)));
  });

  test("weighs a group's NDCG by its rows' mean, and a pair by its rows' product", async () => {
    const evaluators = ["ndcg", "pnpair"].map((type) => ({ type, group: "query" }));
    const machine = await machineOf({ ...KINDS["pairs in groups"], evaluators }, "w");
    const rows = [
      { query: 0, x: 2, label: 1, w: 1 },
      { query: 0, x: 1, label: 0, w: 5 },
      { query: 1, x: 2, label: 0, w: 0.25 },
      { query: 1, x: 1, label: 1, w: 0.75 },
    ];
    const { ndcg, pnpair } = await scoresOf(machine, rows);
    expect(ndcg).toBeCloseTo((3 * 1 + 0.5 / Math.log2(3)) / 3.5, 12);
    expect(pnpair).toBeCloseTo(5 / (0.25 * 0.75), 12);
  });
});

const scaled = (spec: InputSpec, scaling: object) => ({ ...spec, ...scaling }) as InputSpec;
const standardized = { mean: [3e9, -40], deviation: [2, 500] };
const absolute = defineCost({ type: "absolute", loss: (z, y) => t.abs(t.sub(z, y)), predict: (z) => t.mul(z, 1) });

describeOn("cpu", "a scaled label", (device) => {
  const x = [0.5, -1, 2, 0.25];
  const held = [1, 0.5, -2, 0];

  test.for(["squaredError", "huber", "smoothL1", absolute({ label: "label" })])(
    "that is standardized is predicted and scored in its own units, and trained in scaled ones: %#",
    async (cost) => {
      const model = { inputs: { x: frames(2), label: frames(2) }, cost, evaluators: ["rmse"] };
      const plain = await directly(device(), model);
      const machine = await directly(device(), {
        ...model,
        inputs: { x: frames(2), label: scaled(frames(2), { standardized }) },
      });
      const rows = [{ x, label: held }];
      const own = (values: number[]) =>
        values.map((value, i) => value * standardized.deviation[i % 2] + standardized.mean[i % 2]);
      expect([...(await outputsOf(machine, 1)(batchOf(machine.network, rows)))]).toEqual(own(x));
      const { rmse } = await scoresOf(machine, rows);
      expectClose([rmse!], [Math.sqrt(mean(own(x).map((value, i) => (value - own(held)[i]) ** 2)))]);
      expect(await trainingOn(machine, rows)).toEqual(await trainingOn(plain, rows));
    },
  );

  test("keeps the digits of its errors beside a far larger mean", async () => {
    const label = scaled(dense(1), { standardized: { mean: [1.7e12], deviation: [3] } });
    const machine = await directly(device(), {
      inputs: { x: dense(1), label },
      cost: "squaredError",
      evaluators: ["rmse"],
    });
    expect((await scoresOf(machine, [{ x: 0.25, label: 0.75 }])).rmse).toBe(1.5);
  });

  test("that is an image comes back from 0 to 255, by each channel's own numbers", async () => {
    const label = scaled(dense(2, 1, 2), { divideBy: 255, normalize: { mean: [0.5, 0.25], deviation: [0.25, 0.125] } });
    const machine = await directly(device(), {
      inputs: { x: dense(4), label },
      cost: "squaredError",
      evaluators: ["rmse"],
    });
    const rows = [{ x, label: [0, 255, 30, 100] }];
    const expected = [0.625, 0.25, 0.5, 0.28125].map((share) => 255 * share);
    expectClose(await outputsOf(machine, 1)(batchOf(machine.network, rows)), expected);
    const rmse = Math.sqrt(mean(expected.map((value, i) => (value - rows[0].label[i]) ** 2)));
    expectClose([(await scoresOf(machine, rows)).rmse!], [rmse]);
  });

  test("gives NDCG its own gains, and none to a group of zeros", async () => {
    const label = scaled(frames(1), { standardized: { mean: [0.7], deviation: [1.3] } });
    const machine = await directly(device(), {
      inputs: { x: frames(1), label },
      cost: "squaredError",
      evaluators: ["ndcg"],
    });
    const rows = [
      [1, 3],
      [0, 0],
    ].map((grades) => ({ x: [2, 1], label: grades.map((grade) => (grade - 0.7) / 1.3) }));
    expect((await scoresOf(machine, rows)).ndcg).toBeCloseTo((1 + 7 / Math.log2(3)) / (7 + 1 / Math.log2(3)), 12);
  });

  test("leaves multiLabel's probabilities as they are", async () => {
    const inputs = { x: dense(2), label: scaled(dense(2), { divideBy: 255 }) };
    const machine = await directly(device(), { inputs, cost: "multiLabel", evaluators: ["calibration"] });
    const rows = [{ x: [0, 0], label: [255, 0] }];
    expect([...(await outputsOf(machine, 1)(batchOf(machine.network, rows)))]).toEqual([0.5, 0.5]);
    expect((await scoresOf(machine, rows)).calibration).toBe(1);
  });
});
