// Loss formulas that several costs and evaluators share.

import * as t from "../../compute/index.js";
import type { CostOutput } from "./cost.js";

/** Each item's value for its class, [items, 1], or 0 where `classes` names none. */
export function pick(values: t.Tensor, classes: t.Tensor): t.Tensor {
  return t.sum(t.where(t.equal(t.indices(values, [1]), classes), values, 0), [1]);
}

/** The fewest classes for `crossEntropyInOnePass`. Below this, its extra launches cost more than it saves. */
const MANY_CLASSES = 1024;
/** The compiler writes a reduction of this many values out as a formula, so those of one block share their loads. */
const BLOCK = 16;

/** Reads the logits once for the loss, and once for their gradient. Each block gives its peak, its sum and its part of the label's logit. */
function crossEntropyInOnePass(logits: t.Tensor, label: t.Tensor): t.Tensor {
  const [items, classes] = logits.shape;
  const blocks = t.roundUp(t.ceilDiv(classes, BLOCK), 4);
  const x = t.reshape(t.pad(logits, 1, 0, BLOCK * blocks - classes, t.LOWEST), [items, BLOCK, blocks]);
  const isLabel = t.equal(t.indices(x, [1, 2]), t.reshape(label, [items, 1, 1]));
  const peaks = t.contiguous(t.largest(x, [1]));
  const sums = t.contiguous(t.sum(t.exp(t.sub(x, peaks)), [1]));
  const picks = t.contiguous(t.sum(t.where(isLabel, x, 0), [1]));
  const peak = t.largest(peaks, [2]);
  const logTotal = t.log(t.sum(t.mul(sums, t.exp(t.sub(peaks, peak))), [2]));
  const column = (value: t.Tensor): t.Tensor => t.reshape(value, [items, 1]);
  const loss = column(t.sub(logTotal, t.sub(t.sum(picks, [2]), peak)));
  return t.withGradient(loss, [logits], (gradient) => {
    const probabilities = t.exp(t.sub(t.sub(logits, column(peak)), column(logTotal)));
    // Tensors are computed in the order of their use. With the label first, `picks` can join the kernel of `peaks`.
    return [t.mul(t.neg(gradient), t.sub(t.equal(t.indices(logits, [1]), label), probabilities))];
  });
}

/** The output for a logit for each class, with cross entropy as its loss. */
export function fromLogits(logits: t.Tensor): CostOutput {
  const logProbabilities = t.logSoftmax(logits, 1);
  return {
    logProbabilities,
    output: t.exp(logProbabilities),
    choice: t.argmax(logits, [1]),
    // The margin, not the probability, which would round distinct scores into ties.
    score: logits.shape[1] === 2 ? t.sub(t.slice(logits, 1, 1, 1), t.slice(logits, 1, 0, 1)) : undefined,
    loss: ({ tensor: label }) =>
      logits.shape[1] < MANY_CLASSES ? t.neg(pick(logProbabilities, label)) : crossEntropyInOnePass(logits, label),
  };
}

/** −log σ(logit) where `isTrue`, and −log σ(−logit) elsewhere. */
export const logisticLoss = (logit: t.Tensor, isTrue: t.Operand): t.Tensor =>
  t.softplus(t.where(isTrue, t.neg(logit), logit));

/** `logisticLoss` for a label that may lie between 0 and 1. */
export const softLogisticLoss = (logit: t.Tensor, label: t.Tensor): t.Tensor =>
  t.sub(t.softplus(logit), t.mul(logit, label));
