// The costs that PyTorch lacks, against their definitions worked out by brute force.
import { expect, test } from "vitest";
import * as t from "../../dist/compute/index.js";
import { predictor } from "../../dist/gradientmachine/index.js";
import {
  batchOf,
  chunks,
  classes,
  dense,
  directly,
  expectClose,
  frames,
  machineWith,
  mean,
  networkOf,
  normals,
  type Row,
  scoresOf,
  sum,
  tags,
  trainingOn,
} from "./support.js";

const matrix = (rows: number, width: number, ...seed: string[]) => chunks([...normals(rows * width, ...seed)], width);
const dot = (a: number[], b: number[]) => sum(a.map((x, i) => x * b[i]));
const sigmoid = (x: number) => 1 / (1 + Math.exp(-x));
const shares = (scores: number[]) => scores.map((score) => Math.exp(score) / sum(scores.map(Math.exp)));

/** Every list of `length` numbers below `size`. */
const allPaths = (length: number, size: number): number[][] =>
  length === 0 ? [[]] : allPaths(length - 1, size).flatMap((path) => t.range(size).map((next) => [...path, next]));

const predictions = (machine, rows: Row[]) =>
  predictor(machine, rows.length + 1)(batchOf(machine.network, rows, rows.length + 1));

async function expectCost(machine, rows: Row[], expected: number) {
  expectClose([(await trainingOn(machine, rows)).cost], [expected], "in training");
  expectClose([(await scoresOf(machine, rows)).cost!], [expected], "in testing");
}

export function testCosts(device: () => t.Device) {
  test("crf gives the likelihood, the best path and the marginals that a list of all paths does", async () => {
    const transitions = matrix(3, 3, "transitions").map((row) => row.map((x) => 2 * x));
    const [start, end] = matrix(2, 3, "ends");
    const rows = [[2, 0, 0, 1], [1], [0, 2], [1, 1, 2, 0, 2, 1], [2, 2, 1]].map((label) => ({
      label,
      x: matrix(label.length, 3, label.join()),
    }));
    const model = { inputs: { x: frames(3), label: tags(3) }, cost: "crf" };
    const tensors = { "crf.transitions": transitions.flat(), "crf.start": start, "crf.end": end };
    const machine = await directly(device(), model, tensors);

    const found = await predictions(machine, rows);
    const losses = rows.map(({ x, label }, row) => {
      const weigh = (path: number[]) =>
        Math.exp(
          sum(path.map((tag, i) => x[i][tag] + (i ? transitions[path[i - 1]][tag] : start[tag]))) + end[path.at(-1)!],
        );
      const paths = allPaths(x.length, 3).map((path) => ({ path, weight: weigh(path) }));
      const total = sum(paths.map(({ weight }) => weight));
      expect(String(found[row].choice)).toBe(String(paths.reduce((a, b) => (b.weight > a.weight ? b : a)).path));
      for (const [i, marginals] of (found[row].output as Float32Array[]).entries()) {
        const through = (tag: number) => sum(paths.map(({ path, weight }) => (path[i] === tag ? weight : 0))) / total;
        expectClose(marginals, t.range(3).map(through));
      }
      return -Math.log(weigh(label) / total);
    });
    const greedy = rows.map(({ x }) => x.map((scores) => scores.indexOf(Math.max(...scores))));
    expect(String(found.map(({ choice }) => choice))).not.toBe(String(greedy));
    await expectCost(machine, rows, sum(losses) / rows.flatMap(({ label }) => label).length);
  });

  test("ctc predicts each frame's likeliest symbol, less repeats and then blanks", async () => {
    const rows = [[1, 1, 0, 1, 2, 2], [0, 0], [2]].map((symbols) => ({
      x: symbols.map((symbol) => t.range(3).map((i) => Number(i === symbol))),
      label: [0],
    }));
    const machine = await directly(device(), { inputs: { x: frames(3), label: tags(2) }, cost: "ctc" });
    expect((await predictions(machine, rows)).map(({ choice }) => choice)).toEqual([[0, 0, 1], [], [1]]);
  });

  test.for([2, 4, 7])("hsigmoid of %i classes multiplies the choices on the way to each", async (size) => {
    const [weight, [bias]] = [matrix(size - 1, 2, "weight"), matrix(1, size - 1, "bias")];
    const rows = matrix(size, 2, "x").map((x, label) => ({ x, label }));
    const chance = (x: number[], node: number): number => {
      if (node === 1) return 1;
      const parent = Math.floor(node / 2);
      const right = sigmoid(dot(x, weight[parent - 1]) + bias[parent - 1]);
      return chance(x, parent) * (node % 2 ? right : 1 - right);
    };
    const model = { inputs: { x: dense(2), label: classes(size) }, cost: "hsigmoid" };
    const machine = await directly(device(), model, { "hsigmoid.weight": weight.flat(), "hsigmoid.bias": bias });
    for (const [row, { output }] of (await predictions(machine, rows)).entries()) {
      const expected = t.range(size).map((label) => chance(rows[row].x, size + label));
      expect(sum(expected)).toBeCloseTo(1, 12);
      expectClose(output as Float32Array, expected);
    }
    await expectCost(machine, rows, mean(rows.map(({ x, label }) => -Math.log(chance(x, size + label)))));
  });

  test.for([
    ["uniform", [1 / 4, 1 / 4, 1 / 4, 1 / 4]],
    ["zipf", [2 / 1, 3 / 2, 4 / 3, 5 / 4].map((x) => Math.log(x) / Math.log(5))],
  ] as const)("nce tells the label from %s noise, and tests by cross entropy", async ([noise, chances]) => {
    const samples = 4000;
    const [weight, [bias]] = [matrix(4, 2, "weight"), matrix(1, 4, "bias")];
    const rows = matrix(3, 2, "x").map((x, i) => ({ x, label: [3, 0, 3][i] }));
    const model = { inputs: { x: dense(2), label: classes(4) }, cost: { type: "nce", label: "label", samples, noise } };
    const machine = await directly(device(), model, { "nce.weight": weight.flat(), "nce.bias": bias });
    const logits = (x: number[]) => weight.map((row, id) => dot(x, row) + bias[id] + Math.log(chances[id]));
    const isData = (x: number[], id: number) => 1 / (1 + (samples * chances[id]) / Math.exp(logits(x)[id]));

    // The bias's gradient shows how often each class was drawn. It is whole only if both slices had the same draws.
    const { cost, gradients } = await trainingOn(machine, rows);
    const drawn = gradients["nce.bias"].map((slope, id) => {
      const ofLabels = mean(rows.map(({ x, label }) => (label === id ? isData(x, id) - 1 : 0)));
      const count = (slope - ofLabels) / mean(rows.map(({ x }) => isData(x, id)));
      expect(count).toBeCloseTo(Math.round(count), 1);
      expect(Math.abs(count - samples * chances[id])).toBeLessThan(4 * Math.sqrt(samples * chances[id]));
      return Math.round(count);
    });
    expect(sum(drawn)).toBe(samples);
    const loss = ({ x, label }) =>
      -Math.log(isData(x, label)) - sum(drawn.map((n, id) => n * Math.log1p(-isData(x, id))));
    expectClose([cost], [mean(rows.map(loss))]);
    expect((await trainingOn(machine, rows, 1)).cost).not.toBe(cost);
    const exact = mean(rows.map(({ x, label }) => -Math.log(shares(logits(x))[label])));
    expectClose([(await scoresOf(machine, rows)).cost!], [exact]);
  });

  test("nce with no weights predicts its noise, which for a text is Zipf's", async () => {
    const label = { type: "ids", below: 3, count: 1, isRanked: true } as const;
    const zeros = { "nce.weight": [0, 0, 0], "nce.bias": [0, 0, 0] };
    const machine = await directly(device(), { inputs: { x: dense(1), label }, cost: "nce" }, zeros);
    const [{ output }] = await predictions(machine, [{ x: [1], label: [0] }]);
    expectClose(
      output as Float32Array,
      [2 / 1, 3 / 2, 4 / 3].map((x) => Math.log(x) / Math.log(4)),
    );
  });

  test("rank is the cross entropy of the chance that the left comes first", async () => {
    const network = networkOf({
      inputs: { x: dense(1), y: dense(1), label: dense(1) },
      layers: { left: { type: "scaleShift", input: "x" }, right: { type: "scaleShift", input: "y" } },
      parameters: { right: { sameAs: "left" } },
      cost: { type: "rank", input: ["left", "right"], label: "label" },
    });
    const machine = await machineWith(network, device(), { "left.weight": [Math.log(3)], "left.bias": [5] });
    const rows = [
      { x: 1, y: 0, label: 1 },
      { x: 4, y: 2, label: 0 },
      { x: 0, y: 1, label: 0.5 },
    ];
    expectClose(
      (await predictions(machine, rows)).map(({ output }) => output[0] as number),
      [3 / 4, 9 / 10, 1 / 4],
    );
    await expectCost(machine, rows, -Math.log((3 / 4) * (1 / 10) * Math.sqrt(3 / 16)) / 3);
  });

  test.for([undefined, 2])("lambda weights a pair by what a swap does to the NDCG, with cutoff %s", async (cutoff) => {
    const rows = [
      { x: [0.3, -1, 2, 0.5, 1.5], label: [2, 3, 0, 2, 1] },
      { x: [4], label: [1] },
      { x: [1, 2], label: [0, 0] },
      { x: [-1, -1, -1], label: [0, 2, 1] },
    ];
    const loss = ({ x, label }: (typeof rows)[number]) => {
      const orderBy = (keys: number[]) => t.range(x.length).toSorted((a, b) => keys[b] - keys[a]);
      const gain = (order: number[]) =>
        sum(order.slice(0, cutoff).map((i, place) => (2 ** label[i] - 1) / Math.log2(2 + place)));
      const order = orderBy(x);
      const pairs = allPaths(2, x.length).filter(([a, b]) => label[a] > label[b]);
      return sum(
        pairs.map(([a, b]) => {
          const swapped = order.with(order.indexOf(a), b).with(order.indexOf(b), a);
          return (Math.abs(gain(swapped) - gain(order)) / gain(orderBy(label))) * -Math.log(sigmoid(x[a] - x[b]));
        }),
      );
    };
    const model = { inputs: { x: frames(1), label: frames(1) }, cost: { type: "lambda", label: "label", cutoff } };
    await expectCost(await directly(device(), model), rows, mean(rows.map(loss)));
  });

  test("modifiedHuber is linear, then quadratic, then zero", async () => {
    const machine = await directly(device(), { inputs: { x: dense(1), label: classes(2) }, cost: "modifiedHuber" });
    const rows = [
      { x: -2, label: 1 },
      { x: 0.5, label: 0 },
      { x: 0.5, label: 1 },
      { x: -3, label: 0 },
    ];
    await expectCost(machine, rows, (8 + 2.25 + 0.25 + 0) / 4);
    const found = await predictions(machine, rows.slice(0, 2));
    expect(found.map(({ output, choice }) => [...output, choice])).toEqual([
      [1, 0, 0],
      [0.25, 0.75, 1],
    ]);
  });
}
