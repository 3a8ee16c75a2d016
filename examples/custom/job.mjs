// The digits, with a layer, a cost and an optimizer that scull does not have.
import { defineCost, defineJob, defineLayer, defineOptimizer } from "scull";
import * as t from "scull/tensor";

/** Each of `size` outputs is the largest of several linear ones (Goodfellow and others, 2013). */
const maxOfPieces = defineLayer({
  type: "maxOfPieces",
  build([x], layer, { size, pieces }) {
    const weight = layer.parameter("weight", [size * pieces, x.shape[1]]);
    const linear = t.add(t.matmul(x, t.transpose(weight)), layer.parameter("bias", [size * pieces], 0));
    return t.reshape(t.largest(t.reshape(linear, [-1, size, pieces]), 2), [-1, size]);
  },
});

/** Cross-entropy that counts for less where the model is already right (Lin and others, 2017). */
const focal = defineCost({
  type: "focal",
  loss(logits, label) {
    const logChance = t.sum(t.mul(label, t.logSoftmax(logits)), 1);
    return t.neg(t.mul(t.square(t.sub(1, t.exp(logChance))), logChance));
  },
});

/** Every weight moves by the same amount, against a blend of its gradient and momentum (Chen and others, 2023). */
const lion = defineOptimizer({
  type: "lion",
  state: ["momentum"],
  update({ gradient, momentum }, { beta1 = 0.9, beta2 = 0.99 }) {
    const blend = (beta) => t.add(t.mul(beta, momentum), t.mul(1 - beta, gradient));
    return { direction: t.sign(blend(beta1)), momentum: blend(beta2) };
  },
});

export default defineJob({
  data: { format: "csv", header: false, dir: "../digits", train: "optdigits.tra.gz", test: "optdigits.tes.gz" },
  inputs: {
    pixels: { type: "dense", columns: ["0..63"], divideBy: 16 },
    label: { type: "class", column: 64, classes: 10 },
  },
  layers: {
    hidden: maxOfPieces({ input: "pixels", size: 96, pieces: 4 }),
    out: { type: "fc", size: 10 },
  },
  cost: focal({ label: "label" }),
  evaluators: ["accuracy"],
  optimizer: lion({ learningRate: 0.001, schedule: { type: "cosine", over: 20 } }),
  train: { passes: 20, batchSize: 64 },
});
