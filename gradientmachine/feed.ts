// The variables through which a batch reaches the graph. A graph has room for a fixed number of rows and of time steps;
// a smaller batch fills the first of them, and the rest are masked.

import * as t from "../compute/index.js";
import type { Batch, InputSpec, Sequences, SlicePosition } from "./batch.js";
import { channelsLast, type Items, type Value } from "./rows.js";

/** Marks a place that holds no id. It reads some row, and gives it no gradient. */
const NO_ID = 2 ** 32 - 1;

export class Feed {
  readonly #position = new t.Variable([4], "u32");
  readonly #values = new Map<string, Value>();
  /** Each variable's contents for a batch. Later ones may use what earlier ones have worked out. */
  readonly #uploads = new Map<t.Variable, (batch: Batch) => t.HostArray>();
  readonly batchRows = t.toFloat(this.#word(3));
  readonly isFirstSlice = t.equal(t.toFloat(this.#word(2)), 0);
  readonly rows: Items;

  constructor(
    private readonly inputs: Readonly<Record<string, InputSpec>>,
    readonly capacity: number,
    private readonly steps = 1,
  ) {
    const count = t.toFloat(this.#word(0));
    this.rows = {
      count,
      present: t.less(t.toFloat(t.iota(capacity)), count),
      noise: (key, shape) => this.#noise(key, 1, shape),
    };
  }

  get variables(): t.Variable[] {
    return [this.#position, ...this.#uploads.keys()];
  }

  /** A dense input with its channels last, class numbers as [rows, 1], or ids. */
  input(name: string): Value {
    if (!this.#values.has(name))
      this.#values.set(
        name,
        t.labelled(`input ${name}`, () => this.#declare(name)),
      );
    return this.#values.get(name)!;
  }

  /** Uploads what the graph has asked for. */
  write(device: t.Device, batch: Batch, position?: SlicePosition): void {
    const { step = 0, firstRow = 0, batchRows = batch.rows } = position ?? {};
    device.write(this.#position, Uint32Array.of(batch.rows, step, firstRow, batchRows));
    for (const [variable, contents] of this.#uploads) device.write(variable, contents(batch));
  }

  #declare(name: string): Value {
    const spec = this.inputs[name];
    const asGiven = (batch: Batch): t.HostArray => batch.values[name] as t.HostArray;
    if (spec.type === "class")
      return { tensor: t.toFloat(this.#upload([this.capacity, 1], "u32", asGiven)), items: this.rows };
    if (spec.type === "dense") {
      const tensor = channelsLast(
        this.#upload([this.capacity, ...spec.shape], spec.dtype === "uint8" ? "u8" : "f32", asGiven),
      );
      return { tensor: t.div(tensor, spec.divideBy), items: this.rows };
    }
    const { count, below } = spec;
    if (count !== undefined) {
      return this.#ids([this.capacity, count], below, this.rows, (batch, ids) =>
        ids.set(asGiven(batch).subarray(0, batch.rows * count)),
      );
    }
    return this.#ids([this.steps * this.capacity, 1], below, this.#tokens(name), (batch, places) => {
      const { values: ids, starts } = batch.values[name] as Sequences;
      for (let row = 0; row < batch.rows; row++) {
        for (let i = starts[row]; i < starts[row + 1]; i++) places[(i - starts[row]) * this.capacity + row] = ids[i];
      }
    });
  }

  #ids(shape: t.Shape, below: number, items: Items, place: (batch: Batch, ids: Uint32Array) => void): Value {
    const ids = new Uint32Array(t.product(shape));
    const tensor = this.#upload(shape, "u32", (batch) => (place(batch, ids.fill(NO_ID)), ids));
    const grouping = (rows: number): t.Grouping<t.Tensor> => {
      let grouped: t.Grouping<Uint32Array>;
      const order = this.#upload([ids.length], "u32", () => (grouped = t.groupIds(ids, rows)).order);
      return { order, starts: this.#upload([rows + 1], "u32", () => grouped.starts) };
    };
    return {
      tensor,
      items,
      ids: { below, lookUp: (table) => t.gather(table, tensor, () => grouping(table.shape[0])) },
    };
  }

  #tokens(name: string): Items {
    const { steps, capacity } = this;
    const lengths = this.#upload([capacity], "f32", ({ values, rows }) => {
      const { starts } = values[name] as Sequences;
      return Float32Array.from({ length: capacity }, (_, row) => (row < rows ? starts[row + 1] - starts[row] : 0));
    });
    const time = t.reshape(t.toFloat(t.iota(steps)), [steps, 1]);
    return {
      count: t.sum(lengths),
      present: t.reshape(t.less(time, lengths), [steps * capacity]),
      noise: (key, shape) => this.#noise(key, steps, shape),
      sequence: { input: name, steps, lengths },
    };
  }

  /** A value's counter is its step in time and its place there, so it does not depend on how far a batch is padded. */
  #noise(key: number, steps: number, shape: t.Shape): t.Tensor {
    const width = t.product(shape.slice(1));
    const row = t.addWords(t.reshape(t.iota(this.capacity), [this.capacity, 1]), this.#word(2));
    const words = t.hash(t.hash(t.hash(key, this.#word(1)), row), t.reshape(t.iota(steps * width), [steps, 1, width]));
    return t.reshape(t.mul(t.toFloat(words), 2 ** -32), shape);
  }

  #upload(shape: t.Shape, storage: "f32" | "u32" | "u8", contents: (batch: Batch) => t.HostArray): t.Variable {
    const variable = new t.Variable(shape, storage);
    this.#uploads.set(variable, contents);
    return variable;
  }

  #word(i: number): t.Tensor {
    return t.slice(this.#position, 0, i, 1);
  }
}
