// Traces each custom layer and cost by itself, for a digest of its formula and to check that its rows are independent.

import * as t from "../compute/index.js";
import { ModelError, type Path } from "./errors.js";
import type { Graph } from "./graph.js";
import { rowSize } from "./layers/common.js";
import { type LayerCode, runCustom } from "./layers/custom.js";
import type { Objective } from "./objective.js";
import { type LayerNode, layerNodesIn, type Node } from "./wiring.js";

/** Saved digests are of formulas on this many rows, so it may never change. */
const DIGEST_ROWS = 3;
/** A second row count, which lets a formula that groups rows show it. */
const EVEN_ROWS = 8;

/** One run of a formula. The `sources` are what differs from row to row, with the inputs first. */
interface Trace {
  readonly sources: readonly t.Tensor[];
  readonly results: readonly t.Tensor[];
  readonly drawsNoise?: boolean;
}

/** Traces one form of a formula, whose code it calls through `run`. */
type Tracer = (run: (formula: () => unknown) => t.Tensor) => Trace;

export interface CustomUse {
  /** The key of its digest in a saved model, such as "layer gate" or "the loss of cost 0". */
  readonly key: string;
  readonly definition: string;
  /** A loss is not needed for prediction. */
  readonly isLoss?: boolean;
  /** The formula traced on a few rows, in training and then outside it. Undefined if tracing fails. */
  readonly traces?: readonly Trace[];
  /** Why it can only give wrong results, if so. */
  readonly fault?: ModelError;
}

const variable = (label: string, shape: t.Shape): t.Tensor => t.labelled(label, () => new t.Variable(shape));

/** `graph` holds all the `nodes`. */
export function customLayersIn(nodes: readonly Node[], graph: Graph): CustomUse[] {
  return nodes.flatMap(layerNodesIn).flatMap((formula) => {
    const { name, path, options } = formula;
    if (options.type !== "custom") return [];
    const shapes = graph.calls.get(name)!.inputs.map(({ tensor }) => tensor.shape);
    return checkFormula(`layer ${name}`, options.definition, path, (rows) =>
      [true, false].map((training) => traceLayer(options, shapes, rows, training)),
    );
  });
}

function traceLayer(
  { code, with: options }: Extract<LayerNode["options"], { type: "custom" }>,
  shapes: readonly t.Shape[],
  rows: number,
  training: boolean,
): Tracer {
  return (run) => {
    const inputs = shapes.map((shape, i) => variable(`input ${i}`, shape.with(0, rows)));
    const sources = [...inputs];
    const context: Parameters<LayerCode>[1] = {
      training,
      parameter: (name, shape) => variable(`parameter ${name}`, shape),
      noise(shape) {
        if (shape[0] !== rows) throw new Error(`expected noise to have the ${rows} rows as its first axis`);
        sources.push(variable(`noise ${sources.length}`, shape));
        return sources.at(-1)!;
      },
    };
    const results = [run(() => code!(inputs, context, options))];
    return { sources, results, drawsNoise: sources.length > inputs.length };
  };
}

export function customCostsIn(objectives: readonly Objective[], graph: Graph): CustomUse[] {
  return objectives.flatMap(({ options, path, layers, size, mask }, i) => {
    if (options.type !== "custom") return [];
    const { tensor } = graph.value(layers[0]);
    const width = mask ? tensor.shape.at(-1)! : rowSize(tensor);
    const tracerOf =
      (rows: number, isLoss: boolean): Tracer =>
      (run) => {
        const output = variable("output", [rows, width]);
        const label = variable("label", [rows, size]);
        const formulas = options.code!(options.with);
        const result = run(() => (isLoss ? formulas.loss(output, label) : (formulas.predict?.(output) ?? output)));
        return { sources: [output, label], results: [result] };
      };
    return [
      {
        ...checkFormula(`the loss of cost ${i}`, options.definition, path, (rows) => [tracerOf(rows, true)]),
        isLoss: true,
      },
      checkFormula(`the prediction of cost ${i}`, options.definition, path, (rows) => [tracerOf(rows, false)]),
    ];
  });
}

function checkFormula(key: string, definition: string, path: Path, tracersOn: (rows: number) => Tracer[]): CustomUse {
  const use = { key, definition };
  const traceOn = (rows: number): Trace[] => {
    const refuse = (option: string, message: string): never => {
      throw new ModelError([...path, option], `a formula must work on any number of rows, but on ${rows}, ${message}`);
    };
    return tracersOn(rows).map((form) => form((formula) => runCustom(definition, rows, { refuse }, formula)));
  };
  try {
    const traces = traceOn(DIGEST_ROWS);
    const isSound = [...traces, ...traceOn(EVEN_ROWS)].every(({ sources, results }) =>
      results.every((result) => t.keepsRowsApart(result, sources)),
    );
    const message =
      `${definition} lets rows affect one another, so a row's result would depend on the rest of its batch. ` +
      "Rows are the first axis: sum, slice and multiply along the others";
    return { ...use, traces, fault: isSound ? undefined : new ModelError([...path, "type"], message) };
  } catch (error) {
    if (error instanceof ModelError) return { ...use, fault: error };
    throw error;
  }
}

/** By key, a digest of each formula. */
export function digestsOf(uses: readonly CustomUse[]): Record<string, string> {
  return Object.fromEntries(
    uses.map(({ key, traces = [] }) => [key, t.digestOf(traces.flatMap(({ results }) => results))]),
  );
}
