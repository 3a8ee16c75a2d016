// Scores a network on labelled rows: its cost, and each of its evaluators.

import * as t from "../compute/index.js";
import { type Batch, isSequence } from "./batch.js";
import { type Column, itemWeights, rowsOf, sumOf } from "./evaluators/index.js";
import type { ForwardStep, GradientMachine } from "./machine.js";
import type { Network } from "./network.js";
import type { Value } from "./rows.js";

/** The cost, as `cost`, and each evaluator's score. One that has no meaning on these rows is null. */
export type Scores = Record<string, number | null>;

type Batches = AsyncIterable<Batch> | Iterable<Batch>;

/** For each row or token that a classifier was scored on: its class, the one predicted and, if there are two, the second's margin. */
export interface Decisions {
  readonly actual: Float32Array;
  readonly predicted: Float32Array;
  readonly margins?: Float32Array;
  /** The rows' weights, if the cost has a `rowWeight`. All are above 0. */
  readonly weights?: Float64Array;
}

/**
 * Returns a function that scores all the rows of some batches, each of at most `rows`. If the first cost predicts a
 * `class` input, `onDecisions` gets its predictions each time.
 */
export function scorer(
  machine: GradientMachine,
  rows: number,
  onDecisions?: (decisions: Decisions) => void,
): (batches: Batches) => Promise<Scores> {
  const { objectives, evaluators } = machine.network;
  // Each objective's losses, then for each evaluator what it observes and its label, then the decisions.
  const forward = machine.forward(rows, undefined, (graph) => {
    const costOutputs = objectives.map((objective) => objective.build(graph));
    const data = evaluators.flatMap(({ objective, definition, options }): Value[] => {
      const costOutput = costOutputs[objectives.indexOf(objective)];
      const label = objective.labelIn(graph);
      return [{ tensor: definition.observe(costOutput, label.tensor, options)!, items: costOutput.items }, label];
    });
    const [first] = objectives;
    const [{ choice, score: margin, items }] = costOutputs;
    const decisions =
      onDecisions && choice && first.label.type === "class"
        ? [first.labelIn(graph), ...[choice, margin].flatMap((tensor) => (tensor ? { tensor, items } : []))]
        : [];
    return [
      ...costOutputs.map((costOutput, i) => ({
        tensor: objectives[i].losses(graph, costOutput),
        items: costOutput.items,
      })),
      ...data,
      ...decisions,
    ];
  });
  return (batches) => score(machine.network, forward, batches, onDecisions);
}

async function score(
  { inputs, objectives, evaluators }: Network,
  forward: ForwardStep,
  batches: Batches,
  onDecisions?: (decisions: Decisions) => void,
): Promise<Scores> {
  const costs = objectives.map(() => ({ sum: 0, total: 0 }));
  const rowWeights = objectives.map(({ options }): number[] | undefined =>
    options.rowWeight === undefined ? undefined : [],
  );
  const seen = evaluators.map(() => ({ observed: [] as Column[], label: [] as Column[], groups: [] as number[] }));
  const decided: Column[][] = [];
  let done = 0;
  for await (const batch of batches) {
    const columns = await forward(batch, done);
    for (const [i, cost] of costs.entries()) {
      cost.sum += sumOf(columns[i].values);
      cost.total += objectives[i].total(batch.values, t.range(batch.rows));
      for (let row = 0; row < batch.rows; row++) rowWeights[i]?.push(objectives[i].weightOf(batch.values, row));
    }
    for (const [i, { options }] of evaluators.entries()) {
      const [observed, label] = columns.slice(costs.length + 2 * i);
      seen[i].observed.push(observed);
      seen[i].label.push(label);
      const group = "group" in options ? options.group : undefined;
      if (group === undefined) continue;
      const spec = inputs[group];
      const ids = batch.values[group] as t.HostArray;
      // A number holds 53 of a key's bits, which is plenty to keep groups apart.
      const isKey = spec.type === "ids" && spec.keyColumns;
      for (let row = 0; row < batch.rows; row++)
        seen[i].groups.push(isKey ? ids[2 * row] + (t.hashWords(0, ids[2 * row + 1]) >>> 11) * 2 ** 32 : ids[row]);
    }
    for (const [i, column] of columns.slice(costs.length + 2 * evaluators.length).entries())
      (decided[i] ??= []).push(column);
    done += batch.rows;
  }
  if (decided.length > 0) {
    const [weights] = rowWeights;
    const [actual, predicted, margins] = decided.map((parts) => counted(joined(parts), weights));
    onDecisions?.({
      actual: actual.values,
      predicted: predicted.values,
      margins: margins?.values,
      weights: weights && itemWeights(actual, weights.filter(Boolean)),
    });
  }

  const scores = evaluators.map(({ name, objective, definition, options }, i) => {
    const weights = rowWeights[objectives.indexOf(objective)];
    const { observed, label, groups } = seen[i];
    const data = {
      observed: counted(joined(observed), weights),
      label: counted(joined(label), weights),
      scaling: objective.scaling,
      weights: weights?.filter(Boolean),
      groups: groups.length > 0 ? groups.filter((_, row) => weights?.[row] !== 0) : undefined,
      isOfTokens: isSequence(objective.label),
      size: objective.size,
      names: objective.classNames,
      isAligned: objective.cost.aligns,
    };
    const value = definition.score(data, options);
    return [name, value === undefined || Number.isNaN(value) ? null : value] as const;
  });
  const cost = sumOf(costs.map(({ sum, total }, i) => (objectives[i].options.weight * sum) / (total || 1)));
  return { cost, ...Object.fromEntries(scores) };
}

function joined(parts: readonly Column[]): Column {
  const starts = [0];
  for (const part of parts) {
    const before = starts.at(-1)!;
    for (const end of part.starts.subarray(1)) starts.push(before + end);
  }
  return {
    values: t.joinArrays(parts.map(({ values }) => values)),
    starts: Uint32Array.from(starts),
    width: parts[0]?.width ?? 1,
  };
}

/** A column without its rows of weight 0. */
function counted(column: Column, weights?: readonly number[]): Column {
  if (!weights?.includes(0)) return column;
  const rows = rowsOf(column).filter((_, row) => weights[row] > 0);
  const starts = new Uint32Array(rows.length + 1);
  rows.forEach(({ length }, row) => (starts[row + 1] = starts[row] + length / column.width));
  return { values: t.joinArrays(rows), starts, width: column.width };
}
