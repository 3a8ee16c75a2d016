// A cost that a user has defined.

import * as t from "../../compute/index.js";
import { customShape, runCustom } from "../layers/custom.js";
import { perRow } from "../rows.js";
import { type CostOutput, defineCost } from "./cost.js";
import { fromLogits } from "./losses.js";

export type CostCode = (options: object) => {
  loss(output: t.Tensor, label: t.Tensor): t.Tensor;
  predict?(output: t.Tensor): t.Tensor;
};

export const custom = defineCost({
  type: "custom",
  description: "A cost of your own, as [`defineCost`](api/training.md#a-cost) writes it.",
  label: "either",
  takesMasks: true,
  options: customShape<CostCode>(),
  regresses: ({ code, with: options }) => !code!(options).predict,
  build([output], cost, { definition, with: options, code }) {
    const formulas = code!(options);
    const [items] = output.shape;
    const run = (formula: () => unknown): t.Tensor => {
      const result = runCustom(definition, [items], cost, formula);
      return t.reshape(result, [items, result.size / items]);
    };
    // Padding rows get no gradient, whatever the formula makes of them.
    const gated = t.where(perRow(cost.validMask, output), output, t.stopGradient(output));
    const lossOf = (label: t.Tensor): t.Tensor => {
      const losses = run(() => formulas.loss(gated, label));
      return t.mean(losses, [1]);
    };
    if (cost.isOfClasses) {
      cost.expectSize(cost.size);
      if (formulas.predict) cost.refuse("label", `expected a dense input, since ${definition} has its own prediction`);
      return { ...fromLogits(output), loss: (label) => lossOf(t.equal(t.indices(output, [1]), label.tensor)) };
    }
    if (!formulas.predict) cost.expectSize(cost.size);
    const prediction = formulas.predict ? run(() => formulas.predict!(output)) : output;
    const estimates = prediction.shape[1] === cost.size ? prediction : undefined;
    const loss: CostOutput["loss"] = (label) => lossOf(label.tensor);
    return { loss, output: prediction, estimates, score: cost.size === 1 ? estimates : undefined };
  },
});
