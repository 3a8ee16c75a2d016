// Evaluators of whole sequences.

import { range, sumOf } from "../../compute/index.js";
import { collapse } from "../costs/index.js";
import { defineEvaluator, f1Of, ratio, rowsOf, weightedCount } from "./evaluator.js";

/** A tag within a chunk: its place there, and the chunk's kind if it has one. */
const TAG = /^([BIESLU])(?:[-_](.+))?$/;

/** Each chunk, as "first end kind". */
function chunksOf(tags: readonly string[]): string[] {
  const chunks: string[] = [];
  let open: { first: number; kind: string } | undefined;
  const close = (end: number): void => {
    if (open) chunks.push(`${open.first} ${end} ${open.kind}`);
    open = undefined;
  };
  for (const [i, tag] of tags.entries()) {
    const [, place, kind = ""] = TAG.exec(tag) ?? [];
    if (!place || "BSU".includes(place) || kind !== open?.kind) close(i);
    if (place) open ??= { first: i, kind };
    if (place && "ESLU".includes(place)) close(i + 1);
  }
  close(tags.length);
  return chunks;
}

export const chunkF1 = defineEvaluator({
  type: "chunkF1",
  description:
    "The F1 of whole chunks, as CoNLL scores them. Tags are IOB, IOE, IOBES or BILOU, such as B-PER; any other is outside.",
  needs: "a classifier of tokens, with tags such as B-PER",
  ofSequences: true,
  better: "higher",
  options: {},
  accepts: ({ names = [] }) => names.some((name) => TAG.test(name)),
  observe: ({ choice }) => choice,
  score({ observed, label, weights, names = [] }) {
    const ofClass = { correct: 0, predicted: 0, actual: 0 };
    const [found, expected] = [observed, label].map((column) =>
      rowsOf(column).map((row) => chunksOf(Array.from(row, (tag) => names[tag]))),
    );
    for (const [row, chunks] of found.entries()) {
      const weight = weights?.[row] ?? 1;
      const actual = new Set(expected[row]);
      ofClass.correct += weight * chunks.filter((chunk) => actual.has(chunk)).length;
      ofClass.predicted += weight * chunks.length;
      ofClass.actual += weight * actual.size;
    }
    return f1Of(ofClass);
  },
});

function distance(from: ArrayLike<number>, to: ArrayLike<number>): number {
  let costs = range(to.length + 1);
  for (let i = 0; i < from.length; i++) {
    const next = [i + 1];
    for (let j = 0; j < to.length; j++)
      next.push(Math.min(costs[j] + Number(from[i] !== to[j]), costs[j + 1] + 1, next[j] + 1));
    costs = next;
  }
  return costs[to.length];
}

export const editDistance = defineEvaluator({
  type: "editDistance",
  description:
    "The insertions, deletions and substitutions that turn the predictions into the labels, over the labels' tokens.",
  needs: "ctc, or a classifier of tokens",
  ofSequences: true,
  better: "lower",
  options: {},
  observe: ({ symbols, choice }) => symbols ?? choice,
  score({ observed, label, weights, isAligned }) {
    const labels = rowsOf(label);
    const edits = rowsOf(observed).map(
      (row, i) => (weights?.[i] ?? 1) * distance(isAligned ? collapse(row) : row, labels[i]),
    );
    return ratio(sumOf(edits), weightedCount(label, weights));
  },
});
