// Recurrent layers, with PyTorch's formulas, order of gates and tensor names. Each cell, one step's formula, makes two
// layers: one that runs over a sequence, and one that is a step of a recurrent group.

import { z } from "zod";
import * as t from "../../compute/index.js";
import { activations } from "../activations.js";
import { describeRow, flattenRows } from "../rows.js";
import { bias } from "./common.js";
import { count, defineLayer, type LayerContext, type ReceptiveField, scaledUniform } from "./layer.js";

interface CellInputs {
  /** All gates' parts from the input and from the first state, which is the output: [tokens, gates · size]. */
  readonly fromInput: t.Tensor;
  readonly fromState: t.Tensor;
  /** Their sum, which a GRU does not take. */
  readonly total: t.Tensor;
  /** Cuts one of those into its gates. These and the states are [tokens, size]. */
  readonly gatesOf: (all: t.Tensor) => t.Tensor[];
  readonly states: readonly t.Tensor[];
  /** A further parameter, [size]. */
  readonly vector: (name: string) => t.Tensor;
}

interface Cell {
  readonly gates: number;
  readonly states: number;
  advance(inputs: CellInputs): t.Tensor[];
}

const nonlinearity = z.enum(["tanh", "relu"]).default("tanh");
const peepholes = z.boolean().default(false).describe("Lets the gates see the cell, as Paddle's do.");

const rnnCell = (options: { nonlinearity: "tanh" | "relu" }): Cell => ({
  gates: 1,
  states: 1,
  advance: ({ total }) => [activations[options.nonlinearity](total)],
});

const lstmCell = (options: { peepholes: boolean }): Cell => ({
  gates: 4,
  states: 2,
  advance({ total, gatesOf, states: [, cell], vector }) {
    const [input, forget, candidate, output] = gatesOf(total);
    const open = (gate: t.Tensor, seen: t.Tensor, name: string): t.Tensor =>
      t.sigmoid(options.peepholes ? t.add(gate, t.mul(seen, vector(name))) : gate);
    const kept = t.mul(open(forget, cell, "weight_cf"), cell);
    const next = t.add(kept, t.mul(open(input, cell, "weight_ci"), t.tanh(candidate)));
    return [t.mul(open(output, next, "weight_co"), t.tanh(next)), next];
  },
});

const gruCell: Cell = {
  gates: 3,
  states: 1,
  advance({ fromInput, fromState, gatesOf, states: [state] }) {
    const [x, h] = [fromInput, fromState].map(gatesOf);
    const [reset, update] = [0, 1].map((gate) => t.sigmoid(t.add(x[gate], h[gate])));
    const candidate = t.tanh(t.add(x[2], t.mul(reset, h[2])));
    return [t.add(candidate, t.mul(update, t.sub(state, candidate)))];
  },
};

/**
 * The input's part of all steps, the sum and its gradient are the largest tensors of an `rnn` or an `lstm`, so they are kept in
 * 16 bits. Backward computes the gates again from the sum. The states stay in f32.
 */
function sumInF16(fromInput: t.Tensor, fromState: t.Tensor): t.Tensor {
  // The sum's gradient is rounded already, so both terms can share one copy of it.
  const rounded = t.withGradient(t.contiguous(t.roundToHalf(fromInput)), [fromInput], (gradient) => [gradient]);
  return t.contiguous(t.roundToHalf(t.add(rounded, fromState)));
}

/** The states after `x`. The names of the cell's tensors end in `suffix`. */
function advance(
  cell: Cell,
  [x, ...states]: readonly t.Tensor[],
  hasBias: boolean,
  layer: LayerContext,
  suffix = "",
): t.Tensor[] {
  const [tokens, size] = states[0].shape;
  if (states.some(({ shape }) => shape.length !== 2 || shape[1] !== size))
    layer.refuse("input", `expected flat states of one size, found ${states.map(describeRow).join(" and ")}`);
  const parameter = (name: string, ...shape: number[]): t.Tensor =>
    layer.parameter(name + suffix, shape, scaledUniform(size));
  const project = (from: t.Tensor, side: "ih" | "hh"): t.Tensor => {
    const y = t.matmulNT(from, parameter(`weight_${side}`, cell.gates * size, from.shape[1]));
    return hasBias ? t.add(y, parameter(`bias_${side}`, cell.gates * size)) : y;
  };
  const gatesOf = (all: t.Tensor): t.Tensor[] => {
    const gates = t.reshape(all, [tokens, cell.gates, size]);
    return t.range(cell.gates).map((gate) => t.reshape(t.slice(gates, 1, gate, 1), [tokens, size]));
  };
  const fromInput = project(flattenRows(x), "ih");
  const fromState = project(states[0], "hh");
  const total = layer.precision === "mixed" ? sumInF16(fromInput, fromState) : t.add(fromInput, fromState);
  return cell.advance({ fromInput, fromState, total, gatesOf, states, vector: (name) => parameter(name, size) });
}

const sequenceOptions = {
  size: count.describe("The size of the state, and of each direction's output."),
  reverse: z.boolean().default(false).describe("Reads each sequence from its end."),
  bidirectional: z
    .boolean()
    .default(false)
    .describe("Reads it both ways, with more tensors that end in `_reverse`, and joins the outputs."),
  bias,
};
type SequenceOptions = z.output<z.ZodObject<typeof sequenceOptions>>;

const overSequence = {
  takes: "sequence",
  tensors: "weight_ih_l0, weight_hh_l0, bias_ih_l0, bias_hh_l0",
  receptiveField: ({ reverse, bidirectional }: SequenceOptions): ReceptiveField => [
    [reverse ? 0 : -Infinity, reverse || bidirectional ? Infinity : 0],
  ],
} as const;

function runOverTime(cell: Cell, x: t.Tensor, options: SequenceOptions, layer: LayerContext): t.Tensor {
  const { size, bidirectional } = options;
  if (bidirectional && options.reverse) layer.refuse("reverse", "a bidirectional layer reads both ways already");
  const [tokens] = x.shape;
  const validMask = t.reshape(layer.validMask, [tokens, 1]);
  const shapes = t.range(cell.states).map(() => [tokens, size]);
  // Padding follows a sequence, so a state that is zero there is also the right start for reading in reverse.
  const direction = (reverse: boolean, suffix: string): t.Tensor =>
    t.scan({ steps: layer.sequence!.steps, reverse }, shapes, (states) =>
      advance(cell, [x, ...states], options.bias, layer, suffix).map((state) => t.where(validMask, state, 0)),
    )[0];
  if (!bidirectional) return direction(options.reverse, "_l0");
  const both = [direction(false, "_l0"), direction(true, "_l0_reverse")];
  const stacked = both.map((output) => t.reshape(output, [tokens, 1, size]));
  return t.reshape(t.concatenate(stacked, 1), [tokens, 2 * size]);
}

export const rnn = defineLayer({
  ...overSequence,
  type: "rnn",
  description: "Elman's recurrent layer, which gives each token's state.",
  options: { ...sequenceOptions, nonlinearity },
  build: ([x], layer, options) => runOverTime(rnnCell(options), x, options, layer),
});

export const lstm = defineLayer({
  ...overSequence,
  type: "lstm",
  description: "Long short-term memory. Peepholes add `weight_ci_l0`, `weight_cf_l0` and `weight_co_l0`.",
  options: { ...sequenceOptions, peepholes },
  build: ([x], layer, options) => runOverTime(lstmCell(options), x, options, layer),
});

export const gru = defineLayer({
  ...overSequence,
  type: "gru",
  description: "Gated recurrent unit.",
  options: sequenceOptions,
  build: ([x], layer, options) => runOverTime(gruCell, x, options, layer),
});

const steps = { inputs: ["x", "state"], tensors: "weight_ih, weight_hh, bias_ih, bias_hh" };

export const rnnStep = defineLayer({
  ...steps,
  type: "rnnStep",
  description: "One step of `rnn`, for a recurrent group.",
  options: { bias, nonlinearity },
  build: (inputs, layer, options) => advance(rnnCell(options), inputs, options.bias, layer)[0],
});

export const lstmStep = defineLayer({
  ...steps,
  type: "lstmStep",
  description: "One step of `lstm`, for a recurrent group. The new cell is LAYER.cell.",
  inputs: ["x", "state", "cell"],
  outputs: () => ["cell"],
  options: { bias, peepholes },
  build(inputs, layer, options) {
    const [state, cell] = advance(lstmCell(options), inputs, options.bias, layer);
    layer.output("cell", cell);
    return state;
  },
});

export const gruStep = defineLayer({
  ...steps,
  type: "gruStep",
  description: "One step of `gru`, for a recurrent group.",
  options: { bias },
  build: (inputs, layer, options) => advance(gruCell, inputs, options.bias, layer)[0],
});
