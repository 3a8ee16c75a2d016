// The tables of a quantized model, which stay in memory as they are stored. Only the rows of a batch become f32.

import {
  allocateStoredRows,
  bytesOfRow,
  dequantizeRow,
  type StoredRows,
  StoredTable,
  tensorName,
} from "../checkpoint/index.js";
import { ceilDiv, checkFitsHost } from "../compute/index.js";
import { hashKey } from "../embedding/index.js";
import { type TensorReader, UsageError } from "../files/index.js";
import type { GradientMachine } from "../gradientmachine/index.js";
import type { FoundRows, TableConfig } from "../optimizers/index.js";
import { rowsInPiece } from "../pserver/index.js";
import { piecesOf, type Span } from "../util/index.js";
import { pullWith, type ServedTables } from "./served-tables.js";

/** A typed array has at most 2³² elements in Node 20, so rows lie in pages. */
const PAGE_BITS = 16;
const PAGE_ROWS = 1 << PAGE_BITS;
/** The mean number of keys in a bucket. The buckets' starts then take a byte for each row. */
const KEYS_IN_BUCKET = 4;

/** Numbers a fixed set of keys from 0, bucket by bucket, with no empty slot. Each key is counted, and later added. */
class PackedKeys {
  readonly #keys: Uint32Array;
  /** Each bucket's first slot, then the count of keys. `count` sets each to its bucket's end, and `add` lowers it. */
  readonly #starts: Uint32Array;

  constructor(count: number) {
    this.#keys = new Uint32Array(2 * count);
    this.#starts = new Uint32Array(Math.max(1, ceilDiv(count, KEYS_IN_BUCKET)) + 1);
  }

  async count(pieces: AsyncIterable<Uint32Array>): Promise<void> {
    const starts = this.#starts;
    for await (const keys of pieces)
      for (let i = 0; i < keys.length; i += 2) starts[this.#bucketOf(keys[i], keys[i + 1])]++;
    for (let bucket = 1; bucket < starts.length; bucket++) starts[bucket] += starts[bucket - 1];
  }

  add(low: number, high: number): number {
    const slot = --this.#starts[this.#bucketOf(low, high)];
    this.#keys[2 * slot] = low;
    this.#keys[2 * slot + 1] = high;
    return slot;
  }

  /** The key's slot, or −1. */
  find(low: number, high: number): number {
    const bucket = this.#bucketOf(low, high);
    for (let slot = this.#starts[bucket]; slot < this.#starts[bucket + 1]; slot++)
      if (this.#keys[2 * slot] === low && this.#keys[2 * slot + 1] === high) return slot;
    return -1;
  }

  #bucketOf(low: number, high: number): number {
    return hashKey(low, high) % (this.#starts.length - 1);
  }
}

export class QuantizedTable {
  static async load(file: TensorReader, { name, capacity }: TableConfig): Promise<QuantizedTable> {
    const stored = new StoredTable(file, name);
    const { type, count, size } = stored;
    checkFitsHost(`table ${name}`, count * bytesOfRow(type, size));
    const all = { offset: 0, size: count };
    const pieces = [...piecesOf(all, rowsInPiece(size))];
    const readKeys = async (rows: Span): Promise<Uint32Array> =>
      new Uint32Array(await file.slice(tensorName(name, "keys"), "U64", rows.offset, rows.size));
    async function* allKeys(): AsyncGenerator<Uint32Array> {
      for (const piece of pieces) yield await readKeys(piece);
    }
    const index = capacity === undefined ? undefined : new PackedKeys(count);
    await index?.count(allKeys());

    const pages = Array.from(piecesOf(all, PAGE_ROWS), (page) => allocateStoredRows(type, page.size, size));
    for (const piece of pieces) {
      const rows = await stored.read(piece);
      const keys = index && (await readKeys(piece));
      for (let i = 0; i < piece.size; i++) {
        const slot = keys ? index.add(keys[2 * i], keys[2 * i + 1]) : piece.offset + i;
        copyRow(rows, i, pages[slot >>> PAGE_BITS], slot % PAGE_ROWS, size);
      }
    }
    return new QuantizedTable(size, pages, index);
  }

  private constructor(
    private readonly size: number,
    private readonly pages: readonly StoredRows[],
    private readonly index?: PackedKeys,
  ) {}

  read(keys: Uint32Array): FoundRows {
    const { size, pages, index } = this;
    const found = new Uint8Array(keys.length / 2);
    const values = new Float32Array(found.length * size);
    for (let i = 0; i < found.length; i++) {
      const slot = index ? index.find(keys[2 * i], keys[2 * i + 1]) : keys[2 * i];
      if (slot < 0) continue;
      found[i] = 1;
      dequantizeRow(pages[slot >>> PAGE_BITS], slot % PAGE_ROWS, size, values, i * size);
    }
    return { values, found };
  }
}

function copyRow(from: StoredRows, fromRow: number, to: StoredRows, toRow: number, size: number): void {
  for (let j = 0; j < size; j++) to.codes[toRow * size + j] = from.codes[fromRow * size + j];
  if (!to.scale || !to.min) return;
  to.scale[toRow] = from.scale![fromRow];
  to.min[toRow] = from.min![fromRow];
}

export async function attachQuantizedTables(machine: GradientMachine, file: TensorReader): Promise<ServedTables> {
  const tables = new Map<string, QuantizedTable>();
  for (const table of machine.network.layout.tables) tables.set(table.name, await QuantizedTable.load(file, table));
  pullWith(machine, (table, keys) => tables.get(table)!.read(keys));
  const refuse = (table: string): Promise<never> =>
    Promise.reject(new UsageError(`${table} is quantized, so its rows cannot change; export the run again`));
  return { write: refuse, erase: refuse };
}
