// The ONNX graph's inputs, and the feed through which a traced model reads them and its weights.

import type { RunMetadata } from "../../checkpoint/index.js";
import * as t from "../../compute/index.js";
import { Feed, hasTypes, isSequence, perRow } from "../../gradientmachine/index.js";
import type { Ids, InputSpec, Positions, Value } from "../../gradientmachine/index.js";
import type { TableConfig } from "../../optimizers/index.js";
import type { Builder } from "./builder.js";
import { FormulaExporter } from "./formulas.js";
import type { Port } from "./protobuf.js";
import { addWeight, type SavedModel } from "./saved-model.js";

/** A mean of more deviations than this makes float32's rounding of a raw number count, as it does for a time, and for a quantile's ties. */
const FAR_MEAN = 100;

/** The ONNX inputs that one input of the job becomes. */
interface Ports {
  readonly tensor: Port;
  /** Only a sequence has `lengths`. Only a sparse input has `indices`, and its `tensor` holds its values. */
  readonly lengths?: Port;
  readonly indices?: Port;
  readonly types?: Port;
}

export function portsOf(name: string, spec: InputSpec, { encoding }: RunMetadata<"model">): Ports {
  if (spec.type === "sparse") {
    const shape = ["batch", `${name}.entries`];
    return { tensor: { name, type: "float32", shape }, indices: { name: `${name}.indices`, type: "int64", shape } };
  }
  const learned = encoding[name];
  const isFar =
    learned.type === "dense" &&
    (learned.quantiles || learned.mean?.some((mean, i) => Math.abs(mean) > FAR_MEAN * learned.deviation![i]));
  const type = spec.type !== "dense" ? "int64" : isFar ? "float64" : "float32";
  const row = spec.type === "dense" ? spec.shape : spec.type === "ids" && spec.count ? [spec.count] : [];
  if (!isSequence(spec)) return { tensor: { name, type, shape: ["batch", ...row] } };
  return {
    tensor: { name, type, shape: ["batch", `${name}.steps`, ...row] },
    lengths: { name: `${name}.lengths`, type: "int64", shape: ["batch"] },
    ...(hasTypes(spec) && { types: { name: `${name}.types`, type, shape: ["batch", `${name}.steps`] } }),
  };
}

/** The sizes that a graph is traced at: the rows and, by sequence input, the steps. Steps that are not given are 2. */
export interface TraceSizes {
  readonly rows: number;
  readonly steps: ReadonlyMap<string, number>;
}

/** A feed that takes no batch. Its variables stand for tensors of the ONNX graph, and are bound to them in `exporter`. */
export class OnnxFeed extends Feed {
  readonly exporter: FormulaExporter;

  constructor(
    private readonly g: Builder,
    private readonly model: SavedModel,
    private readonly sizes: TraceSizes,
  ) {
    super(model.network.inputs, sizes.rows);
    const sizeOf = (input: string, axis: number): string => g.op("Shape", [input], { start: axis, end: axis + 1 });
    const steps = Array.from(sizes.steps, ([input, size]) => [size, sizeOf(input, 1)] as const);
    const batch = sizeOf(model.features[0], 0);
    this.exporter = new FormulaExporter(g, new Map([[sizes.rows, batch], ...steps]));
    this.exporter.bind(this.rows.count, () => g.cast(batch, "float32"));
  }

  /** A saved tensor. */
  weight(name: string): t.Tensor {
    const { g, model } = this;
    return this.#define(model.file.tensors.get(name)!.shape, () => addWeight(g, model.file, name));
  }

  override constant(shape: t.Shape, value: (i: number) => number): t.Tensor {
    return this.#define(shape, () => this.g.constant("float32", t.range(t.product(shape)).map(value), shape));
  }

  override lookUp(input: string, { name: table, size }: TableConfig): t.Tensor {
    const { g, exporter } = this;
    const { hashed, file } = this.model;
    const words = this.input(input).raw!;
    return this.#define([words.size, size], () => {
      const ids = exporter.emit(words);
      return g.rows(hashed.lookUp(g, table, input, ids) ?? g.op("Gather", [addWeight(g, file, table), ids]), [size]);
    });
  }

  override input(name: string): Value {
    const { g, exporter } = this;
    const { metadata, network } = this.model;
    const { tensor: port, lengths, indices, types } = portsOf(name, network.inputs[name], metadata);
    const value = super.input(name);
    if (indices) return { ...value, sparse: { linear: (weight) => this.#sparseLinear(name, indices.name, weight) } };

    const { sequence, validMask } = value.items;
    const raw = value.raw!;
    if (sequence) exporter.bind(sequence.lengths, () => g.cast(lengths!.name, "float32"));
    if (types) exporter.bind(value.types!, () => g.cast(g.rows(g.transpose(types.name, [1, 0]), [1]), "float32"));
    exporter.bind(raw, () => {
      const x = standardize(g, port, metadata);
      const row = raw.shape.slice(1);
      if (!sequence) return value.ids ? g.rows(x, row) : x;
      const tokens = g.rows(g.transpose(x, [1, 0, ...t.range(port.shape.length).slice(2)]), row);
      // Formulas expect padding to be zeros after it is standardised.
      return value.ids ? tokens : g.op("Where", [g.cast(exporter.emit(perRow(validMask, raw)), "bool"), tokens, 0]);
    });
    return value;
  }

  protected override constantIds(values: readonly number[]): Ids {
    const ids = super.constantIds(values);
    this.exporter.bind(ids.words, () => this.g.constant("int64", values, ids.words.shape));
    return ids;
  }

  /** A traced table has a row for each traced step, and no more. */
  protected override positionsOf(steps: number): Positions {
    const { g, exporter } = this;
    const define = (width: number, emit: (positions: string) => string): t.Tensor =>
      this.#define([steps, 1, width], () => emit(g.rows(exporter.emit(t.iota(steps)), [1])));
    return {
      lookUp: (table) =>
        define(table.shape[1], (positions) =>
          g.op("Gather", [exporter.emit(table), g.op("Min", [positions, g.integer(table.shape[0] - 1)])]),
        ),
      sinusoids: (waves) =>
        define(waves.length, (positions) => {
          const [rates, phases] = (["rate", "phase"] as const).map((key) =>
            g.constant(
              "float64",
              waves.map((wave) => wave[key]),
            ),
          );
          const angles = g.add(g.mul(g.cast(g.rows(positions, [1, 1]), "float64"), rates), phases);
          return g.cast(g.op("Sin", [angles]), "float32");
        }),
    };
  }

  protected override stepsOf(input: string): number {
    return this.sizes.steps.get(input) ?? 2;
  }

  /** x·Wᵀ, where `values` and `indices` are the entries of x, [batch, entries]. */
  #sparseLinear(values: string, indices: string, weight: t.Tensor): t.Tensor {
    const { g, exporter } = this;
    return this.#define([this.capacity, weight.shape[0]], () => {
      const columns = g.op("Gather", [exporter.emit(weight, [1, 0]), indices]);
      return g.op("ReduceSum", [g.mul(columns, g.op("Unsqueeze", [values, [2]])), [1]], { keepdims: 0 });
    });
  }

  #define(shape: t.Shape, emit: () => string): t.Tensor {
    const variable = new t.Variable(shape);
    this.exporter.bind(variable, emit);
    return variable;
  }
}

/** Fills, transforms and standardises a dense input as the data loader does, which gives float32. Other inputs stay as they are. */
function standardize(g: Builder, { name, type }: Port, { job, encoding }: RunMetadata<"model">): string {
  const options = job.inputs[name];
  const learned = encoding[name];
  if (options.type !== "dense" || learned.type !== "dense") return name;
  const each = (values: readonly number[]): string => g.constant(type, values, learned.shape);
  let x = name;
  if (options.fill !== undefined) {
    const fill = options.fill === "mean" ? each(learned.fill!) : g.constant(type, [options.fill]);
    x = g.op("Where", [g.op("IsNaN", [x]), fill, x]);
  }
  if (options.transform === "log") x = g.op("Log", [x]);
  if (options.transform === "log1p")
    x = g.mul(g.op("Sign", [x]), g.op("Log", [g.add(g.op("Abs", [x]), g.constant(type, [1]))]));
  if (learned.quantiles) x = quantileLevels(g, x, learned.quantiles, learned.shape, learned.extrapolates);
  if (learned.mean) x = g.op("Div", [g.op("Sub", [x, each(learned.mean)]), each(learned.deviation!)]);
  return type === "float32" ? x : g.cast(x, "float32");
}

/** The level of a float64 `x` is the mean, over the intervals between its quantiles, of the share that it has passed. */
function quantileLevels(
  g: Builder,
  x: string,
  quantiles: readonly number[][],
  shape: t.Shape,
  extrapolates = false,
): string {
  const scalar = (value: number): string => g.constant("float64", [value], []);
  const clip = (y: string, low: number, high: number): string =>
    g.op("Min", [g.op("Max", [y, scalar(low)]), scalar(high)]);
  const intervals = quantiles[0].length - 1;
  const byInterval = (value: (from: number, to: number) => number): string =>
    g.constant(
      "float64",
      quantiles.flatMap((own) => own.slice(1).map((to, i) => value(own[i], to))),
      [...shape, intervals],
    );
  const distances = g.op("Sub", [g.op("Unsqueeze", [x, [-1]]), byInterval((from) => from)]);
  // An interval of no width is a step, which a value on it has half passed.
  const shares = g.add(
    g.op("Div", [distances, byInterval((from, to) => to - from || 1e-300)]),
    byInterval((from, to) => (to > from ? 0 : 0.5)),
  );
  const levels = g.op("Div", [g.op("ReduceSum", [clip(shares, 0, 1), [-1]], { keepdims: 0 }), scalar(intervals)]);
  if (!extrapolates) return levels;
  const [first, last] = [0, -1].map((end) =>
    g.constant(
      "float64",
      quantiles.map((own) => own.at(end)!),
      shape,
    ),
  );
  const spans = g.constant(
    "float64",
    quantiles.map((own) => own.at(-1)! - own[0] || 1),
    shape,
  );
  return g.add(levels, g.op("Div", [g.op("Sub", [x, g.op("Min", [g.op("Max", [x, first]), last])]), spans]));
}
