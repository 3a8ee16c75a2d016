// The variables through which a batch reaches the graph. A graph has capacity for a fixed number of rows, time steps and
// sparse entries; a smaller batch fills the first of them, and the rest are masked.

import * as t from "../compute/index.js";
import type { TableConfig } from "../optimizers/index.js";
import { fieldOf, hasTypes, isSequence, keyAt, NO_ID, withoutTokenTypes } from "./batch.js";
import type { Batch, InputSpec, Sequences, SlicePosition } from "./batch.js";
import type { Column } from "./evaluators/index.js";
import { channelsLast, perRow } from "./rows.js";
import type { Ids, Items, Positions, TimeAxis, TokenCache, Value, Wave } from "./rows.js";
import { sparseRows } from "./sparse.js";
import { TableLookups } from "./table-lookups.js";

const POSITION_FIELDS = ["rows", "step", "firstRow", "batchRows"] as const;

type Contents<Array = t.HostArray> = (batch: Batch, position: SlicePosition) => Array;

export class Feed {
  readonly #position = new t.Variable([POSITION_FIELDS.length], "u32");
  readonly #values = new Map<string, Value>();
  /** Each variable's contents for a batch. They are computed in order, so one may use an earlier one's work. */
  readonly #uploads = new Map<t.Variable, Contents>();
  /** The variables that are the same for every batch, and have yet to be written. */
  readonly #constants = new Map<t.Variable, () => Float32Array>();
  readonly #shared = new Map<string, t.Tensor>();
  #rowNumbers?: t.Variable;
  #unread = new Set<t.Tensor>();
  readonly batchRows = t.toFloat(this.#positionField("batchRows"));
  readonly isFirstSlice = t.equal(t.toFloat(this.#positionField("firstRow")), 0);
  readonly rows: Items;
  readonly tables: TableLookups;
  protected readonly cache?: TokenCache;

  constructor(
    readonly inputs: Readonly<Record<string, InputSpec>>,
    readonly capacity: number,
    private readonly steps = 1,
    onDeviceTables: readonly TableConfig[] = [],
    /** The capacity for the entries of a sparse input, in all the rows together. */
    private readonly entries = 1,
  ) {
    this.tables = new TableLookups(this, onDeviceTables);
    const count = t.toFloat(this.#positionField("rows"));
    this.rows = {
      count,
      validMask: t.less(t.toFloat(t.iota(capacity)), count),
      noise: (key, shape) => uniform(this.#rowKeys(key), shape),
    };
  }

  get variables(): t.Variable[] {
    return [
      this.#position,
      ...this.#uploads.keys(),
      ...this.#constants.keys(),
      ...this.tables.lookups.map(({ rows }) => rows),
    ];
  }

  /** A row of `table` for each id of `input`. */
  lookUp(input: string, table: TableConfig, isTrained: boolean): t.Tensor {
    return this.tables.add(input, table, isTrained);
  }

  /** An input's value. A dense one has its channels last, and classes count as ids. */
  input(name: string): Value {
    const value = this.#values.get(name) ?? t.labelled(`input ${name}`, () => this.#declare(name));
    this.#values.set(name, value);
    return value;
  }

  /** Takes an input from another graph, in place of a batch. */
  setInput(name: string, rows: t.Tensor): void {
    this.#values.set(name, { tensor: channelsLast(rows), items: this.rows });
  }

  /** The divisor of cost number `cost`. Where that is 0 so are the losses, and 1 is used. */
  total(cost: number): t.Tensor {
    return this.upload([1], "f32", (_, { totals }) => Float32Array.of(totals![cost] || 1));
  }

  constant(shape: t.Shape, value: (i: number) => number): t.Tensor {
    const variable = new t.Variable(shape);
    this.#constants.set(variable, () => Float32Array.from({ length: variable.size }, (_, i) => value(i)));
    return variable;
  }

  /** The `columns` of `x`, [items, width], in their order. */
  pickColumns(x: t.Tensor, columns: readonly number[]): t.Tensor {
    return t.transpose(this.constantIds(columns).lookUp(t.transpose(x)));
  }

  /**
   * For each row or token of an input of items, [items, 1]: a number that only equal items share, and the logarithm of
   * the item's share of the training data.
   */
  itemStatistics(input: string): { numbers: t.Tensor; logShares: t.Tensor } {
    const count = this.input(input).items.validMask.size;
    const both = this.upload([count, 2], "f32", ({ values: { [input]: from }, rows }, { shareOf }) => {
      const ids = "starts" in from ? from.starts[rows] : rows;
      const values = new Float32Array(2 * ids);
      const numbers = new Map<number, number>();
      for (let at = 0; at < ids; at++) {
        const key = keyAt(this.inputs[input], from, at);
        if (!numbers.has(key)) numbers.set(key, numbers.size);
        values[2 * at] = numbers.get(key)!;
        values[2 * at + 1] = Math.log(shareOf?.(key) ?? 1);
      }
      return this.scatterToItems(
        new Float32Array(2 * count),
        count,
        "starts" in from ? { ...from, values } : values,
        rows,
      );
    });
    return { numbers: t.slice(both, 1, 0, 1), logShares: t.slice(both, 1, 1, 1) };
  }

  /** Ids [1, count] that are drawn anew for each step, and are the same for all its slices. */
  draw(key: number, count: number, draw: (random: t.Random) => number): Ids {
    return this.uploadIds([1, count], (ids, _, { step }) => {
      const random = new t.Random(key, step);
      for (let i = 0; i < count; i++) ids[i] = draw(random);
    });
  }

  /** Skips, from now on, the uploads that `program` does not read. */
  skipUnreadUploads(program: readonly t.Assignment[]): void {
    const read = new Set(t.dependencyOrder(program.map(({ value }) => value)));
    this.#unread = new Set([...this.#uploads.keys()].filter((variable) => !read.has(variable)));
  }

  /** Uploads what the graph has asked for, and gives the lookups their keys, in the order of a table's `shards`. */
  write(device: t.Device, batch: Batch, position: SlicePosition, shards = 1): void {
    this.tables.select(batch, shards);
    const fields = { ...position, rows: batch.rows };
    device.write(this.#position, Uint32Array.from(POSITION_FIELDS.map((field) => fields[field])));
    for (const [variable, contents] of this.#uploads) {
      const values = contents(batch, position);
      if (!this.#unread.has(variable)) device.write(variable, values);
    }
    for (const [variable, contents] of this.#constants) device.write(variable, contents());
    this.#constants.clear();
  }

  /** The batch's part of a result [items, width], row by row. Its items are rows, or the tokens of a `sequence`. */
  async read(device: t.Device, result: t.Variable, { values, rows }: Batch, sequence?: TimeAxis): Promise<Column> {
    const [, width] = result.shape;
    const evenly = (tokens: number): Uint32Array => Uint32Array.from(t.range(rows + 1), (row) => row * tokens);
    if (!sequence) return { values: await device.read(result, 0, rows * width), starts: evenly(1), width };
    const { isFixed, steps, input } = sequence;
    const starts = isFixed ? evenly(steps) : (values[input] as Sequences).starts.slice(0, rows + 1);
    const padded = await device.read(result);
    const packed = new Float32Array(starts[rows] * width);
    this.#eachToken(starts, rows, (token, item) =>
      packed.set(padded.subarray(item * width, (item + 1) * width), token * width),
    );
    return { values: packed, starts, width };
  }

  /** The items of a `layer` that makes `steps` tokens from each row. */
  fixedTokens(layer: string, steps: number): Items {
    return this.#tokens({ input: layer, steps, isFixed: true, lengths: t.mul(this.rows.validMask, steps) });
  }

  protected positionsOf(steps: number): Positions {
    return {
      lookUp: (table) => t.reshape(t.slice(table, 0, 0, steps), [steps, 1, table.shape[1]]),
      sinusoids: (waves) =>
        this.shared([steps, waves], () => {
          const variable = new t.Variable([steps, 1, waves.length]);
          this.#constants.set(variable, () => sinesAt(waves, steps, (step) => step));
          return variable;
        }),
    };
  }

  /** One tensor for all the layers that ask with an equal `key`. */
  protected shared(key: object, create: () => t.Tensor): t.Tensor {
    const text = JSON.stringify(key);
    if (!this.#shared.has(text)) this.#shared.set(text, create());
    return this.#shared.get(text)!;
  }

  /** The padded length of a sequence input. A batch can be written only if all have the same. */
  protected stepsOf(_input: string): number {
    return this.steps;
  }

  protected constantIds(values: readonly number[]): Ids {
    return this.uploadIds([1, values.length], (ids) => ids.set(values));
  }

  /** Visits each token of a batch, with its index among the items, which go step by step. */
  #eachToken(starts: Uint32Array, rows: number, visit: (token: number, item: number) => void): void {
    for (let row = 0; row < rows; row++) {
      for (let token = starts[row]; token < starts[row + 1]; token++)
        visit(token, (token - starts[row]) * this.capacity + row);
    }
  }

  #declare(name: string): Value {
    const spec = this.inputs[name];
    const items = isSequence(spec) ? this.#tokensOfInput(name) : this.rows;
    const count = items.validMask.size;
    const place = (to: t.HostArray, batch: Batch): t.HostArray =>
      this.scatterToItems(to, count, withoutTokenTypes(spec, batch.values[name], batch.rows), batch.rows);

    if (spec.type === "sparse") {
      const capacity = { rows: count, features: spec.size, entries: this.entries };
      const sparse = sparseRows(name, capacity, (...declared) => this.upload(...declared));
      return { tensor: t.broadcast(t.constant(0), [count, spec.size]), items, sparse };
    }
    if (spec.type !== "dense") {
      const [below, width = 1] =
        spec.type === "class" ? [spec.classes] : [spec.keyColumns ? Infinity : spec.below, spec.count];
      const ids = this.uploadIds([count, width], below === Infinity ? () => {} : place);
      const isPresent = spec.type === "class" && spec.optional ? t.less(ids.numbers, below) : undefined;
      const tensor = isPresent ? t.where(isPresent, ids.numbers, 0) : ids.numbers;
      const value = { tensor, items, isPresent, raw: ids.words, ids: { ...ids, input: name, below } };
      if (!hasTypes(spec)) return value;
      const types = this.upload([count, 1], "f32", ({ values, rows }) =>
        this.scatterToItems(new Float32Array(count), count, fieldOf(values[name] as Sequences, "type", rows), rows),
      );
      return { ...value, types, isPresent: types };
    }
    const shape = [count, ...spec.shape];
    let buffer: t.HostArray | undefined;
    const raw = this.upload(shape, spec.dtype === "uint8" ? "u8" : "f32", (batch) => {
      if (!items.sequence) return batch.values[name] as t.HostArray;
      buffer ??= new (spec.dtype === "uint8" ? Uint8Array : Float32Array)(t.product(shape));
      return place(buffer.fill(0), batch);
    });
    const tensor = t.div(channelsLast(raw), spec.divideBy);
    if (spec.optional) {
      const isPresent = t.isFinite(t.slice(t.reshape(raw, [count, raw.size / count]), 1, 0, 1));
      return { tensor: t.where(perRow(isPresent, tensor), tensor, 0), items, isPresent, raw };
    }
    if (!spec.normalize)
      return { tensor, items, raw, isQuantile: spec.transform?.type === "quantile" && !spec.standardized };
    const [mean, deviation] = [spec.normalize.mean, spec.normalize.deviation].map((byChannel) =>
      this.constant([byChannel.length], (i) => byChannel[i]),
    );
    return { tensor: t.div(t.sub(tensor, mean), deviation), items, raw };
  }

  /** Copies the values of a batch's `rows` to their places among `count` items. */
  scatterToItems(to: t.HostArray, count: number, from: t.HostArray | Sequences, rows: number): t.HostArray {
    const width = to.length / count;
    if (!("starts" in from)) to.set(from.subarray(0, rows * width));
    else
      this.#eachToken(from.starts, rows, (token, item) => {
        for (let i = 0; i < width; i++) to[item * width + i] = from.values[token * width + i];
      });
    return to;
  }

  /** Ids that `place` writes for each batch, and that `group` sorts for a gradient. */
  uploadIds(
    shape: t.Shape,
    place: (ids: Uint32Array, batch: Batch, position: SlicePosition) => unknown,
    group: (ids: Uint32Array, rows: number) => t.GroupedIds = t.groupIds,
  ): Ids {
    const ids = new Uint32Array(t.product(shape));
    const words = this.upload(shape, "u32", (batch, position) => {
      place(ids.fill(NO_ID), batch, position);
      return ids;
    });
    const grouping = (rows: number): t.Grouping => {
      let grouped: t.GroupedIds;
      const order = this.upload([ids.length], "u32", () => (grouped = group(ids, rows)).order);
      const bounds = this.upload([rows + 1], "u32", () => grouped.bounds);
      const runEnds = this.upload([t.runsIn(ids.length)], "u32", () => grouped.runEnds);
      return { order, ...t.segmentsBetween(bounds, runEnds) };
    };
    return {
      words,
      numbers: t.toFloat(words),
      lookUp: (table) => t.gather(table, words, () => grouping(table.shape[0])),
      derive: (count, from) =>
        this.uploadIds([shape[0], shape[1] * count], (derived) =>
          ids.forEach((id, at) => {
            if (id !== NO_ID) for (let i = 0; i < count; i++) derived[at * count + i] = from(id, i) ?? NO_ID;
          }),
        ),
    };
  }

  #tokensOfInput(input: string): Items {
    const lengths = this.upload([this.capacity], "f32", ({ values, rows }) => {
      const { starts } = values[input] as Sequences;
      return new Float32Array(this.capacity).map((_, row) => (row < rows ? starts[row + 1] - starts[row] : 0));
    });
    return this.#tokens({ input, steps: this.stepsOf(input), isFixed: false, lengths });
  }

  #tokens(axis: Pick<TimeAxis, "input" | "steps" | "isFixed" | "lengths">): Items {
    const { capacity } = this;
    const { steps, lengths } = axis;
    const step = t.reshape(t.toFloat(t.iota(steps)), [steps, 1]);
    const column = (x: t.Tensor): t.Tensor => t.reshape(t.broadcast(x, [steps, capacity]), [steps * capacity, 1]);
    const [time, isFirst, isLast] = [step, t.equal(step, 0), t.equal(step, t.sub(lengths, 1))].map(column);
    return {
      count: t.sum(lengths),
      validMask: t.reshape(t.less(step, lengths), [steps * capacity]),
      // A token's key does not depend on how far its batch is padded.
      noise: (key, shape) => uniform(t.hash(this.#rowKeys(key), t.reshape(t.iota(steps), [steps, 1])), shape),
      sequence: { ...axis, time, isFirst, isLast, positions: this.positionsOf(steps), cache: this.cache },
    };
  }

  #rowKeys(key: number): t.Tensor {
    this.#rowNumbers ??= this.upload([this.capacity], "u32", ({ rowNumbers }) =>
      new Uint32Array(this.capacity).map((_, row) => rowNumbers?.[row] ?? row),
    );
    return t.hash(
      t.hash(key, this.#positionField("step")),
      t.addWords(this.#rowNumbers, this.#positionField("firstRow")),
    );
  }

  protected upload(shape: t.Shape, storage: "f32" | "u32" | "u8", contents: Contents): t.Variable {
    const variable = new t.Variable(shape, storage);
    this.#uploads.set(variable, contents);
    return variable;
  }

  #positionField(field: (typeof POSITION_FIELDS)[number]): t.Tensor {
    return t.slice(this.#position, 0, POSITION_FIELDS.indexOf(field), 1);
  }
}

/** The value of each wave for each of `count` items, [count, waves]. */
export function sinesAt(waves: readonly Wave[], count: number, positionOf: (item: number) => number): Float32Array {
  return new Float32Array(count * waves.length).map((_, i) => {
    const { rate, phase } = waves[i % waves.length];
    return Math.sin(rate * positionOf(Math.floor(i / waves.length)) + phase);
  });
}

/** Uniform noise on [0, 1], from a key for each item. */
function uniform(keys: t.Tensor, shape: t.Shape): t.Tensor {
  const words = t.hash(t.reshape(keys, [keys.size, 1]), t.iota(t.product(shape) / keys.size));
  return t.reshape(t.mul(t.toFloat(words), 2 ** -32), shape);
}
