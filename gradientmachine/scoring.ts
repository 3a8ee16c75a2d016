// Scores a network on labelled rows: its cost, and each of its evaluators.

import * as t from "../compute/index.js";
import { sumOf } from "../compute/index.js";
import { joinArrays } from "../util/index.js";
import { type Batch, isSequence, keyAt, type SlicePosition } from "./batch.js";
import { type Column, groupOf, itemWeights, type RankedRow, rowsOf } from "./evaluators/index.js";
import type { Graph } from "./graph.js";
import type { ForwardStep, GradientMachine } from "./machine.js";
import type { Objective, ObjectiveOutput } from "./objective.js";
import type { Value } from "./rows.js";
import { inOwnUnits } from "./scaling.js";

/** The cost, as `cost`, and each evaluator's score. One that has no meaning on these rows is null. */
export type Scores = Record<string, number | null>;

type Batches = AsyncIterable<Batch> | Iterable<Batch>;

/**
 * For each row or token that a head was scored on: its class, the one predicted and, if there are two, the second's
 * margin. For a regression: each value and its estimate, in their own units.
 */
export interface Decisions {
  readonly actual: Float32Array;
  readonly predicted: Float32Array;
  readonly margins?: Float32Array;
  /** The rows' weights, if they have any. All are above 0. */
  readonly weights?: Float64Array;
}

/** What scoring needs to know besides the rows themselves. */
export interface ScoringContext {
  /** Whether the rows are from the training files, and so have only the negatives that a cost says were kept. */
  readonly isFromTraining?: boolean;
  /** These two are for a retrieval cost. */
  readonly shareOf?: SlicePosition["shareOf"];
  readonly rank?: (batch: Batch, firstRow: number) => Promise<RankedRow[]>;
}

/** What scoring needs of one batch. It can be cloned to another process. */
export interface Observation {
  /** The index of the batch's first row among all. */
  readonly firstRow: number;
  /** For each objective: the summed losses, their divisor, and the rows' weights if it has any. */
  readonly costs: readonly { sum: number; total: number; weights?: number[] }[];
  /** For each evaluator: what it observes, its label, and each row's group if it has those. */
  readonly evaluated: readonly Evaluated[];
  /** For each head, the columns of its `Decisions`, if any. */
  readonly decided: readonly (readonly Column[])[];
}

interface Evaluated {
  readonly observed: Column;
  readonly label: Column;
  readonly groups: number[];
}

/** The most values of a regression that gets `Decisions`. A larger label is an image or a signal. */
const MAX_DECIDED_VALUES = 64;

export class Scorer {
  readonly #forward: ForwardStep;
  /** The number of columns that a forward step gives for each objective, then each evaluator, then each head. */
  #counts: number[] = [];

  /** A batch has at most `rows`. `onDecisions` gets the predictions of each head that is a classifier or a regression. */
  constructor(
    private readonly machine: GradientMachine,
    rows: number,
    private readonly onDecisions?: (decisions: Decisions, head: Objective) => void,
  ) {
    const { objectives, evaluators, heads } = machine.network;
    this.#forward = machine.forward(rows, undefined, (graph) => {
      const outputs = new Map(objectives.map((objective) => [objective, objective.build(graph)]));
      const losses = Array.from(outputs, ([objective, output]) => [
        { tensor: objective.losses(graph, output), items: output.items },
      ]);
      const evaluated = evaluators.map(({ objective, definition, options }): Value[] => {
        const output = outputs.get(objective)!;
        const label = objective.labelIn(graph);
        const tensor = definition.observe?.(output, label.tensor, options);
        const observed = tensor && { tensor, items: output.items };
        // A mask's pixels are counted on the device, and never reach the host.
        return observed ? [observed, objective.mask ? observed : label] : [];
      });
      const decided = heads.map((head) => (onDecisions ? decisionsIn(graph, head, outputs.get(head)!) : []));
      const parts = [...losses, ...evaluated, ...decided];
      this.#counts = parts.map(({ length }) => length);
      return parts.flat();
    });
  }

  async observe(batch: Batch, firstRow: number, context: ScoringContext = {}): Promise<Observation> {
    const { inputs, objectives, evaluators } = this.machine.network;
    const { values, unshuffled = values } = batch;
    const columns = await this.#forward(batch, firstRow, context);
    const parts = this.#counts.map((count) => columns.splice(0, count));
    const rows = t.range(batch.rows);

    const costs = parts.splice(0, objectives.length).map(([losses], i) => {
      const objective = objectives[i];
      const copiesOf = context.isFromTraining ? objective.samplingWeightOf : undefined;
      const weightOf = (row: number): number => objective.weightOf(values, row) * (copiesOf?.(values, row) ?? 1);
      const weights = objective.hasRowWeights || copiesOf ? rows.map(weightOf) : undefined;
      if (!copiesOf) return { sum: sumOf(losses.values), total: objective.total(values, rows), weights };
      const sum = sumOf(rows.map((row) => copiesOf(values, row) * losses.values[row]));
      return { sum, total: sumOf(rows.map((row) => copiesOf(values, row) * objective.total(values, [row]))), weights };
    });
    const ranked = context.rank && asEvaluated(await context.rank(batch, firstRow));
    const evaluated = parts.splice(0, evaluators.length).map(([observed, label], i): Evaluated => {
      if (!evaluators[i].definition.observe) return ranked!;
      const mask = evaluators[i].objective.scoredTokensIn(values, batch.rows);
      if (mask) return { observed: scoredTokens(observed, mask), label: scoredTokens(label, mask), groups: [] };
      const group = groupOf(evaluators[i]);
      const groups = group === undefined ? [] : rows.map((row) => keyAt(inputs[group], unshuffled[group], row));
      return { observed, label, groups };
    });
    return { firstRow, costs, evaluated, decided: parts };
  }

  /** Observes those of the batches that `isOwn` chooses by number. */
  async observeAll(
    batches: Batches,
    context?: ScoringContext,
    isOwn: (batch: number) => boolean = () => true,
  ): Promise<Observation[]> {
    const observations: Observation[] = [];
    let firstRow = 0;
    let number = 0;
    for await (const batch of batches) {
      if (isOwn(number++)) observations.push(await this.observe(batch, firstRow, context));
      firstRow += batch.rows;
    }
    return observations;
  }

  async scoreAll(batches: Batches, context?: ScoringContext): Promise<Scores> {
    return this.score(await this.observeAll(batches, context));
  }

  /** The observations must be in the order of their rows. */
  score(observations: readonly Observation[]): Scores {
    const { objectives, evaluators, heads } = this.machine.network;
    const rowWeights = new Map(
      objectives.map((objective, i) => [
        objective,
        observations.at(0)?.costs[i].weights && observations.flatMap(({ costs }) => costs[i].weights!),
      ]),
    );
    const columnOf = (part: (observation: Observation) => Column, objective: Objective): Column =>
      withoutZeroWeights(joinColumns(observations.map(part)), rowWeights.get(objective));

    for (const [i, head] of heads.entries()) {
      const columns = observations.at(0)?.decided[i].map((_, j) => columnOf(({ decided }) => decided[i][j], head));
      if (columns?.length) this.onDecisions!(decisionsOf(columns, head, rowWeights.get(head)), head);
    }

    const scores = evaluators.flatMap(({ name, objective, definition, options }, i) => {
      const weights = rowWeights.get(objective);
      const groups = observations.flatMap(({ evaluated }) => evaluated[i].groups);
      const data = {
        observed: columnOf(({ evaluated }) => evaluated[i].observed, objective),
        label: columnOf(({ evaluated }) => evaluated[i].label, objective),
        scaling: objective.scaling,
        weights: weights?.filter(Boolean),
        groups: groups.length > 0 ? groups.filter((_, row) => weights?.[row] !== 0) : undefined,
        isOfTokens: isSequence(objective.label),
        isOfPixels: objective.mask !== undefined,
        size: objective.size,
        names: objective.classNames,
        columns: objective.columns,
        isAligned: objective.cost.aligns,
      };
      const parts = definition.parts?.(data, options).map(([part, value]) => [`${name}.${part}`, value] as const);
      return [[name, definition.score(data, options)] as const, ...(parts ?? [])];
    });
    const costs = objectives.map((objective, i) => {
      const [sum, total] = (["sum", "total"] as const).map((part) =>
        sumOf(observations.map(({ costs }) => costs[i][part])),
      );
      return { objective, total, weighted: (objective.options.weight * sum) / (total || 1), own: sum / total };
    });
    const headCosts = costs.flatMap(({ objective, own }) =>
      heads.length > 1 && heads.includes(objective) ? [[`${objective.name}.cost`, own] as const] : [],
    );
    const named = [...scores, ...headCosts].map(
      ([name, value]) => [name, value === undefined || Number.isNaN(value) ? null : value] as const,
    );
    const isUnlabelled = costs.every(({ objective, total }) => total === 0 && objective.isOptional);
    return { cost: isUnlabelled ? null : sumOf(costs.map(({ weighted }) => weighted)), ...Object.fromEntries(named) };
  }
}

function decisionsIn(graph: Graph, head: Objective, { choice, score, estimates, items }: ObjectiveOutput): Value[] {
  const isRegression = estimates && head.size <= MAX_DECIDED_VALUES;
  const tensors = choice && head.label.type === "class" ? [choice, score] : isRegression ? [estimates] : [];
  return tensors.length > 0
    ? [head.labelIn(graph), ...tensors.flatMap((tensor) => (tensor ? { tensor, items } : []))]
    : [];
}

function decisionsOf([actual, predicted, margins]: readonly Column[], head: Objective, weights?: number[]): Decisions {
  const unscaled = ({ values }: Column): Float32Array =>
    head.scaling ? values.map((value, i) => inOwnUnits(value, i, head.scaling)) : values;
  return {
    actual: unscaled(actual),
    predicted: unscaled(predicted),
    margins: margins?.values,
    weights: weights && itemWeights(actual, weights.filter(Boolean)),
  };
}

function asEvaluated(rows: readonly RankedRow[]): Evaluated {
  const starts = Uint32Array.from(t.range(rows.length + 1));
  const columnOf = (key: "rank" | "item"): Column => ({
    values: Float32Array.from(rows, (row) => row[key]),
    starts,
    width: 1,
  });
  return { observed: columnOf("rank"), label: columnOf("item"), groups: rows.map(({ list }) => list) };
}

function joinColumns(parts: readonly Column[]): Column {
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

/** A column without its tokens of type 0. */
function scoredTokens({ values, starts, width }: Column, mask: t.HostArray): Column {
  const before = [0];
  for (const isScored of mask) before.push(before.at(-1)! + isScored);
  const kept = values.filter((_, i) => mask[Math.floor(i / width)] === 1);
  return { values: kept, starts: starts.map((token) => before[token]), width };
}

/** A column without its rows of weight 0. */
function withoutZeroWeights(column: Column, weights?: readonly number[]): Column {
  if (!weights?.includes(0)) return column;
  const rows = rowsOf(column).filter((_, row) => weights[row] > 0);
  const starts = new Uint32Array(rows.length + 1);
  rows.forEach(({ length }, row) => (starts[row + 1] = starts[row] + length / column.width));
  return { values: joinArrays(rows), starts, width: column.width };
}
