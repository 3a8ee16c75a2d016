// Reads Parquet: one file, or a folder of them as Spark and Hive write it, whose key=value folders are columns too.

import { basename, dirname, resolve, sep } from "node:path";
import { unescape } from "node:querystring";
import { z } from "zod";
import { UsageError } from "../../files/index.js";
import { ArrayCell, type Cell, describe } from "../cells/cell.js";
import { type Column, ColumnFinder } from "../cells/columns.js";
import { listFolder } from "../io/folders.js";
import { limits } from "../limits.js";
import { fileFields, tableRowFields } from "./fields.js";
import type { Chunk, ReadMode, Table } from "./format.js";
import { columnsTestedBy, skipField } from "./skip.js";
import { cellOf, cellSize, CHUNK_VALUES, createChunk } from "./values.js";

export const parquetSchema = z.strictObject({
  format: z.literal("parquet").describe("A Parquet file, or a folder of them, whose key=value folders are columns."),
  ...fileFields,
  ...tableRowFields,
  skip: skipField,
});

export async function* readParquet(
  root: string,
  { skip = [], isForPrediction }: z.output<typeof parquetSchema> & ReadMode,
  _wanted: readonly string[],
  columns: readonly Column[],
): AsyncGenerator<Chunk> {
  const { ParquetFile } = await import("./parquet-file.js");
  const { files, skipped } = await listFolder(root, isHidden);
  if (skipped.some((path) => basename(path) === "_delta_log")) {
    throw new UsageError(
      `${root}: the files of a Delta table include deleted rows; write the table out as plain Parquet`,
    );
  }
  if (files.length === 0) throw new UsageError(`${root}: the folder has no Parquet files`);

  // The columns of a folder are those of its first file.
  let table: Table | undefined;
  let positions: number[] | undefined;
  for (const { path } of files) {
    const file = await ParquetFile.open(path);
    const partition = partitionOf(path);
    const names = [...new Set([...file.names, ...partition.keys()])];
    const known = (table ??= { source: root, names, width: names.length }).names!;
    // A name that the file lacks may be a joined column's. If not, whatever reads it will say so.
    const finder = new ColumnFinder(table);
    const own = columns.filter(
      (column) => typeof column === "number" || /^\d+$|\.\./.test(column) || finder.has(column),
    );
    positions ??= [...new Set([...finder.expand(own), ...columnsTestedBy(isForPrediction ? [] : skip, table)])];
    const wanted = positions.map((position) => ({ name: known[position], position }));
    const absent = wanted.find(({ name }) => !names.includes(name));
    if (absent) throw new UsageError(`${path}: there is no column ${describe(absent.name)}, as ${files[0].path} has`);

    const stored = wanted.filter(({ name }) => file.names.includes(name));
    const template = known.map((name): Cell => partition.get(name));
    for await (const { first, count, values } of file.read(stored.map(({ name }) => name))) {
      for (let next = 0; next < count;) {
        const start = first + next;
        const rows: Cell[][] = [];
        for (let size = 0; next < count && size < CHUNK_VALUES; next++, size += table.width) {
          const row = template.slice();
          for (let at = 0; at < stored.length; at++) {
            const value = values[at][next];
            const cell = typeof value === "number" ? value : isVector(value) ? arrayOf(value) : cellOf(value ?? null);
            row[stored[at].position] = cell;
            if (typeof cell !== "number") size += cellSize(cell);
          }
          rows.push(row);
        }
        yield createChunk(table, rows, (row) => `${path}, row ${start + row + 1}`);
      }
    }
  }
}

/** Checksums, and markers and work in progress such as _SUCCESS and _temporary. */
function isHidden(name: string): boolean {
  return name.startsWith(".") || (name.startsWith("_") && !name.includes("="));
}

/** The whole path counts, so that a pattern or one partition's folder gives the same columns as the table's folder. */
function partitionOf(path: string): Map<string, string | null> {
  const folders = dirname(resolve(path)).normalize().split(sep);
  const pairs = folders.map((folder) => /^([^=]+)=(.*)$/s.exec(folder));
  return new Map(
    pairs
      .filter((pair) => pair !== null)
      .map(([, key, value]) => [unescape(key), value === "__HIVE_DEFAULT_PARTITION__" ? null : unescape(value)]),
  );
}

/** Spark ML's vector, which is sparse if its type is 0 and dense if it is 1. */
type Vector = { type: 0; size: number; indices: number[]; values: number[] } | { type: 1; values: number[] };

function isVector(value: unknown): value is Vector {
  if (typeof value !== "object" || value === null) return false;
  const { type, size, indices, values } = value as Record<string, unknown>;
  if (!Array.isArray(values) || !("indices" in value)) return false;
  if (type !== 0) return type === 1;
  if (typeof size !== "number" || size < 1 || size > limits.rowSize || !Array.isArray(indices)) return false;
  return indices.length === values.length && indices.every((index: number) => index >= 0 && index < size);
}

function arrayOf(vector: Vector): ArrayCell {
  if (vector.type === 1) return new ArrayCell([vector.values.length], Float64Array.from(vector.values));
  const values = new Float64Array(vector.size);
  vector.indices.forEach((index, entry) => (values[index] = vector.values[entry]));
  return new ArrayCell([vector.size], values);
}
