// A base model with deltas laid over it, read as if it were one file. Only the deltas' newest values are held in memory.

import { DistinctKeys } from "../../embedding/index.js";
import { joinArrays, piecesOf, type Span } from "../../util/index.js";
import type { ModelTensors } from "../saved.js";
import { tensorName } from "../weights/specs.js";
import { LazyStateDict, type LazyTensor, lazyTensor, lazyTensors, readerOfRows } from "../weights/state-dict.js";
import type { Delta } from "./delta.js";

const KEYS_AT_A_TIME = 2 ** 17;

/** What all the deltas come to, for one table: every key that they name, and the rows of those that they leave. */
interface Patch {
  readonly named: DistinctKeys;
  readonly keys: Uint32Array;
  readonly rows: Float32Array;
}

async function readPatch(table: string, deltas: readonly Delta[]): Promise<Patch> {
  const countIn = ({ file }: Delta, list: string): number => file.tensors.get(tensorName(table, list))!.shape[0];
  const named = new DistinctKeys(
    deltas.reduce((sum, delta) => sum + countIn(delta, "keys") + countIn(delta, "removed"), 0),
  );
  const kept = { keys: [new Uint32Array()], rows: [new Float32Array()] };
  // The newest delta that names a key decides its row.
  for (const delta of deltas.toReversed()) {
    const [, width] = delta.file.tensors.get(table)!.shape;
    for await (const { keys, rows } of delta.rows(table)) {
      const first = named.count;
      for (let i = 0; i < keys.length / 2; i++) {
        const known = named.count;
        if (named.add(keys[2 * i], keys[2 * i + 1]) === known)
          rows.copyWithin((known - first) * width, i * width, (i + 1) * width);
      }
      kept.keys.push(named.keys.slice(2 * first, 2 * named.count));
      kept.rows.push(rows.slice(0, (named.count - first) * width));
    }
    const removed = await delta.keys(table, "removed");
    for (let i = 0; i < removed.length / 2; i++) named.add(removed[2 * i], removed[2 * i + 1]);
  }
  return { named, keys: joinArrays(kept.keys), rows: joinArrays(kept.rows) };
}

/** An array keeps its rows' places, since no delta removes any. */
function patchedArray(base: LazyTensor, { named, rows }: Patch): LazyTensor {
  const [, width] = base.shape;
  const patched = new Uint32Array(rows.buffer);
  const read = readerOfRows(width, async ({ offset, size }) => {
    const values = new Uint32Array(await base.read(offset * width, size * width));
    for (let row = 0; row < size; row++) {
      const number = named.find(offset + row, 0);
      if (number >= 0) values.set(patched.subarray(number * width, (number + 1) * width), row * width);
    }
    return values;
  });
  return { ...base, read };
}

/** The rows `kept` of `base`, which are in rising order, and then those of `added`. */
function keptThenAdded(base: LazyTensor, kept: Uint32Array, added: Uint32Array): LazyTensor {
  const [, elements = 1] = base.shape;
  const width = base.dtype === "U64" ? 2 : elements;
  const shape = base.shape.with(0, kept.length + added.length / width);
  async function readRows({ offset, size }: Span): Promise<Uint32Array> {
    const values = new Uint32Array(size * width);
    const own = kept.subarray(offset, offset + size);
    if (own.length > 0) {
      const span = new Uint32Array(await base.read(own[0] * elements, (own.at(-1)! + 1 - own[0]) * elements));
      for (let i = 0; i < own.length; i++)
        for (let j = 0; j < width; j++) values[i * width + j] = span[(own[i] - own[0]) * width + j];
    }
    const [from, to] = [offset, offset + size].map((row) => Math.max(0, row - kept.length) * width);
    values.set(added.subarray(from, to), own.length * width);
    return values;
  }
  return { dtype: base.dtype, shape, read: readerOfRows(elements, readRows, base.dtype) };
}

/** The numbers of a hash table's rows whose keys no delta names. */
async function unnamedRows(keys: LazyTensor, named: DistinctKeys): Promise<Uint32Array> {
  const rows = new Uint32Array(keys.shape[0]);
  let count = 0;
  for (const { offset, size } of piecesOf({ offset: 0, size: rows.length }, KEYS_AT_A_TIME)) {
    const some = new Uint32Array(await keys.read(offset, size));
    for (let i = 0; i < size; i++) if (named.find(some[2 * i], some[2 * i + 1]) < 0) rows[count++] = offset + i;
  }
  return rows.subarray(0, count);
}

/** `deltas` are in order, and may be closed afterwards. Closing the result closes `base`. */
export async function overlay(base: ModelTensors, deltas: readonly Delta[]): Promise<ModelTensors> {
  const tensors = lazyTensors(base);
  const last = deltas.at(-1)!;
  for (const name of last.denseNames) {
    const values = new Float32Array(await last.file.slice(name, "F32"));
    tensors.set(name, {
      ...tensors.get(name)!,
      read: async (first, count) => values.slice(first, first + count).buffer,
    });
  }
  for (const table of new Set(deltas.flatMap(({ metadata }) => metadata.tables))) {
    const patch = await readPatch(
      table,
      deltas.filter(({ metadata }) => metadata.tables.includes(table)),
    );
    const keys = tensorName(table, "keys");
    if (!tensors.has(keys)) {
      tensors.set(table, patchedArray(lazyTensor(base, table), patch));
      continue;
    }
    const kept = await unnamedRows(lazyTensor(base, keys), patch.named);
    tensors.set(table, keptThenAdded(lazyTensor(base, table), kept, new Uint32Array(patch.rows.buffer)));
    tensors.set(keys, keptThenAdded(lazyTensor(base, keys), kept, patch.keys));
  }
  return Object.assign(new LazyStateDict(base.path, tensors, base), { path: base.path });
}
