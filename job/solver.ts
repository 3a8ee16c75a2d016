// Checks that a job suits its solver. Solvers, unlike optimizers, update once a pass.

import { limits } from "../data/index.js";
import { isWithin, labelOf, type Network } from "../gradientmachine/index.js";
import { isLinear, isSolver, type LinearOptions, type Loss } from "../optimizers/index.js";
import type { JobDocument } from "./document.js";
import type { Path } from "./fault.js";
import type { Job } from "./schema.js";

/** The loss that coordinate descent minimizes, for each cost that it supports. */
export const LINEAR_LOSSES: Partial<Record<string, Loss>> = {
  squaredError: "squared",
  logistic: "logistic",
  multiLabel: "logistic",
  crossEntropy: "softmax",
};

type Refuse = (path: Path, what: string) => never;

const refusing =
  (document: JobDocument<Job>): Refuse =>
  (path, what) => {
    throw document.error(path, `${document.value.optimizer.type} ${what}`);
  };

/** Refuses settings that the job's solver cannot train with, and marks a linear solver's layer `boosted`. */
export function resolveSolver(document: JobDocument<Job>): void {
  const { optimizer, cluster, train, parameters } = document.value;
  const refuse = refusing(document);
  if (!isSolver(optimizer)) return;
  const modes = isLinear(optimizer) ? ["sync", "allReduce"] : ["sync"];
  if (!modes.includes(cluster.mode))
    refuse(["cluster", "mode"], `adds up every trainer's rows in each pass, so it needs ${modes.join(" or ")}`);
  if (cluster.wire !== "f32") refuse(["cluster", "wire"], "needs exact sums, so expected f32");
  if (train.precision === "mixed") refuse(["train", "precision"], "needs exact sums, so expected f32");
  train.precision = "f32";
  const supported = isLinear(optimizer) ? ["initializer"] : ["initializer", "frozen", "sameAs", "l1", "weightDecay"];
  for (const [name, options] of Object.entries(parameters)) {
    const option = Object.keys(options).find((key) => !supported.includes(key));
    if (option)
      refuse(["parameters", name, option], `cannot set this for one tensor, but only ${supported.join(", ")}`);
  }
  if (isLinear(optimizer)) resolveLinear(document.value, optimizer, refuse);
}

function resolveLinear(job: Job, { baseScore, positiveWeight }: LinearOptions, refuse: Refuse): void {
  const advice = "owlqn and lbfgs train any model";
  if (job.lora) refuse(["lora"], `trains a whole weight, and no adapters; ${advice}`);
  const layers = Object.entries(job.layers);
  const [[name, layer]] = layers;
  if (layers.length > 1)
    refuse(["layers", layers[1][0]], `trains one fc layer, but there are ${layers.length}; ${advice}`);
  if (layer.type !== "fc") return refuse(["layers", name, "type"], `trains one fc layer, not ${layer.type}; ${advice}`);
  if (layer.activation) refuse(["layers", name, "activation"], `trains a linear model, which has none; ${advice}`);
  layer.boosted ??= true;
  // A linear solver holds all the rows anyway, so streaming them would only cost time.
  if ("memoryMiB" in job.data) job.data.memoryMiB = limits.memoryMiB;

  const [cost, ...others] = [job.cost].flat();
  const path = Array.isArray(job.cost) ? ["cost", 0] : ["cost"];
  if (others.length > 0) refuse(["cost", 1], `takes one cost; ${advice}`);
  const loss = LINEAR_LOSSES[cost.type];
  if (!loss) refuse([...path, "type"], `takes ${Object.keys(LINEAR_LOSSES).join(", ")}, not ${cost.type}; ${advice}`);
  if ("labelSmoothing" in cost && cost.labelSmoothing)
    refuse([...path, "labelSmoothing"], `takes no smoothing; ${advice}`);
  const label = job.inputs[labelOf(cost)];
  if (label && "optional" in label && label.optional)
    refuse(["inputs", labelOf(cost), "optional"], `needs every row's label; ${advice}`);
  if (cost.weight !== 1) refuse([...path, "weight"], "takes a cost of weight 1; divide l1 and l2 by it instead");
  if (loss === "softmax" && (positiveWeight ?? 1) !== 1)
    refuse(["optimizer"], "has no positiveWeight for crossEntropy; give the cost classWeights");
  if (baseScore !== undefined && !layer.boosted) refuse(["layers", name, "boosted"], "needs this to keep a baseScore");
  if (loss === "logistic" && baseScore !== undefined && !(baseScore > 0 && baseScore < 1))
    refuse(["optimizer", "baseScore"], `takes a probability, above 0 and below 1, found ${baseScore}`);
}

/** Refuses the layers and inputs that the solver cannot train, which only the built network shows. */
export function checkSolver(document: JobDocument<Job>, network: Network): void {
  const { optimizer, layers } = document.value;
  const refuse = refusing(document);
  if (!isSolver(optimizer)) return;
  for (const { name } of network.tables)
    refuse(
      ["layers", Object.keys(layers).find((layer) => isWithin(name, layer))!],
      "keeps whole vectors of weights, so an embedding needs `rows`, without `sparse`",
    );
  for (const name of isLinear(optimizer) ? network.featuresOf() : []) {
    const spec = network.inputs[name];
    if (spec.type === "dense" && (spec.sequence || spec.normalize))
      refuse(["inputs", name], "takes rows of numbers, not sequences or normalized images");
  }
}
