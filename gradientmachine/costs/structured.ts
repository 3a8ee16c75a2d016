// Costs of whole sequences. Each sums over all paths with a loop, whose gradient is the backward algorithm.

import * as t from "../../compute/index.js";
import type { Initializer } from "../layers/index.js";
import { asTokens, byStep, overTime, type TimeAxis } from "../rows.js";
import { defineCost } from "./cost.js";
import { pick } from "./losses.js";

/** The log of a chance of zero. Unlike LOWEST, it can be added to itself. */
const LOG_ZERO = -1e30;

const small: Initializer = (random) => 0.2 * random.uniform() - 0.1;

/** A loop of one state, [tokens, width]. */
function scan(
  { steps, time }: TimeAxis,
  width: number,
  advance: (state: t.Tensor) => t.Tensor,
  reverse = false,
): t.Tensor {
  return t.scan({ steps, reverse }, [[time.size, width]], ([state]) => [advance(state)])[0];
}

export const crf = defineCost({
  type: "crf",
  description:
    "A linear-chain conditional random field, on a score for each class at each token: a sequence's negative log " +
    "likelihood, averaged over tokens. It predicts the best path. Its tensors are `transitions` [from, to], `start` and `end`.",
  label: "class",
  perSequence: "tokens",
  applies: "softmax",
  options: {},
  build([scores], cost) {
    const { size } = cost;
    cost.expectSize(size);
    const sequence = cost.sequence!;
    const { isFirst, isLast } = sequence;
    const [tokens] = scores.shape;
    const transitions = cost.parameter("transitions", [size, size], small);
    const [start, end] = ["start", "end"].map((name) => cost.parameter(name, [size], small));
    const from = (x: t.Tensor): t.Tensor => t.reshape(x, [tokens, size, 1]);
    const to = (x: t.Tensor): t.Tensor => t.reshape(x, [tokens, 1, size]);
    const flat = (x: t.Tensor): t.Tensor => t.reshape(x, [tokens, size]);

    /** The forward recursion: `reduce` combines the paths that reach each class at each token. */
    const forward = (reduce: (paths: t.Tensor) => t.Tensor): t.Tensor =>
      scan(sequence, size, (before) =>
        t.add(scores, t.where(isFirst, start, flat(reduce(t.add(from(before), transitions))))),
      );
    const alpha = forward((paths) => t.logSumExp(paths, 1));
    const best = forward((paths) => t.largest(paths, [1]));

    const classes = t.indices(scores, [1]);
    const backtrack = (later: t.Tensor): t.Tensor => {
      const onward = flat(t.sum(t.where(to(t.equal(classes, later)), transitions, 0), [2]));
      return t.argmax(t.add(best, t.where(isLast, end, onward)), [1]);
    };
    const backward = (later: t.Tensor): t.Tensor =>
      t.add(scores, t.where(isLast, end, flat(t.logSumExp(t.add(to(later), transitions), 2))));
    const choice = scan(sequence, 1, backtrack, true);
    const beta = scan(sequence, size, backward, true);

    return {
      choice,
      output: t.softmax(t.sub(t.add(alpha, beta), scores), 1),
      loss({ tensor: label }) {
        const earlier = asTokens(t.pad(byStep(label, sequence), 0, 1, -1));
        const onward = flat(t.sum(t.where(from(t.equal(classes, earlier)), transitions, 0), [1]));
        const own = pick(t.add(t.add(scores, t.where(isFirst, start, onward)), t.where(isLast, end, 0)), label);
        return t.sub(t.where(isLast, t.logSumExp(t.add(alpha, end), 1), 0), own);
      },
    };
  },
});

export const ctc = defineCost({
  type: "ctc",
  description:
    "Connectionist temporal classification (Graves and others, 2006), on logits for the blank and then each class at " +
    "each frame. A row's loss is divided by its label's length, and the mean is over rows. A row with too few frames for its " +
    "label is a bad row. It predicts each frame's likeliest symbol, less repeats and blanks.",
  label: "class",
  perSequence: "rows",
  aligns: true,
  applies: "softmax",
  options: {},
  build([logits], cost) {
    cost.expectSize(cost.size + 1, "the blank");
    const frames = cost.sequence!;
    const logProbabilities = t.logSoftmax(logits, 1);
    return {
      output: t.exp(logProbabilities),
      symbols: t.argmax(logits, [1]),
      loss({ tensor, items }) {
        // A path's states are a blank, the first label, a blank, and so on: [rows, width] of symbols.
        const { steps, lengths } = items.sequence!;
        const rows = lengths.size;
        const width = 2 * steps + 1;
        const labels = t.transpose(t.reshape(t.add(tensor, 1), [steps, rows]));
        const states = t.pad(t.interleave(labels, 1, 2), 1, 1, 0);
        const back = (x: t.Tensor, by: number): t.Tensor => t.pad(x, 1, by, -by, LOG_ZERO);
        const maySkip = overTime(t.where(t.equal(states, back(states, 2)), 0, 1), frames);

        const [tokens, symbols] = logits.shape;
        const holds = t.equal(t.reshape(overTime(states, frames), [tokens, width, 1]), t.toFloat(t.iota(symbols)));
        const emitted = t.sum(t.where(holds, t.reshape(logProbabilities, [tokens, 1, symbols]), 0), [2]);
        const state = t.toFloat(t.iota(width));
        const paths = scan(frames, width, (before) => {
          const ways = [before, back(before, 1), t.where(maySkip, back(before, 2), LOG_ZERO)];
          const peak = t.stopGradient(ways.reduce((a, b) => t.max(a, b)));
          const joined = t.add(peak, t.log(ways.map((way) => t.exp(t.sub(way, peak))).reduce((a, b) => t.add(a, b))));
          const arrived = t.where(frames.isFirst, t.where(t.less(state, 2), 0, LOG_ZERO), joined);
          return t.add(arrived, t.reshape(emitted, [tokens, width]));
        });

        const length = overTime(t.reshape(lengths, [rows, 1]), frames);
        const mayEnd = t.less(t.abs(t.sub(state, t.sub(t.mul(length, 2), 0.5))), 1);
        const total = t.logSumExp(t.where(mayEnd, paths, LOG_ZERO), 1);
        return t.where(frames.isLast, t.div(t.neg(total), t.max(length, 1)), 0);
      },
    };
  },
});

/** The classes that CTC's symbols spell. */
export function collapse(symbols: ArrayLike<number>): number[] {
  return Array.from(symbols).flatMap((symbol, i) => (symbol === 0 || symbol === symbols[i - 1] ? [] : symbol - 1));
}
