// Moves sparse tables between files and wherever they live, a piece at a time. A hash table's tensors have a row for
// each of its keys, in one order.

import { setImmediate } from "node:timers/promises";
import { Random } from "../compute/index.js";
import { mapAhead } from "../data/index.js";
import type { Entries } from "../embedding/index.js";
import type { SavedKind, TensorSource } from "../files/index.js";
import type { GradientMachine, TableSpec } from "../gradientmachine/index.js";
import type { Job } from "../job/index.js";
import { DivergenceError, RECORD_HEAD, stepRuleOf, storesOf, TIME_ZERO, widthOf } from "../optimizers/index.js";
import type { Clock, RowChanges, StoreShape, TableConfig } from "../optimizers/index.js";
import { LocalTables, rowsInPiece, type Tables, type View } from "../pserver/index.js";
import { allFinite, copyItem, joinArrays, piecesOf, type Span, subarrayOf } from "../util/index.js";
import { applyPendingDecay } from "./pending-decay.js";
import type { ShardedStore } from "./shards.js";
import { type ValueSource } from "./state.js";
import { tensorName } from "./weights/specs.js";

/** Eviction scores are named after their strategy, so that a run with another strategy does not load them. */
const scoresOf = (table: TableConfig, store: StoreShape): string => (store.name === table.name && table.evict) || "lru";

/** The keys `offset` to `offset + size` − 1, which are an array table's row numbers. */
export function rowNumberKeys({ offset, size }: Span): Entries {
  const keys = new Uint32Array(2 * size);
  for (let i = 0; i < size; i++) keys[2 * i] = offset + i;
  return { keys, scores: new Uint32Array(2 * size) };
}

export async function countRows(tables: Tables, store: string): Promise<number> {
  return (await tables.usage(store)).reduce((sum, { rows }) => sum + rows, 0);
}

/** A table's tensors to save. A model gets the weights with their decay applied; a checkpoint, every vector as stored. */
export async function tableTensors(
  tables: Tables,
  table: TableConfig,
  job: Job,
  kind: SavedKind,
  clock: Clock,
): Promise<TensorSource[]> {
  const sources: TensorSource[] = [];
  for (const store of storesOf(kind === "model" ? { ...table, frozen: true } : table, stepRuleOf(job.optimizer))) {
    const count = store.rows ?? (await countRows(tables, store.name));
    const spansOf = (size: number): Iterable<Span> => piecesOf({ offset: 0, size }, rowsInPiece(widthOf(store)));
    async function* pieces(): AsyncGenerator<Entries> {
      if (!store.capacity) for (const span of spansOf(count)) yield rowNumberKeys(span);
      else
        for await (const { keys, scores } of tables.entries(store.name))
          for (const span of spansOf(keys.length / 2))
            yield { keys: subarrayOf(keys, 2, span), scores: subarrayOf(scores, 2, span) };
    }
    const add = (
      vector: string,
      type: Pick<TensorSource, "shape" | "dtype">,
      of: (piece: Entries) => Promise<ArrayBufferView> | ArrayBufferView,
    ): void => {
      // A server reads the next piece while this one is written.
      sources.push({ name: tensorName(store.name, vector), ...type, chunks: () => mapAhead(pieces(), of) });
    };

    for (const [vector, width] of store.vectors) {
      const view: View = kind === "model" ? { clock } : { vector };
      add(vector, { shape: [count, width] }, async ({ keys }) => {
        const { values } = await tables.read(store.name, view, keys);
        if (!allFinite(values)) throw new DivergenceError(tensorName(store.name, vector), clock.step);
        return values;
      });
    }
    const longs = { shape: [count], dtype: "U64" } as const;
    if (store.capacity) add("keys", longs, ({ keys }) => keys);
    if (store.capacity && kind === "checkpoint") add(scoresOf(table, store), longs, ({ scores }) => scores);
  }
  return sources;
}

/** A table's tensors in a delta, with the keys whose rows those have. */
export async function changedTensors(
  tables: Tables,
  { name, size }: TableConfig,
  clock: Clock,
): Promise<{ keys: Uint32Array; tensors: TensorSource[] }> {
  const pages: RowChanges[] = [];
  for await (const page of tables.changes(name)) pages.push(page);
  const [keys, removed] = (["changed", "removed"] as const).map((list) => joinArrays(pages.map((page) => page[list])));
  async function* pieces(): AsyncGenerator<Uint32Array> {
    for (const span of piecesOf({ offset: 0, size: keys.length / 2 }, rowsInPiece(size)))
      yield subarrayOf(keys, 2, span);
  }
  async function read(some: Uint32Array): Promise<Float32Array> {
    const { values } = await tables.read(name, { clock }, some);
    if (!allFinite(values)) throw new DivergenceError(name, clock.step);
    return values;
  }
  const longs = (list: string, words: Uint32Array): TensorSource => ({
    name: tensorName(name, list),
    dtype: "U64",
    shape: [words.length / 2],
    chunks: () => [words],
  });
  const rows = { name, shape: [keys.length / 2, size], chunks: () => mapAhead(pieces(), read) };
  return { keys, tensors: [rows, longs("keys", keys), longs("removed", removed)] };
}

/** Where a checkpoint's tensors of a table lie in the records that servers write. */
export function shardedStoresOf(table: TableConfig, job: Job): ShardedStore[] {
  return storesOf(table, stepRuleOf(job.optimizer)).map((store) => {
    const tensors: ShardedStore["tensors"] = [];
    let start = RECORD_HEAD;
    for (const [vector, words] of store.vectors) {
      tensors.push({ name: tensorName(store.name, vector), dtype: "F32", start, words });
      start += words;
    }
    for (const [i, vector] of (store.capacity ? ["keys", scoresOf(table, store)] : []).entries())
      tensors.push({ name: tensorName(store.name, vector), dtype: "U64", start: 2 * i, words: 2 });
    return { name: store.name, rows: store.capacity ? undefined : store.rows, recordWords: start, tensors };
  });
}

interface TableSource extends ValueSource {
  /** Whether the job may use the file's optimizer state. */
  readonly hasOptimizerState?: boolean;
  /** The steps that the tables have taken. */
  readonly tableStep: number;
}

/** A hash table gets the file's rows, keyed by default by their numbers. An array starts as a dense tensor does. */
export async function loadTable(
  tables: Tables,
  table: TableConfig,
  spec: TableSpec,
  job: Job,
  source: TableSource,
): Promise<void> {
  const { tensors: file, tableStep } = source;
  const random = new Random(source.seed, "initial", table.name);
  for (const store of storesOf(table, stepRuleOf(job.optimizer))) {
    const vectors = [...store.vectors.keys()];
    const width = widthOf(store);
    const has = (vector: string): boolean => file?.tensors.has(tensorName(store.name, vector)) ?? false;
    const slots = vectors.slice(1).filter((vector) => vector !== "lastStep");
    const isKept = (vector: string): boolean =>
      slots.includes(vector)
        ? source.hasOptimizerState === true && slots.every(has)
        : has(vector) && !(vector === "lastStep" && source.pendingDecay?.has(store.name));
    const count = store.rows ?? file?.tensors.get(tensorName(store.name, vectors[0]))?.shape[0] ?? 0;

    for (const span of piecesOf({ offset: 0, size: count }, rowsInPiece(width))) {
      const read = (vector: string, dtype: "F32" | "U64", size = 1): Promise<ArrayBuffer> =>
        file!.slice(tensorName(store.name, vector), dtype, span.offset * size, span.size * size);
      const rows = new Float32Array(span.size * width);
      let start = 0;
      for (const [vector, size] of store.vectors) {
        let values: Float32Array = isKept(vector)
          ? new Float32Array(await read(vector, "F32", size))
          : new Float32Array(span.size * size);
        if (isKept(vector)) {
          if (vector === "weight") values = await applyPendingDecay(values, store.name, span.offset * size, source);
        } else if (vector === "weight") for (let i = 0; i < values.length; i++) values[i] = spec.initializer(random);
        else if (vector === "lastStep") values.fill(tableStep);
        for (let row = 0; row < span.size; row++) copyItem(values, row * size, size, rows, row * width + start);
        start += size;
      }
      const entries = { ...rowNumberKeys(span) };
      if (has("keys")) entries.keys = new Uint32Array(await read("keys", "U64"));
      if (has(scoresOf(table, store))) entries.scores = new Uint32Array(await read(scoresOf(table, store), "U64"));
      await tables.write(store.name, entries, rows);
      // Loading a large table takes longer than a lease, so let heartbeats be answered.
      await setImmediate();
    }
  }
}

/** Gives a machine local tables that only serve rows, from a model's file if there is one. */
export async function attachLocalTables(
  machine: GradientMachine,
  job: Job,
  source: ValueSource,
  areFrozen = true,
): Promise<LocalTables> {
  const { layout, tables: specs } = machine.network;
  const shapes = layout.tables.map((table) => (areFrozen ? { ...table, frozen: true } : table));
  const optimizer = stepRuleOf(job.optimizer);
  const settings = { optimizer, seed: source.seed, earlierSteps: 0, scheduleStart: TIME_ZERO };
  const tables = await LocalTables.create(machine.device, shapes, settings);
  for (const [i, table] of shapes.entries()) await loadTable(tables, table, specs[i], job, { ...source, tableStep: 0 });
  machine.pull = (lookup, training) => tables.pull(lookup, TIME_ZERO, training);
  return tables;
}
