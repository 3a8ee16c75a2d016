// A saved model that is one fc layer, read on the host as a weight for each feature of the data as files hold it.

import { mergedTensor, readValues, type RunMetadata } from "../../checkpoint/index.js";
import { range } from "../../compute/index.js";
import { tokenNamesOf } from "../../data/index.js";
import { UsageError } from "../../files/index.js";
import type { Network, Scaling } from "../../gradientmachine/index.js";
import type { Job } from "../../job/index.js";
import { withSavedModel } from "../saved-model.js";
import { inputsOf, inputWidthOf } from "./inputs.js";

/** One input's range of the model's features. The layer sees feature j as (x − mean[j]) / scale(j). */
export interface FeatureRange {
  readonly input: string;
  /** The index of the input's first feature among the model's. */
  readonly first: number;
  readonly size: number;
  /** The index that files give to its first feature. */
  readonly firstIndex: number;
  readonly names?: readonly string[];
  readonly mean?: readonly number[];
  readonly scale: (feature: number) => number;
}

/**
 * Output k's margin is base + bias[k] + Σ x[j]·weights[k·features + j], where x is neither scaled nor centred. A
 * regression's margin is its prediction, in the label's own units.
 */
export interface LinearModel extends RunMetadata<"model"> {
  /** The run's folder, for messages. */
  readonly path: string;
  readonly cost: string;
  readonly ranges: readonly FeatureRange[];
  readonly features: number;
  /** The class or the label's column that each output is for, or else its number. */
  readonly outputs: readonly string[];
  /** All the label's classes, if it has any. */
  readonly classes?: readonly string[];
  readonly weights: Float64Array;
  readonly bias: Float64Array;
  readonly base: number;
  /** A feature's name, or else its index as files write it. No two features have the same. */
  readonly nameOf: (feature: number) => string;
}

/** `module` is the job module that defines the model's custom code, which is not saved. */
export function loadLinearModel(path: string, module?: string): Promise<LinearModel> {
  return withSavedModel(path, module, async ({ metadata, tensors }, network) => {
    const reason = whyNotLinear(metadata.job, network);
    if (reason) throw new UsageError(`${path}: expected a linear model, one fc layer of numbers, but ${reason}`);
    const [layer] = Object.keys(metadata.job.layers);
    const vectors = new Map<string, Float32Array>();
    for (const part of ["weight", "bias", "base_margin"])
      if (tensors.tensors.has(`${layer}.${part}`))
        vectors.set(part, await readValues(mergedTensor(tensors, network, `${layer}.${part}`)));
    const [groups, features] = tensors.tensors.get(`${layer}.weight`)!.shape;
    const ranges = featureRanges(metadata, network);
    const weights = new Float64Array(vectors.get("weight")!);
    const bias = new Float64Array(groups);
    bias.set(vectors.get("bias") ?? []);
    unscale(weights, bias, ranges);
    const [{ options, labelName: label, outputScaling }] = network.objectives;
    const cost = options.type;
    const margin =
      (vectors.get("base_margin")?.[0] ?? 0) + Math.log(("negativesKept" in options && options.negativesKept) || 1);
    const base = outputScaling ? unscaleOutputs(weights, bias, margin, outputScaling) : margin;
    const outputs = outputsOf(metadata, label, groups);
    return { ...metadata, path, cost, ranges, features, ...outputs, weights, bias, base, nameOf: namer(ranges) };
  });
}

function whyNotLinear(job: Job, network: Network): string | undefined {
  const layers = Object.entries(job.layers);
  const [[name, layer]] = layers;
  if (layers.length > 1) return `it has ${layers.length} layers`;
  if (layer.type !== "fc") return `its layer is ${layer.type}`;
  if (layer.activation) return `its layer has the activation ${layer.activation}`;
  if (network.objectives.length > 1) return `it has ${network.objectives.length} costs`;
  const other = network.parameters.find((spec) => !spec.name.startsWith(`${name}.`));
  if (other) return `its cost has weights too, ${other.name}`;
  if (network.objectives[0].scaling?.transform) return "its label has a transform";
  for (const input of inputsOf(job, network)) {
    const options = job.inputs[input];
    if (options.type !== "dense" && options.type !== "sparse") return `its input "${input}" is of type ${options.type}`;
    if (options.type === "dense" && options.sequence) return `its input "${input}" is a sequence`;
    if (options.type === "dense" && options.transform) return `its input "${input}" has a transform`;
  }
  return undefined;
}

/** The names of the columns that an input read in training, if it had a named one for each of its values. */
function headerOf({ encoding }: RunMetadata<"model">, input: string, size: number): string[] | undefined {
  const columns = encoding[input].placement?.columns;
  return columns?.length === size && columns.every((column) => typeof column === "string") ? columns : undefined;
}

function featureRanges(metadata: RunMetadata<"model">, network: Network): FeatureRange[] {
  let end = 0;
  return inputsOf(metadata.job, network).map((input) => {
    const spec = network.inputs[input];
    const learned = metadata.encoding[input];
    const first = end;
    const size = inputWidthOf(spec);
    end += size;
    if (learned.type === "sparse")
      return { input, first, size, firstIndex: learned.indexFrom, names: learned.names, scale: () => 1 };
    const { firstIndex, mean, deviation } = learned as typeof learned & { type: "dense" };
    const { divideBy } = spec as typeof spec & { type: "dense" };
    const names = firstIndex === undefined ? headerOf(metadata, input, size) : undefined;
    return { input, first, size, firstIndex: firstIndex ?? 0, names, mean, scale: (j) => deviation?.[j] ?? divideBy };
  });
}

/** w·(x − mean) / scale is (w / scale)·x, less a constant that joins the bias. */
function unscale(weights: Float64Array, bias: Float64Array, ranges: readonly FeatureRange[]): void {
  let at = 0;
  for (let output = 0; output < bias.length; output++) {
    for (const { size, mean, scale } of ranges) {
      for (let j = 0; j < size; j++, at++) {
        weights[at] /= scale(j);
        if (mean) bias[output] -= weights[at] * mean[j];
      }
    }
  }
}

/** Returns the new base, which is the first output's. What the others' differ by joins their biases. */
function unscaleOutputs(weights: Float64Array, bias: Float64Array, base: number, { scale, offset }: Scaling): number {
  const features = weights.length / bias.length;
  const shared = Math.fround(base * scale[0] + offset[0]);
  for (let at = 0; at < weights.length; at++) weights[at] *= scale[Math.floor(at / features)];
  for (let output = 0; output < bias.length; output++)
    bias[output] = (bias[output] + base) * scale[output] + offset[output] - shared;
  return shared;
}

function outputsOf(
  metadata: RunMetadata<"model">,
  label: string,
  count: number,
): Pick<LinearModel, "outputs" | "classes"> {
  const classes = tokenNamesOf(metadata.job.inputs[label], metadata.encoding[label])?.names;
  // A lone logit is the second class's.
  const names = classes ? classes.slice(-count) : headerOf(metadata, label, count);
  return { outputs: names?.length === count ? names : range(count).map(String), classes };
}

/** Where there are several inputs, an index, or a name that two of them have, comes after its input's name. */
function namer(ranges: readonly FeatureRange[]): LinearModel["nameOf"] {
  const given = ranges.length > 1 ? ranges.flatMap(({ names }) => names ?? []) : [];
  const areDistinct = new Set(given).size === given.length;
  return (feature) => {
    const { input, first, firstIndex, names } = ranges.findLast((one) => one.first <= feature)!;
    const name = names?.[feature - first] ?? String(firstIndex + feature - first);
    return ranges.length === 1 || (names && areDistinct) ? name : `${input}.${name}`;
  };
}
