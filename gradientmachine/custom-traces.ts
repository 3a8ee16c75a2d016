// Traces each custom layer and cost by itself, for a digest of its formula and to check that its rows are independent.

import * as t from "../compute/index.js";
import { fieldViolationOf, type SequenceTrace } from "./custom-probes.js";
import { ModelError, type Path } from "./errors.js";
import type { Graph } from "./graph.js";
import { rowSize } from "./layers/common.js";
import { createContext, type LeadingAxes, offsetsOf, runCustom } from "./layers/custom.js";
import type { Objective } from "./objective.js";
import { type LayerNode, layerNodesIn, type Node } from "./wiring.js";

/** Saved digests are of formulas on this many rows, so it may never change. */
const DIGEST_ROWS = 3;
/** A second, even number of rows, which exposes a formula that mixes rows in pairs or larger groups. */
const EVEN_ROWS = 8;
/** Saved digests of layers of sequences are on this many steps, so it may never change either. */
const DIGEST_STEPS = 5;

/** One run of a formula. The `sources` are what differs from row to row, with the inputs first. */
interface Trace {
  readonly sources: readonly t.Tensor[];
  readonly results: readonly t.Tensor[];
  readonly drawsNoise?: boolean;
}

/** Traces one form of a formula, whose code it calls through `run`. */
type Tracer<Result = Trace> = (run: Run) => Result;
type Run = (axes: LeadingAxes, formula: () => unknown) => t.Tensor;

type CustomLayer = Extract<LayerNode["options"], { type: "custom" }>;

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
    const { inputs } = graph.calls.get(name)!;
    const shapes = inputs.map(({ tensor }) => tensor.shape.slice(1));
    const { sequence } = inputs[0].items;
    const steps = sequence?.isFixed ? sequence.steps : DIGEST_STEPS;
    const tracersOn = (rows: number): Tracer[] =>
      [true, false].map((training) =>
        traceLayer(options, shapes, options.receptiveField ? [rows, steps] : [rows], training),
      );
    // Tokens of a fixed number have no padding, and are never a label.
    return checkFormula(`layer ${name}`, options.definition, path, tracersOn, (traces, run) =>
      sequence?.isFixed ? undefined : fieldViolationIn(options, shapes, traces, run),
    );
  });
}

/** `shapes` are those of a row or a token of each input. */
function traceLayer(
  { code, with: options }: CustomLayer,
  shapes: readonly t.Shape[],
  axes: LeadingAxes,
  training: boolean,
): Tracer<Trace & SequenceTrace> {
  return (run) => {
    const inputs = shapes.map((shape, i) => variable(`input ${i}`, [...axes, ...shape]));
    const sequence = { positions: variable("positions", axes), lengths: variable("lengths", [axes[0]]) };
    const noise: t.Tensor[] = [];
    const provider = {
      training,
      sequence: axes.length > 1 ? sequence : undefined,
      parameter: (name: string, shape: t.Shape) => variable(`parameter ${name}`, shape),
      noise(shape: t.Shape) {
        noise.push(variable(`noise ${inputs.length + noise.length}`, shape));
        return noise.at(-1)!;
      },
    };
    const result = run(axes, () => code!(inputs, createContext(provider, axes), options));
    const sources = [...inputs, ...noise, sequence.positions, sequence.lengths];
    return { inputs, sequence, noise, result, sources, results: [result], drawsNoise: noise.length > 0 };
  };
}

/** A cache by formula and receptive field. A deep model repeats a layer, and probing a wide one takes a while. */
const fieldViolations = new Map<string, string | undefined>();

/** `traces` are in training, and then outside it. */
function fieldViolationIn(
  options: CustomLayer,
  shapes: readonly t.Shape[],
  traces: readonly Trace[],
  run: Run,
): string | undefined {
  if (!options.receptiveField) return undefined;
  const offsets = offsetsOf(options.receptiveField);
  const found = traces.map(({ results }, i) => {
    const key = `${t.digestOf(results)} ${offsets.join()}`;
    if (!fieldViolations.has(key))
      fieldViolations.set(
        key,
        fieldViolationOf((...axes) => traceLayer(options, shapes, axes, i === 0)(run), offsets),
      );
    return fieldViolations.get(key);
  });
  return found.find(Boolean);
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
        const result = run([rows], () =>
          isLoss ? formulas.loss(output, label) : (formulas.predict?.(output) ?? output),
        );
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

/** `furtherFault` says what else is wrong with a formula whose rows are independent. */
function checkFormula(
  key: string,
  definition: string,
  path: Path,
  tracersOn: (rows: number) => Tracer[],
  furtherFault?: (traces: readonly Trace[], run: Run) => string | undefined,
): CustomUse {
  const use = { key, definition };
  const run: Run = (axes, formula) => {
    const refuse = (option: string, message: string): never => {
      const expected = `a formula must work on any number of ${axes.length > 1 ? "rows and steps" : "rows"}`;
      throw new ModelError([...path, option], `${expected}, but on ${axes.join(" and ")}, ${message}`);
    };
    return runCustom(definition, axes, { refuse }, formula);
  };
  const traceOn = (rows: number): Trace[] => tracersOn(rows).map((form) => form(run));
  try {
    const traces = traceOn(DIGEST_ROWS);
    const isSound = [...traces, ...traceOn(EVEN_ROWS)].every(({ sources, results }) =>
      results.every((result) => t.keepsRowsApart(result, sources)),
    );
    const mixing =
      "lets rows affect one another, so a row's result would depend on the rest of its batch. " +
      "Rows are the first axis: sum, slice and multiply along the others";
    const cause = isSound ? furtherFault?.(traces, run) : mixing;
    const fault = cause === undefined ? undefined : new ModelError([...path, "type"], `${definition} ${cause}`);
    return { ...use, traces, fault };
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
