// A trained network's outputs for rows that need no label.

import * as t from "../compute/index.js";
import type { Batch, InputSpec } from "./batch.js";
import { collapse } from "./costs/index.js";
import { rowsOf } from "./evaluators/index.js";
import type { GradientMachine } from "./machine.js";
import { byStep, type Value } from "./rows.js";

/** One row's result. */
export interface RowOutput {
  /** The row's values or, for a sequence, each token's. For a classifier, these are the classes' probabilities. */
  readonly output: Float32Array | Float32Array[];
  /** The predicted class or, for a sequence, classes. For `multiLabel`, the labels that hold. */
  readonly choice?: number | number[];
  /** For a sequence, the input whose tokens these are. */
  readonly along?: string;
  /** The inputs that held an id for which a hash table has no row. */
  readonly unknown: readonly string[];
}

/** Returns a function that gives each row's prediction, or the output of one `layer`. */
export function predictor(
  machine: GradientMachine,
  rows: number,
  layer?: string,
): (batch: Batch, firstRow?: number) => Promise<RowOutput[]> {
  const [objective] = machine.network.objectives;
  let along: string | undefined;
  const forward = machine.forward(rows, layer === undefined ? objective.layers : [layer], (graph) => {
    const read = (): Value[] => {
      const { output, choice, symbols, items } = objective.build(graph);
      return [output, choice ?? symbols].flatMap((tensor) => (tensor ? { tensor, items } : []));
    };
    const values = layer === undefined ? read() : [graph.value(layer)];
    along = values[0].items.sequence?.input;
    return values;
  });
  return async (batch, firstRow) => {
    const unknownIn = t.range(batch.rows).map(() => new Set<string>());
    const [outputs, choices] = await forward(batch, firstRow, (input, indices) => {
      for (const row of rowsHolding(indices, machine.network.inputs[input], batch.values[input]))
        unknownIn[row].add(input);
    });
    const chosen = choices && rowsOf(choices);
    return rowsOf(outputs).map((values, row) => {
      const unknown = [...unknownIn[row]];
      if (!along && layer === undefined && objective.options.type === "multiLabel")
        return { output: values, choice: t.range(values.length).filter((label) => values[label] > 0.5), unknown };
      if (!along) return { output: values, choice: chosen?.[row][0], unknown };
      const { width } = outputs;
      const output = t.range(values.length / width).map((token) => values.subarray(token * width, (token + 1) * width));
      const choice = chosen && (objective.cost.aligns ? collapse(chosen[row]) : [...chosen[row]]);
      return { output, along, choice, unknown };
    });
  };
}

/** The row of each of some ids, which are given by their ascending indices among all the ids of an input. */
function rowsHolding(indices: readonly number[], spec: InputSpec, ids: Batch["values"][string]): number[] {
  if (!("starts" in ids)) return indices.map((place) => Math.floor(place / ((spec.type === "ids" && spec.count) || 1)));
  let row = 0;
  return indices.map((place) => {
    while (ids.starts[row + 1] <= place) row++;
    return row;
  });
}

/** For a network that generates: a function that gives the log probabilities at the last token of each row's label. */
export function lastTokenPredictor(machine: GradientMachine, rows: number): (batch: Batch) => Promise<Float32Array[]> {
  const [objective] = machine.network.objectives;
  const forward = machine.forward(rows, objective.layers, (graph) => {
    const { logProbabilities, items } = objective.build(graph);
    const sequence = items.sequence!;
    const last = t.sum(byStep(t.where(sequence.isLast, logProbabilities!, 0), sequence), [0]);
    return [{ tensor: t.reshape(last, last.shape.slice(1)), items: graph.feed.rows }];
  });
  return async (batch) => rowsOf((await forward(batch))[0]);
}
