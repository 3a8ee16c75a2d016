// Every evaluator on cases worked by hand, in batches of several sizes.
import { expect, test } from "vitest";
import * as t from "../../dist/compute/index.js";
import type { InputSpec } from "../../dist/gradientmachine/index.js";
import { classes, dense, directly, frames, mean, type Row, scoresOf, tags } from "./support.js";

interface Case {
  inputs: Record<string, InputSpec>;
  cost: string | object;
  rows: Row[];
  /** Each evaluator, with its score. */
  scores: [string | object, number | null][];
}

const rowsOf = (x: Row[string][], label: Row[string][], more: Record<string, number[]> = {}): Row[] =>
  x.map((_, i) => Object.fromEntries(Object.entries({ x, label, ...more }).map(([name, all]) => [name, all[i]])));

const logit = (p: number) => Math.log(p / (1 - p));
const surprise = (...chances: number[]) => -mean(chances.map(Math.log));
const certain = (size: number, ...ids: number[]) => ids.map((id) => t.range(size).map((i) => (i === id ? 9 : 0)));
const average = (type: string, how: string) => ({ type, average: how });

function tagged(predicted: string[], actual: string[]) {
  const names = [...new Set([...predicted, ...actual].flatMap((row) => row.split(" ")))];
  const ids = (row: string) => row.split(" ").map((tag) => names.indexOf(tag));
  return {
    inputs: { x: frames(names.length), label: { ...tags(names.length), names } },
    cost: "crossEntropy",
    rows: rowsOf(
      predicted.map((row) => certain(names.length, ...ids(row))),
      actual.map(ids),
    ),
  };
}

const entropy = (share: number) => -share * Math.log(share) - (1 - share) * Math.log(1 - share);

const CASES: Record<string, Case> = {
  // User 0 has 1.5 of 2 pairs right, user 1 none of 1, and user 2 only one class.
  "users, of whom some rows lack the label": {
    inputs: { x: dense(1), label: { ...classes(2), optional: true }, user: classes(3) },
    cost: "logistic",
    rows: rowsOf([0.8, 0.6, 0.8, 0.9, 0.3, 0.1, 0.5].map(logit), [1, 0, 0, 0, 1, 2 ** 32 - 1, 1], {
      user: [0, 0, 0, 1, 1, 1, 2],
    }),
    scores: [
      [{ type: "groupAuc", group: "user" }, (3 * 0.75) / 5],
      ["normalizedEntropy", surprise(0.8, 0.4, 0.2, 0.1, 0.3, 0.5) / entropy(0.5)],
    ],
  },
  "a tenth of the negatives": {
    inputs: { x: dense(1), label: classes(2) },
    cost: { type: "logistic", label: "label", negativesKept: 0.1 },
    rows: rowsOf([0, 0, 0], [1, 0, 0]),
    scores: [
      ["calibration", 3 / 11],
      ["normalizedEntropy", surprise(1 / 11, 10 / 11, 10 / 11) / entropy(1 / 3)],
    ],
  },
  // The errors are 10, 0 and −900, and the labels' mean is 370.
  "logarithms, of which one row lacks its label": {
    inputs: { x: dense(1), label: { ...dense(1), transform: { type: "log" }, optional: true } },
    cost: "squaredError",
    rows: rowsOf([20, 100, 7, 100].map(Math.log), [10, 100, NaN, 1000].map(Math.log)),
    scores: [["r2", 1 - (10 ** 2 + 900 ** 2) / (360 ** 2 + 270 ** 2 + 630 ** 2)]],
  },
  // Class 0 is right 2 times, predicted 3 and there 3; class 1: 1, 2, 1; class 2: 0, 0, 1; class 3 never shows.
  "four classes, whose weights count for nothing": {
    inputs: { x: dense(4), label: classes(4) },
    cost: { type: "crossEntropy", label: "label", classWeights: [1, 5, 2, 1] },
    rows: rowsOf(
      [
        [0.4, 0.3, 0.2, 0.1],
        [0.7, 0.1, 0.1, 0.1],
        [0.2, 0.5, 0.2, 0.1],
        [0.1, 0.6, 0.2, 0.1],
        [0.4, 0.25, 0.25, 0.1],
      ].map((row) => row.map(Math.log)),
      [0, 0, 0, 1, 2],
    ),
    scores: [
      ["accuracy", 3 / 5],
      [{ type: "topK", k: 1 }, 3 / 5],
      // Of tied classes the first ranks higher.
      [{ type: "topK", k: 2 }, 4 / 5],
      [{ type: "topK", k: 3 }, 1],
      ["logLoss", surprise(0.4, 0.7, 0.2, 0.6, 0.25)],
      ["perplexity", (0.4 * 0.7 * 0.2 * 0.6 * 0.25) ** -0.2],
      ["precision", (2 / 3 + 1 / 2 + 0) / 3],
      ["recall", (2 / 3 + 1 + 0) / 3],
      ["f1", (2 / 3 + 2 / 3 + 0) / 3],
      [average("precision", "weighted"), (2 + 1 / 2 + 0) / 5],
      [average("f1", "micro"), 3 / 5],
    ],
  },
  "two classes": {
    inputs: { x: dense(1), label: classes(2), query: { type: "ids", below: 2 ** 32, count: 1 } },
    cost: "logistic",
    rows: rowsOf([0.9, 0.8, 0.4, 0.3, 0.2, 0.3].map(logit), [1, 0, 1, 1, 0, 0], {
      query: [0, 1, 1, 0, 1, 0].map((i) => 2 ** 31 + i),
    }),
    scores: [
      ["precision", 1 / 2],
      ["recall", 1 / 3],
      ["f1", 2 / 5],
      [average("f1", "macro"), (2 / 5 + 4 / 7) / 2],
      ["calibration", 2.9 / 3],
      ["logLoss", surprise(0.9, 0.2, 0.4, 0.3, 0.8, 0.7)],
      ["auc", 6.5 / 9],
      ["pnpair", 6 / 2],
      [{ type: "pnpair", group: "query" }, 2 / 1],
      [{ type: "ndcg", group: "query" }, mean([1.5 / (1 + 1 / Math.log2(3)), 1 / Math.log2(3)])],
    ],
  },
  "no positives": {
    inputs: { x: dense(1), label: classes(2) },
    cost: "logistic",
    rows: rowsOf([-1, -2, -3], [0, 0, 0]),
    scores: ["precision", "recall", "f1", "calibration", "auc", "pnpair", "ndcg"].map((type) => [type, null]),
  },
  // Label 0 is right once, predicted twice and there once; label 1: 1, 1, 3.
  "labels that each hold or not": {
    inputs: { x: dense(2), label: dense(2) },
    cost: "multiLabel",
    rows: rowsOf(
      [
        [0.9, 0.4],
        [0.6, 0.7],
        [0.2, 0.1],
      ].map((row) => row.map(logit)),
      [
        [1, 1],
        [0, 1],
        [0, 1],
      ],
    ),
    scores: [
      ["precision", (1 / 2 + 1) / 2],
      [average("precision", "micro"), 2 / 3],
      [average("recall", "weighted"), 2 / 4],
      ["f1", (2 / 3 + 2 / 4) / 2],
      ["calibration", 2.9 / 4],
      ["logLoss", surprise(0.9, 0.4, 0.4, 0.7, 0.8, 0.1)],
    ],
  },
  "one such label, which is never predicted": {
    inputs: { x: dense(1), label: dense(1) },
    cost: "multiLabel",
    rows: rowsOf([-1, -2, -3], [1, 0, 1]),
    scores: [
      ["auc", 1 / 2],
      ["precision", null],
      ["recall", 0],
    ],
  },
  "a regression on tokens": {
    inputs: { x: frames(2), label: frames(2) },
    cost: "huber",
    rows: rowsOf(
      [
        [
          [1, 2],
          [3, 4],
        ],
        [[0, 0]],
      ],
      [
        [
          [1, 0],
          [0, 5],
        ],
        [[-6, 2]],
      ],
    ),
    scores: [["rmse", 3]],
  },
  "queries of documents": {
    inputs: { x: frames(1), label: frames(1) },
    cost: "lambda",
    rows: rowsOf([[3, 2, 1], [5, 4], [-1, -2], [7]], [[1, 2, 0], [0, 0], [3, 1], [1]]),
    scores: [
      ["pnpair", 3 / 1],
      ["ndcg", mean([(1 + 3 / Math.log2(3)) / (3 + 1 / Math.log2(3)), 1, 1])],
      [{ type: "ndcg", cutoff: 1 }, mean([1 / 3, 1, 1])],
    ],
  },
  "a ranking with no pair out of order": {
    inputs: { x: dense(1), label: dense(1) },
    cost: "squaredError",
    rows: rowsOf([1, 2, 3], [0, 1, 2]),
    scores: [
      ["pnpair", 3],
      ["ndcg", 1],
    ],
  },
  "tokens of a language model, one row far longer": {
    inputs: { x: frames(2), label: { type: "ids", below: 2 } },
    cost: "crossEntropy",
    rows: rowsOf(
      [1, 11, 2].map((length) => Array(length).fill([0, Math.log(3)])),
      [[0], Array(11).fill(1), [1, 0]],
    ),
    scores: [
      ["perplexity", (0.25 ** 2 * 0.75 ** 12) ** (-1 / 14)],
      ["accuracy", 12 / 14],
      ["recall", 1],
    ],
  },
  // The labels have 2 + 2 + 1 chunks and the predictions 2 + 1 + 2, of which the first and the last are right.
  "IOB tags, whose chunks end with their row": {
    ...tagged(
      ["B-PER I-PER O B-LOC I-LOC", "I-ORG I-ORG", "B-PER I-LOC"],
      ["B-PER I-PER O B-LOC O", "I-ORG B-ORG", "O B-LOC"],
    ),
    scores: [
      ["chunkF1", (2 * 2) / (5 + 5)],
      ["editDistance", 4 / 9],
    ],
  },
  "IOBES and BILOU tags": {
    ...tagged(["B-A E-A S-A S-A", "B-A L-A I-A U-B"], ["B-A E-A B-A E-A", "B-A L-A U-A U-B"]),
    scores: [["chunkF1", (2 * 4) / (6 + 5)]],
  },
  "no chunks": { ...tagged(["O B-A"], []), rows: rowsOf([certain(2, 0, 0)], [[0, 0]]), scores: [["chunkF1", null]] },
  // These spell 0 0 1, nothing, and 1 0 1 0.
  "CTC's symbols": {
    inputs: { x: frames(3), label: tags(2) },
    cost: "ctc",
    rows: rowsOf(
      [certain(3, 1, 1, 0, 1, 2), certain(3, 0, 0), certain(3, 2, 1, 2, 1)],
      [
        [0, 1],
        [1, 0],
        [0, 1, 0, 1],
      ],
    ),
    scores: [["editDistance", (1 + 2 + 2) / 8]],
  },
};

export function testEvaluators(device: () => t.Device, batchSizes: number[]) {
  test.for(Object.entries(CASES))("%s", async ([, { rows, scores, ...model }]) => {
    const named = scores.map(([given, score]) => ({
      options: { ...(typeof given === "string" ? { type: given } : given), name: JSON.stringify(given) },
      score: score === null ? null : expect.closeTo(score, 5),
    }));
    const machine = await directly(device(), { ...model, evaluators: named.map(({ options }) => options) });
    const expected = Object.fromEntries(named.map(({ options, score }) => [options.name, score]));
    let cost = expect.any(Number);
    for (const size of batchSizes) {
      const found = await scoresOf(machine, rows, size);
      expect(found, `in batches of ${size}`).toEqual({ cost, ...expected });
      cost = expect.closeTo(found.cost!, 4);
    }
    const ofNoRows = Object.fromEntries(named.map(({ options }) => [options.name, null]));
    expect(await scoresOf(machine, [])).toMatchObject(ofNoRows);
  });
}
