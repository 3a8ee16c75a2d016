// The layers that ONNX has operators for, which are far faster than their formulas, or are the only way to write them.
// Every other layer is exported from its formula.

import { concatChunks } from "../../checkpoint/index.js";
import * as t from "../../compute/index.js";
import { byStep, channelsFirstOrder, eachAxis, flattenRows, pair, perRow } from "../../gradientmachine/index.js";
import type { Network, Value } from "../../gradientmachine/index.js";
import { joinArrays } from "../../util/index.js";
import type { Builder } from "./builder.js";
import type { FormulaExporter } from "./formulas.js";
import type { Node } from "./protobuf.js";
import { addWeight, type SavedModel } from "./saved-model.js";

type LayerOptions = Network["nodes"][number]["options"];
type OptionsOf<Type extends LayerOptions["type"]> = Extract<LayerOptions, { type: Type }>;

interface NativeLayer {
  readonly name: string;
  readonly g: Builder;
  readonly exporter: FormulaExporter;
  readonly model: SavedModel;
  /** The layer's one input, as it was traced. */
  readonly input: Value;
  /** The shape of each item of the output, with its channels first. */
  readonly row: t.Shape;
}

/** Maps the input `x` to the output before the activation. Both are [items, ...row], channels first. */
export type Rule<Options = LayerOptions> = (x: string, layer: NativeLayer, options: Options) => string;

function addWeights({ g, name, model }: NativeLayer, ...parts: (string | false)[]): string[] {
  return parts.filter(Boolean).map((part) => addWeight(g, model.file, model.network.ownerOf(`${name}.${part}`)));
}

/** The input as [steps, batch, width]. */
const stepsOf = ({ tensor, items }: Value): t.Tensor => byStep(flattenRows(tensor), items.sequence!);

function convolution(op: string, x: string, layer: NativeLayer, options: OptionsOf<"conv" | "convTranspose">): string {
  return layer.g.op(op, [x, ...addWeights(layer, "weight", options.bias && "bias")], {
    kernel_shape: pair(options.size),
    strides: pair(options.stride),
    pads: [...pair(options.padding), ...pair(options.padding)],
    dilations: pair(options.dilation),
    group: options.groups,
    ...("outputPadding" in options && { output_padding: pair(options.outputPadding) }),
  });
}

/** An overhang becomes more padding, since runtimes differ on which last window `ceil_mode` keeps. */
function pool(x: string, { g, input, row }: NativeLayer, options: OptionsOf<"maxPool" | "avgPool">): string {
  const [size, strides, padding] = [options.size, options.stride ?? options.size, options.padding].map(pair);
  const overhang = eachAxis((axis) =>
    Math.max(0, (row[1 + axis] - 1) * strides[axis] + size[axis] - input.tensor.shape[1 + axis] - 2 * padding[axis]),
  );
  const pads = [...padding, ...eachAxis((axis) => padding[axis] + overhang[axis])];
  const attributes = { kernel_shape: size, strides, pads };
  if (options.type === "maxPool") return g.op("MaxPool", [x], attributes);
  const means = g.op("AveragePool", [x], { ...attributes, count_include_pad: 1 });
  if (overhang.every((amount) => amount === 0)) return means;
  const [down, across] = size.map((side, axis) =>
    t.range(row[1 + axis]).map((i) => (i === row[1 + axis] - 1 ? side / (side - overhang[axis]) : 1)),
  );
  const corrections = down.flatMap((a) => across.map((b) => a * b));
  return g.mul(means, g.constant("float32", corrections, row.slice(1)));
}

/** `gates` has, for each of ONNX's gates, its place among ours. ONNX also stacks both directions' tensors. */
function recurrent(
  op: string,
  gates: readonly number[],
  { g, exporter, name, model, input, row }: NativeLayer,
  options: OptionsOf<"rnn" | "lstm" | "gru">,
  attributes: Node["attributes"] = {},
): string {
  const { size, bidirectional, reverse, bias } = options;
  const suffixes = bidirectional ? ["_l0", "_l0_reverse"] : ["_l0"];
  const read = (part: string): Promise<Float32Array> =>
    concatChunks(model.file.chunks(model.network.ownerOf(`${name}.${part}`)));
  /** The `parts` of each direction in turn, each with its gates in this `order`. */
  const stack = (parts: readonly string[], order: readonly number[], ...rest: number[]): string =>
    g.initializer({
      name: `${name}.${parts[0]}.stacked`,
      type: "float32",
      shape: [suffixes.length, parts.length * order.length * size, ...rest],
      async values() {
        const saved = await Promise.all(suffixes.flatMap((suffix) => parts.map((part) => read(part + suffix))));
        const run = size * t.product(rest);
        return joinArrays(saved.flatMap((all) => order.map((gate) => all.subarray(gate * run, (gate + 1) * run))));
      },
    });

  const x = stepsOf(input);
  const hasPeepholes = options.type === "lstm" && options.peepholes;
  const operands = [
    exporter.emit(x),
    stack(["weight_ih"], gates, x.shape[2]),
    stack(["weight_hh"], gates, size),
    bias ? stack(["bias_ih", "bias_hh"], gates) : "",
    g.cast(exporter.emit(input.items.sequence!.lengths), "int32"),
    ...(hasPeepholes ? ["", "", stack(["weight_ci", "weight_co", "weight_cf"], [0])] : []),
  ];
  const direction = bidirectional ? "bidirectional" : reverse ? "reverse" : "forward";
  // [steps, directions, batch, size].
  const states = g.op(op, operands, { hidden_size: size, direction, ...attributes });
  return g.rows(g.transpose(states, [0, 2, 1, 3]), row);
}

export const nativeLayers: { readonly [Type in LayerOptions["type"]]?: Rule<OptionsOf<Type>> } = {
  conv: (...layer) => convolution("Conv", ...layer),
  convTranspose: (...layer) => convolution("ConvTranspose", ...layer),
  maxPool: pool,
  avgPool: pool,
  globalPool: (x, { g, row }, { mode }) =>
    g.rows(g.op(mode === "max" ? "GlobalMaxPool" : "GlobalAveragePool", [x]), row),
  lstm: (_, layer, options) => recurrent("LSTM", [0, 3, 1, 2], layer, options),
  gru: (_, layer, options) => recurrent("GRU", [1, 0, 2], layer, options, { linear_before_reset: 1 }),

  rnn(_, layer, options) {
    const activation = { tanh: "Tanh", relu: "Relu" }[options.nonlinearity];
    const activations = options.bidirectional ? [activation, activation] : [activation];
    return recurrent("RNN", [0], layer, options, { activations });
  },

  conv1d(_, layer, { size, dilation, causal, bias }) {
    const { g, exporter, input, row } = layer;
    const masked = t.where(perRow(input.items.validMask, input.tensor), input.tensor, 0);
    const x = exporter.emit(stepsOf({ ...input, tensor: masked }), [1, 2, 0]);
    const span = (size - 1) * dilation;
    const before = causal ? span : span >> 1;
    const window = { kernel_shape: [size], dilations: [dilation], pads: [before, span - before] };
    const y = g.op("Conv", [x, ...addWeights(layer, "weight", bias && "bias")], window);
    return g.rows(g.transpose(y, [2, 0, 1]), row);
  },

  patches(x, layer, { size, features, classToken }) {
    const { g } = layer;
    const window = { kernel_shape: pair(size), strides: pair(size) };
    const images = g.op("Conv", [x, ...addWeights(layer, "weight", "bias")], window);
    const tokens = g.rows(g.transpose(images, [2, 3, 0, 1]), [features]);
    if (!classToken) return tokens;
    const shape = g.op("Concat", [g.op("Shape", [x], { end: 1 }), [features]], { axis: 0 });
    return g.op("Concat", [g.op("Expand", [...addWeights(layer, "class_token"), shape]), tokens], { axis: 0 });
  },

  bilinearResize(x, { g, row }, { alignCorners }) {
    const sizes = g.op("Concat", [g.op("Shape", [x], { end: 1 }), row], { axis: 0 });
    const transformation = alignCorners ? "align_corners" : "half_pixel";
    return g.op("Resize", [x, "", "", sizes], { mode: "linear", coordinate_transformation_mode: transformation });
  },

  batchNorm(x, layer, { epsilon }) {
    const weights = addWeights(layer, "weight", "bias", "running_mean", "running_var");
    return layer.g.op("BatchNormalization", [x, ...weights], { epsilon: { float: epsilon } });
  },

  layerNorm(_, layer, { epsilon, bias }) {
    const { g, exporter, input } = layer;
    const operands = [exporter.emit(input.tensor), ...addWeights(layer, "weight", bias && "bias")];
    const y = g.op("LayerNormalization", operands, { epsilon: { float: epsilon } });
    return g.transpose(y, channelsFirstOrder(input.tensor));
  },

  // ONNX's LRN centres a window of an even size otherwise, and takes only images.
  localResponseNorm(x, { g, row }, { size, alpha, beta, k }) {
    const squares = g.rows(g.mul(x, x), [1, row[0], t.product(row.slice(1))]);
    const window = { kernel_shape: [size, 1], pads: [size >> 1, 0, (size - 1) >> 1, 0], count_include_pad: 1 };
    const energy = g.rows(g.op("AveragePool", [squares], window), row);
    return g.mul(x, g.op("Pow", [g.add(g.mul(energy, alpha), k), -beta]));
  },
};
