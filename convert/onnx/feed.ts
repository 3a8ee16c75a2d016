// The feed through which a traced model reads the ONNX graph's inputs and weights.

import * as t from "../../compute/index.js";
import { Feed, type Ids, perRow, type Positions, type Value } from "../../gradientmachine/index.js";
import type { TableConfig } from "../../optimizers/index.js";
import type { Builder } from "./builder.js";
import { FormulaExporter } from "./formulas.js";
import { portsOf, standardize } from "./inputs.js";
import { addWeight, type SavedModel } from "./saved-model.js";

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
