// The variables through which a batch reaches the graph. A graph has room for a fixed number of rows; a shorter batch
// fills the first of them, and the rest are masked.

import * as t from "../compute/index.js";
import { channelsLast } from "./rows.js";

export type InputSpec =
  | { readonly type: "dense"; readonly shape: t.Shape; readonly dtype: "float32" | "uint8"; readonly divideBy: number }
  | { readonly type: "class"; readonly classes: number };

export interface Batch {
  /** Row-major, by input name, each with room for all the feed's rows. The rows past `rows` must be finite. */
  readonly values: Readonly<Record<string, t.HostArray>>;
  readonly rows: number;
}

/** Where a slice stands in training: its step, its first row's place in the global batch, and that batch's size. */
export interface SlicePosition {
  readonly step: number;
  readonly firstRow: number;
  readonly batchRows: number;
}

export class Feed {
  readonly #position = new t.Variable([4], "u32");
  readonly #variables = new Map<string, t.Variable>();
  readonly rowCount = t.toFloat(this.#word(0));
  readonly batchRows = t.toFloat(this.#word(3));
  readonly isFirstSlice = t.equal(t.toFloat(this.#word(2)), 0);
  readonly present: t.Tensor;

  constructor(
    private readonly inputs: Readonly<Record<string, InputSpec>>,
    readonly capacity: number,
  ) {
    this.present = t.less(t.toFloat(t.iota(capacity)), this.rowCount);
  }

  get variables(): t.Variable[] {
    return [this.#position, ...this.#variables.values()];
  }

  /** A dense input with its channels last, or class numbers as [rows, 1]. */
  input(name: string): t.Tensor {
    const spec = this.inputs[name];
    return t.labelled(`input ${name}`, () => {
      const shape = [this.capacity, ...(spec.type === "dense" ? spec.shape : [1])];
      const storage = spec.type === "class" ? "u32" : spec.dtype === "uint8" ? "u8" : "f32";
      const variable = this.#variables.get(name) ?? new t.Variable(shape, storage);
      this.#variables.set(name, variable);
      if (spec.type === "class") return t.toFloat(variable);
      return spec.divideBy === 1 ? channelsLast(variable) : t.div(channelsLast(variable), spec.divideBy);
    });
  }

  noise(key: number, shape: t.Shape): t.Tensor {
    const row = t.addWords(t.reshape(t.iota(this.capacity), [this.capacity, 1]), this.#word(2));
    const words = t.hash(t.hash(t.hash(key, this.#word(1)), row), t.iota(t.product(shape.slice(1))));
    return t.reshape(t.mul(t.toFloat(words), 2 ** -32), shape);
  }

  /** Uploads the inputs that the graph has asked for. */
  write(device: t.Device, batch: Batch, position?: SlicePosition): void {
    const { step = 0, firstRow = 0, batchRows = batch.rows } = position ?? {};
    device.write(this.#position, Uint32Array.of(batch.rows, step, firstRow, batchRows));
    for (const [name, variable] of this.#variables) device.write(variable, batch.values[name]);
  }

  #word(i: number): t.Tensor {
    return t.slice(this.#position, 0, i, 1);
  }
}
