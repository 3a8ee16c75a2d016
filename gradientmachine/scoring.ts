// Scores a network on labelled rows: its cost, and each of its evaluators.

import * as t from "../compute/index.js";
import { sumOf } from "../compute/index.js";
import { joinArrays } from "../util/index.js";
import { type Batch, isSequence } from "./batch.js";
import { type Column, itemWeights, rowsOf } from "./evaluators/index.js";
import type { ForwardStep, GradientMachine } from "./machine.js";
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

/** What scoring needs of one batch. It can be cloned to another process. */
export interface Observation {
  /** The index of the batch's first row among all. */
  readonly firstRow: number;
  /** For each objective: the summed losses, their divisor, and the rows' weights if it has a `rowWeight`. */
  readonly costs: readonly { sum: number; total: number; weights?: number[] }[];
  /** For each evaluator: what it observes, its label, and each row's group if it has those. */
  readonly evaluated: readonly { observed: Column; label: Column; groups: number[] }[];
  /** The columns of `Decisions`, if any. */
  readonly decided: readonly Column[];
}

export class Scorer {
  readonly #forward: ForwardStep;

  /** A batch has at most `rows`. If the first cost predicts a `class` input, `onDecisions` gets its predictions. */
  constructor(
    private readonly machine: GradientMachine,
    rows: number,
    private readonly onDecisions?: (decisions: Decisions) => void,
  ) {
    const { objectives, evaluators } = machine.network;
    // Each objective's losses, then for each evaluator what it observes and its label, then the decisions.
    this.#forward = machine.forward(rows, undefined, (graph) => {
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
  }

  async observe(batch: Batch, firstRow: number): Promise<Observation> {
    const { inputs, objectives, evaluators } = this.machine.network;
    const columns = await this.#forward(batch, firstRow);
    const rows = t.range(batch.rows);
    const costs = objectives.map((objective, i) => ({
      sum: sumOf(columns[i].values),
      total: objective.total(batch.values, rows),
      weights:
        objective.options.rowWeight === undefined
          ? undefined
          : rows.map((row) => objective.weightOf(batch.values, row)),
    }));
    const evaluated = evaluators.map(({ options }, i) => {
      const [observed, label] = columns.slice(costs.length + 2 * i);
      const group = "group" in options ? options.group : undefined;
      if (group === undefined) return { observed, label, groups: [] };
      const spec = inputs[group];
      const ids = batch.values[group] as t.HostArray;
      // A number holds 53 of a key's bits, which is plenty to keep groups apart.
      const isKey = spec.type === "ids" && spec.keyColumns;
      const groups = rows.map((row) =>
        isKey ? ids[2 * row] + (t.hashWords(0, ids[2 * row + 1]) >>> 11) * 2 ** 32 : ids[row],
      );
      return { observed, label, groups };
    });
    return { firstRow, costs, evaluated, decided: columns.slice(costs.length + 2 * evaluators.length) };
  }

  /** Observes those of the batches that `isOwn` chooses by number. */
  async observeAll(batches: Batches, isOwn: (batch: number) => boolean = () => true): Promise<Observation[]> {
    const observations: Observation[] = [];
    let firstRow = 0;
    let number = 0;
    for await (const batch of batches) {
      if (isOwn(number++)) observations.push(await this.observe(batch, firstRow));
      firstRow += batch.rows;
    }
    return observations;
  }

  async scoreAll(batches: Batches): Promise<Scores> {
    return this.score(await this.observeAll(batches));
  }

  /** The observations must be in the order of their rows. */
  score(observations: readonly Observation[]): Scores {
    const { objectives, evaluators } = this.machine.network;
    const rowWeights = objectives.map(({ options }, i) =>
      options.rowWeight === undefined ? undefined : observations.flatMap(({ costs }) => costs[i].weights!),
    );
    const columnOf = (part: (observation: Observation) => Column, weights?: readonly number[]): Column =>
      counted(joined(observations.map(part)), weights);
    if (observations.at(0)?.decided.length) {
      const [weights] = rowWeights;
      const [actual, predicted, margins] = observations[0].decided.map((_, i) =>
        columnOf(({ decided }) => decided[i], weights),
      );
      this.onDecisions?.({
        actual: actual.values,
        predicted: predicted.values,
        margins: margins?.values,
        weights: weights && itemWeights(actual, weights.filter(Boolean)),
      });
    }

    const scores = evaluators.map(({ name, objective, definition, options }, i) => {
      const weights = rowWeights[objectives.indexOf(objective)];
      const groups = observations.flatMap(({ evaluated }) => evaluated[i].groups);
      const data = {
        observed: columnOf(({ evaluated }) => evaluated[i].observed, weights),
        label: columnOf(({ evaluated }) => evaluated[i].label, weights),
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
    const costs = objectives.map(({ options }, i) => {
      const [sum, total] = (["sum", "total"] as const).map((part) =>
        sumOf(observations.map(({ costs }) => costs[i][part])),
      );
      return (options.weight * sum) / (total || 1);
    });
    return { cost: sumOf(costs), ...Object.fromEntries(scores) };
  }
}

function joined(parts: readonly Column[]): Column {
  const starts = [0];
  for (const part of parts) {
    const before = starts.at(-1)!;
    for (const end of part.starts.subarray(1)) starts.push(before + end);
  }
  return {
    values: joinArrays(parts.map(({ values }) => values)),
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
  return { values: joinArrays(rows), starts, width: column.width };
}
