// Recurrent layers, with PyTorch's formulas, order of gates and tensor names. Each is a cell: one step's formula.

import { z } from "zod";
import * as t from "../../compute/index.js";
import { count, defineLayer, type LayerContext, scaledUniform } from "./layer.js";

const sweepOptions = {
  size: count.describe("The size of the state, and of each direction's output."),
  reverse: z.boolean().default(false).describe("Reads each sequence from its end."),
  bidirectional: z.boolean().default(false).describe("Reads it both ways, and joins the outputs."),
  bias: z.boolean().default(true),
};

/** All are [tokens, size]. Each gate has a part from the input and one from the first state, which is the output. */
interface CellInputs {
  readonly fromInput: t.Tensor[];
  readonly fromState: t.Tensor[];
  readonly states: t.Tensor[];
  /** A further parameter of this direction, [size]. */
  readonly vector: (name: string) => t.Tensor;
}

interface Cell {
  readonly gates: number;
  readonly states: number;
  advance(inputs: CellInputs): t.Tensor[];
}

function sweep(
  x: t.Tensor,
  options: z.output<z.ZodObject<typeof sweepOptions>>,
  layer: LayerContext,
  cell: Cell,
): t.Tensor {
  const { size, bias, bidirectional } = options;
  if (bidirectional && options.reverse) layer.refuse("reverse", "a bidirectional layer reads both ways already");
  const [tokens] = x.shape;
  const present = t.reshape(layer.present, [tokens, 1]);

  const direction = (reverse: boolean, suffix: string): t.Tensor => {
    const parameter = (name: string, ...shape: number[]): t.Tensor =>
      layer.parameter(`${name}_l0${suffix}`, shape, scaledUniform(size));
    const project = (from: t.Tensor, side: "ih" | "hh"): t.Tensor[] => {
      const product = t.inner(from, parameter(`weight_${side}`, cell.gates * size, from.shape[1]));
      const gates = t.reshape(bias ? t.add(product, parameter(`bias_${side}`, cell.gates * size)) : product, [
        tokens,
        cell.gates,
        size,
      ]);
      return t.range(cell.gates).map((gate) => t.reshape(t.slice(gates, 1, gate, 1), [tokens, size]));
    };
    const fromInput = project(x, "ih");
    const shapes = t.range(cell.states).map(() => [tokens, size]);
    const [output] = t.recur({ steps: layer.sequence!.steps, reverse }, shapes, (states) => {
      const next = cell.advance({
        fromInput,
        fromState: project(states[0], "hh"),
        states,
        vector: (name) => parameter(name, size),
      });
      // Padding follows a sequence, so a state that is zero there is also the right start for reading in reverse.
      return next.map((state) => t.where(present, state, 0));
    });
    return output;
  };
  if (!bidirectional) return direction(options.reverse, "");
  const both = [direction(false, ""), direction(true, "_reverse")].map((output) =>
    t.reshape(output, [tokens, 1, size]),
  );
  return t.reshape(t.concatenate(both, 1), [tokens, 2 * size]);
}

export const rnn = defineLayer({
  type: "rnn",
  description: "Elman's recurrent layer.",
  options: { ...sweepOptions, nonlinearity: z.enum(["tanh", "relu"]).default("tanh") },
  takes: "sequence",
  build: ([x], options, layer) =>
    sweep(x, options, layer, {
      gates: 1,
      states: 1,
      advance: ({ fromInput, fromState }) => [
        (options.nonlinearity === "relu" ? t.relu : t.tanh)(t.add(fromInput[0], fromState[0])),
      ],
    }),
});

export const lstm = defineLayer({
  type: "lstm",
  description: "Long short-term memory.",
  options: {
    ...sweepOptions,
    peepholes: z.boolean().default(false).describe("Lets the gates see the cell, as Paddle's do."),
  },
  takes: "sequence",
  build: ([x], options, layer) =>
    sweep(x, options, layer, {
      gates: 4,
      states: 2,
      advance({ fromInput, fromState, states: [, cell], vector }) {
        const [input, forget, candidate, output] = fromInput.map((part, gate) => t.add(part, fromState[gate]));
        const open = (gate: t.Tensor, seen: t.Tensor, name: string): t.Tensor =>
          t.sigmoid(options.peepholes ? t.add(gate, t.mul(seen, vector(name))) : gate);
        const kept = t.mul(open(forget, cell, "weight_cf"), cell);
        const next = t.add(kept, t.mul(open(input, cell, "weight_ci"), t.tanh(candidate)));
        return [t.mul(open(output, next, "weight_co"), t.tanh(next)), next];
      },
    }),
});

export const gru = defineLayer({
  type: "gru",
  description: "Gated recurrent unit.",
  options: sweepOptions,
  takes: "sequence",
  build: ([x], options, layer) =>
    sweep(x, options, layer, {
      gates: 3,
      states: 1,
      advance({ fromInput, fromState, states: [state] }) {
        const [reset, update] = [0, 1].map((gate) => t.sigmoid(t.add(fromInput[gate], fromState[gate])));
        const candidate = t.tanh(t.add(fromInput[2], t.mul(reset, fromState[2])));
        return [t.add(candidate, t.mul(update, t.sub(state, candidate)))];
      },
    }),
});
