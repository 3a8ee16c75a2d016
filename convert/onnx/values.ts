// What passes between exported layers. A tensor is [items, ...row], with channels first. Its items are the batch's rows
// or, for a sequence, all the tokens of one padded row after another, so that most layers need not tell the two apart.

import { product, type Shape } from "../../compute/index.js";
import type { Builder } from "./builder.js";

export interface Value {
  /** Of float32. For a sparse input, its entries' values, [batch, entries]. */
  readonly tensor: string;
  readonly row: Shape;
  readonly sequence?: Sequence;
  /** For an input of ids or classes: the same as int64, and its name. */
  readonly ids?: { readonly tensor: string; readonly input: string };
  /** For a sparse input: its entries' features, [batch, entries]. */
  readonly features?: string;
}

export const widthOf = ({ row }: Pick<Value, "row">): number => product(row);

/** [items, width]. */
export const flattened = (g: Builder, { tensor, row }: Value): string =>
  row.length === 1 ? tensor : g.op("Flatten", [tensor]);

/** The time axis of a sequence input. */
export class Sequence {
  /** Each step's number, [steps]. */
  readonly places: string;
  /** Whether a token is no padding, [batch, steps]. */
  readonly present: string;
  /** The two sizes, batch and steps. */
  readonly #grid: string;

  /** `padded` is [batch, steps, ...], and `lengths` is [batch]. */
  constructor(
    private readonly g: Builder,
    padded: string,
    readonly lengths: string,
  ) {
    this.#grid = g.op("Shape", [padded], { end: 2 });
    this.places = g.op("Range", [g.integer(0), g.op("Gather", [this.#grid, g.integer(1)]), g.integer(1)]);
    this.present = g.op("Less", [this.places, g.unsqueeze(lengths, 1)]);
  }

  /** Tokens as [batch, steps, ...row]. */
  byRow(tokens: string, row: Shape): string {
    return this.g.op("Reshape", [tokens, this.g.concat([this.#grid, row], 0)]);
  }

  /** Tokens as [batch, steps, width], with `fill` for padding. */
  masked(x: Pick<Value, "tensor" | "row">, fill = 0): string {
    return this.g.where(this.g.unsqueeze(this.present, 2), this.byRow(x.tensor, [widthOf(x)]), fill);
  }

  /** Rows as tokens, the same for every token of a row. */
  spread(x: Pick<Value, "tensor" | "row">): string {
    const { g } = this;
    return g.rows(g.op("Expand", [g.rows(x.tensor, [1, widthOf(x)]), g.concat([this.#grid, [1]], 0)]), x.row);
  }
}

/** Repeats rows for each token of the first sequence among `values`. A sparse input is left to its reader. */
export function together(values: readonly Value[]): Value[] {
  const sequence = values.find((value) => value.sequence)?.sequence;
  return values.map((x) =>
    !sequence || x.sequence || x.features ? x : { tensor: sequence.spread(x), row: x.row, sequence },
  );
}
