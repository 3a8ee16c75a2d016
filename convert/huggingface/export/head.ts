// Which of transformers' heads a model's cost and last layers amount to.

import { range } from "../../../compute/index.js";
import type { Encoding } from "../../../data/index.js";
import { UsageError } from "../../../files/index.js";
import type { Network, Objective } from "../../../gradientmachine/index.js";
import type { Head } from "../heads.js";
import { POOLING_ORDER } from "../sentence-transformers.js";
import { computingNode, type Node } from "./layers.js";

/** One of the exported head's outputs: scale · (the last layer's output number `row`) + offset. */
export interface Output {
  readonly row: number;
  readonly scale: number;
  readonly offset: number;
}

export interface ModelHead {
  readonly head: Head;
  /** What the cost makes of the last layer's outputs, if the exported head must do that itself. */
  readonly outputs?: readonly Output[];
}

export function headOf(network: Network, encoding: Encoding): ModelHead {
  if (network.heads.length > 1) throw new UsageError(`it has ${network.heads.length} heads`);
  if (network.generates) return { head: { type: "nextToken" } };
  const [objective] = network.objectives;
  const last = computingNode(network, objective.layers[0]);
  const { type } = objective.options;
  const isEstimate = ["squaredError", "huber", "smoothL1"].includes(type);
  if (typeof last !== "string" && last.options.type !== "fc") {
    if (type !== "inBatchSoftmax" && !(isEstimate && !objective.outputScaling))
      throw new UsageError(`its cost, ${type}, reads ${last.name}, and a head of transformers' ends in an fc layer`);
    return { head: vectorsFrom(network, last) };
  }
  if (isEstimate) return numbersOf(objective);
  const label = encoding[objective.labelName];
  const classes = label.type === "class" ? label.classes : range(objective.size).map((id) => `LABEL_${id}`);
  if (type === "crossEntropy") return { head: { type: "classes", classes } };
  if (type === "multiLabel") return { head: { type: "classes", classes, multiple: true } };
  if (objective.options.type !== "logistic") throw new UsageError(`transformers has no head for its cost, ${type}`);
  // A softmax of 0 and the logit gives the logit's sigmoid.
  const second = { row: 0, scale: 1, offset: Math.log(objective.options.negativesKept ?? 1) };
  return { head: { type: "classes", classes }, outputs: [{ row: 0, scale: 0, offset: 0 }, second] };
}

function numbersOf({ size, outputScaling: scaling, labelName }: Objective): ModelHead {
  if (scaling?.transform) throw new UsageError(`a linear head cannot undo the transform of its label, ${labelName}`);
  const outputs =
    scaling && range(size).map((row) => ({ row, scale: scaling.scale[row], offset: scaling.offset[row] }));
  return { head: { type: "numbers", size }, outputs };
}

/** Reads the pooling off the layers that end in `last`. Comparing all layers then checks the rest. */
function vectorsFrom(network: Network, last: Node): Head {
  const inputsOf = ({ sources }: Node): (Node | string)[] => sources.map((name) => computingNode(network, name));
  const normalize = last.options.type === "rowL2Norm";
  const [joined] = normalize ? inputsOf(last) : [last];
  const pools = typeof joined !== "string" && joined.options.type === "concat" ? inputsOf(joined) : [joined];
  const found = pools.map(
    (pool) => typeof pool !== "string" && pool.options.type === "sequencePool" && pool.options.mode,
  );
  const modes = POOLING_ORDER.filter((mode) => found.includes(mode));
  if (modes.join() !== found.join())
    throw new UsageError(
      `its vectors, from ${last.name}, are not those of a sequencePool by ${POOLING_ORDER.join(", ")} ` +
        "or several in that order, and perhaps a rowL2Norm",
    );
  return { type: "vectors", modes, normalize };
}
