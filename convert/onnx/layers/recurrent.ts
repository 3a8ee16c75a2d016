// Recurrent layers, as ONNX's own operators. Those order their gates otherwise, and stack both directions' tensors.

import { joinArrays, product } from "../../../compute/index.js";
import type { Node } from "../protobuf.js";
import { type Value, widthOf } from "../values.js";
import type { Exporters, Layer, OptionsOf } from "./layer.js";

interface Cell {
  readonly op: string;
  /** For each of ONNX's gates, its place among ours. */
  readonly gates: readonly number[];
  readonly attributes?: Node["attributes"];
  readonly peepholes?: boolean;
}

function sweep(cell: Cell, x: Value, options: OptionsOf<"rnn" | "lstm" | "gru">, { g, weights, row }: Layer): string {
  const { size, bidirectional, reverse, bias } = options;
  const suffixes = bidirectional ? ["_l0", "_l0_reverse"] : ["_l0"];
  /** The `parts` of each direction in turn, each with its gates in ONNX's order. */
  const stacked = (parts: readonly string[], gates: readonly number[], ...rest: number[]): string =>
    weights.derived(parts[0], "stacked", [suffixes.length, parts.length * gates.length * size, ...rest], async () => {
      const saved = await Promise.all(suffixes.flatMap((suffix) => parts.map((part) => weights.read(part + suffix))));
      const run = size * product(rest);
      return joinArrays(saved.flatMap((values) => gates.map((gate) => values.subarray(gate * run, (gate + 1) * run))));
    });

  const sequence = x.sequence!;
  const operands = [
    g.transpose(sequence.byRow(x.tensor, [widthOf(x)]), 1, 0, 2),
    stacked(["weight_ih"], cell.gates, widthOf(x)),
    stacked(["weight_hh"], cell.gates, size),
    bias ? stacked(["bias_ih", "bias_hh"], cell.gates) : "",
    g.cast(sequence.lengths, "int32"),
    ...(cell.peepholes ? ["", "", stacked(["weight_ci", "weight_co", "weight_cf"], [0])] : []),
  ];
  const direction = bidirectional ? "bidirectional" : reverse ? "reverse" : "forward";
  // [steps, directions, batch, size].
  const states = g.op(cell.op, operands, { hidden_size: size, direction, ...cell.attributes });
  return g.rows(g.transpose(states, 2, 0, 1, 3), row);
}

export const recurrent: Exporters = {
  rnn([x], options, layer) {
    const activation = { tanh: "Tanh", relu: "Relu" }[options.nonlinearity];
    const activations = options.bidirectional ? [activation, activation] : [activation];
    return sweep({ op: "RNN", gates: [0], attributes: { activations } }, x, options, layer);
  },

  lstm: ([x], options, layer) =>
    sweep({ op: "LSTM", gates: [0, 3, 1, 2], peepholes: options.peepholes }, x, options, layer),

  gru: ([x], options, layer) =>
    sweep({ op: "GRU", gates: [1, 0, 2], attributes: { linear_before_reset: 1 } }, x, options, layer),
};
