// A graph's lookups in sparse tables. The graph holds only the rows in use, which are pulled for each batch.

import * as t from "../compute/index.js";
import { createKeyGroups } from "../embedding/index.js";
import type { TableConfig, TableLookup } from "../optimizers/index.js";
import type { Batch, InputSpec, Sequences } from "./batch.js";
import { DistinctIds } from "./distinct-ids.js";
import type { Ids, Value } from "./rows.js";

/** What the lookups need of their `Feed`. */
interface IdSource {
  readonly inputs: Readonly<Record<string, InputSpec>>;
  input(name: string): Value;
  uploadIds(shape: t.Shape, place: (ids: Uint32Array, batch: Batch) => unknown, group: typeof t.groupIds): Ids;
  scatterToItems(to: t.HostArray, count: number, from: t.HostArray | Sequences, rows: number): t.HostArray;
}

export class TableLookups {
  /** By input and table capacity, which decides their order: its distinct ids, and its ids as numbers among those. */
  readonly #selections = new Map<string, { selection: DistinctIds; ids: Ids }>();
  /** The lookups that take an input's ids as they are. */
  readonly #deviceGroupedLookups = new Map<TableLookup, string>();

  /** The gradients of the `onDeviceTables` come from this slice alone, and so stay on the GPU. */
  constructor(
    private readonly feed: IdSource,
    private readonly onDeviceTables: readonly TableConfig[],
  ) {}

  get selections(): DistinctIds[] {
    return Array.from(this.#selections.values(), ({ selection }) => selection);
  }

  get lookups(): TableLookup[] {
    return [...this.selections.flatMap(({ lookups }) => lookups), ...this.#deviceGroupedLookups.keys()];
  }

  /** Adds a lookup, and returns its row for each id of `input`. */
  add(input: string, { name: table, size, capacity }: TableConfig, isTrained: boolean): t.Tensor {
    const { tensor, items, ids: given } = this.feed.input(input);
    const onDevice = this.onDeviceTables.find(({ name }) => name === table);
    const none = new Uint32Array();
    const rows = new t.Variable([tensor.size, size]);
    const gradient = isTrained ? new t.Variable(rows.shape) : undefined;
    const lookup = { table, keys: none, counts: none, rows, gradient, staysOnDevice: Boolean(onDevice) };
    if (onDevice && isTrained && !items.sequence && (given!.below === Infinity) === (onDevice.capacity !== undefined)) {
      const groups = createKeyGroups(tensor.size);
      this.#deviceGroupedLookups.set({ ...lookup, groups }, input);
      return t.gather(rows, t.iota(tensor.size), () => groups);
    }
    const key = `${input} ${capacity}`;
    if (!this.#selections.has(key)) this.#selections.set(key, this.#createSelection(input, capacity));
    const { selection, ids } = this.#selections.get(key)!;
    selection.lookups.push(lookup);
    return ids.lookUp(rows);
  }

  /** Gives the lookups a batch's keys, in the order of a table's `shards`. */
  select(batch: Batch, shards: number): void {
    for (const selection of this.selections) selection.select(batch, shards);
    for (const [lookup, input] of this.#deviceGroupedLookups)
      lookup.keys = (batch.values[input] as Uint32Array).subarray(0, batch.rows * this.#wordsInRow(input));
  }

  #wordsInRow(input: string): number {
    const { tensor, ids } = this.feed.input(input);
    return tensor.shape[1] * (ids!.below === Infinity ? 2 : 1);
  }

  #createSelection(input: string, capacity?: number): { selection: DistinctIds; ids: Ids } {
    const spec = this.feed.inputs[input];
    const { tensor, items } = this.feed.input(input);
    const [count, width] = tensor.shape;
    const keyColumns = spec.type === "ids" ? spec.keyColumns : undefined;
    const columns = keyColumns ?? [input];
    const selection = new DistinctIds(input, {
      spec,
      ids: tensor.size,
      width,
      columns,
      isWide: Boolean(keyColumns),
      capacity,
    });
    const place = (to: Uint32Array, { values: { [input]: from }, rows }: Batch): unknown => {
      const { numbers } = selection.selected;
      return this.feed.scatterToItems(to, count, "starts" in from ? { ...from, values: numbers } : numbers, rows);
    };
    // Tokens are placed in another order than the one in which they were numbered and grouped.
    return {
      selection,
      ids: this.feed.uploadIds(tensor.shape, place, items.sequence ? t.groupIds : () => selection.selected),
    };
  }
}
