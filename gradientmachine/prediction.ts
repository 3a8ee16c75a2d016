// A trained network's outputs for rows that need no label.

import * as t from "../compute/index.js";
import type { Batch, InputSpec } from "./batch.js";
import { collapse } from "./costs/index.js";
import { type Column, rowsOf } from "./evaluators/index.js";
import type { Graph } from "./graph.js";
import type { GradientMachine } from "./machine.js";
import type { Objective, ObjectiveOutput } from "./objective.js";
import { byStep, type TimeAxis, type Value } from "./rows.js";
import { inOwnUnits, type Scaling } from "./scaling.js";

/** Doubles are only for estimates that float32 cannot tell apart. */
export type OutputValues = Float32Array | Float64Array;

/** What one head, or one layer, gives for a row. */
export interface HeadOutput {
  /**
   * The row's values or, for a sequence, each token's. For a classifier, these are the classes' probabilities. A mask is
   * the class numbers of each line of pixels.
   */
  readonly output: OutputValues | OutputValues[];
  /** The predicted class or, for a sequence, classes. For `multiLabel`, the labels that hold. */
  readonly choice?: number | number[];
  /** The input whose tokens these are, if they are an input's. */
  readonly along?: string;
}

/** One row's result, which begins with its first head's. */
export interface RowOutput extends HeadOutput {
  readonly heads: readonly HeadOutput[];
  /** The cost of a batch of this row alone, if it was asked for. Null if the row has no label. */
  readonly cost?: number | null;
  /** The inputs that held an id for which a hash table has no row. */
  readonly unknown: readonly string[];
}

/** Returns a function that gives each row's prediction, or the output of one `layer`. `withCost` needs the rows' labels. */
export function predictor(
  machine: GradientMachine,
  rows: number,
  layer?: string,
  withCost = false,
): (batch: Batch, firstRow?: number) => Promise<RowOutput[]> {
  const { network } = machine;
  const scored = withCost ? network.objectives : [];
  const layers = [
    ...(layer === undefined ? network.predictingLayers : [layer]),
    ...scored.flatMap((one) => one.layers),
  ];
  let parts: { head?: Objective; values: Value[]; scaling?: Scaling }[] = [];
  const forward = machine.forward(rows, layers, (graph) => {
    const built = new Map<Objective, ObjectiveOutput>();
    const outputOf = (objective: Objective): ObjectiveOutput =>
      built.get(objective) ?? built.set(objective, objective.build(graph)).get(objective)!;
    const valuesOf = (head: Objective): Value[] => {
      const { output, choice, symbols, mask, estimates, hostScaling, items } = outputOf(head);
      if (hostScaling) return [{ tensor: estimates!, items }];
      if (mask) return [{ tensor: mask, items }];
      return [output, choice ?? symbols].flatMap((tensor) => (tensor ? { tensor, items } : []));
    };
    parts =
      layer === undefined
        ? network.heads.map((head) => ({ head, values: valuesOf(head), scaling: outputOf(head).hostScaling }))
        : [{ values: [graph.value(layer)] }];
    const losses = scored.map((one) => ({ tensor: one.losses(graph, outputOf(one)), items: outputOf(one).items }));
    return [...parts.flatMap(({ values }) => values), ...losses];
  });
  return async (batch, firstRow) => {
    const unknownIn = t.range(batch.rows).map(() => new Set<string>());
    const onUnknown = (input: string, indices: readonly number[]): void => {
      for (const row of rowsHolding(indices, network.inputs[input], batch.values[input])) unknownIn[row].add(input);
    };
    const columns = await forward(batch, firstRow, { onUnknown });
    const byHead = parts.map(({ head, values, scaling }) =>
      outputsOf(columns.splice(0, values.length), values[0].items.sequence, head, scaling),
    );
    const losses = columns.map(rowsOf);
    const costOf = (row: number): number | null => {
      const totals = scored.map((one) => one.total(batch.values, [row]));
      if (totals.every((total) => total === 0)) return null;
      return t.sumOf(scored.map((one, i) => (one.options.weight * t.sumOf(losses[i][row])) / (totals[i] || 1)));
    };
    return unknownIn.map((unknown, row) => {
      const heads = byHead.map((outputs) => outputs[row]);
      const { output, choice, along } = heads[0];
      return { output, choice, along, heads, cost: withCost ? costOf(row) : undefined, unknown: [...unknown] };
    });
  };
}

/** `scaling` is given for outputs that are still scaled. */
function outputsOf(
  [outputs, choices]: readonly Column[],
  sequence?: TimeAxis,
  head?: Objective,
  scaling?: Scaling,
): HeadOutput[] {
  const along = sequence?.isFixed ? undefined : sequence?.input;
  const chosen = choices && rowsOf(choices);
  return rowsOf(outputs).map((floats, row) => {
    if (head?.mask) return { output: linesOf(floats, head.mask.size, head.size) };
    const values = scaling ? Float64Array.from(floats, (value, i) => inOwnUnits(value, i, scaling)) : floats;
    if (!sequence && head?.options.type === "multiLabel")
      return { output: values, choice: t.range(values.length).filter((label) => values[label] > 0.5) };
    if (!sequence) return { output: values, choice: chosen?.[row][0] };
    const { width } = outputs;
    const output = t.range(values.length / width).map((token) => values.subarray(token * width, (token + 1) * width));
    return { output, along, choice: chosen && (head?.cost.aligns ? collapse(chosen[row]) : [...chosen[row]]) };
  });
}

/** A predicted mask. Logits that are not finite have no largest, and give NaN. */
function linesOf(choices: Float32Array, [height, width]: t.Pair, classes: number): Float32Array[] {
  const checked = choices.map((choice) => (choice < classes ? Math.abs(choice) : NaN));
  return t.range(height).map((y) => checked.subarray(y * width, (y + 1) * width));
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

/** For a network that generates: the log probabilities at the last token of each row's label, [rows, classes]. */
export function lastLogProbabilities(objective: Objective, graph: Graph): t.Tensor {
  const { logProbabilities, items } = objective.build(graph);
  const sequence = items.sequence!;
  const last = t.sum(byStep(t.where(sequence.isLast, logProbabilities!, 0), sequence), [0]);
  return t.reshape(last, last.shape.slice(1));
}

/** A function that gives the `lastLogProbabilities` of a batch. */
export function lastTokenPredictor(machine: GradientMachine, rows: number): (batch: Batch) => Promise<Float32Array[]> {
  const [objective] = machine.network.objectives;
  const forward = machine.forward(rows, objective.layers, (graph) => [
    { tensor: lastLogProbabilities(objective, graph), items: graph.feed.rows },
  ]);
  return async (batch) => rowsOf((await forward(batch))[0]);
}
