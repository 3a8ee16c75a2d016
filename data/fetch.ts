// Opens the files that cells name, such as photos, a few rows ahead of their encoding.

import { dirname, resolve } from "node:path";
import { CellError, describe, FileCell, type Row, textIn } from "./cells/cell.js";
import { type Encoding, typeOf } from "./inputs/index.js";
import type { Fetched, Fetcher } from "./inputs/input.js";
import type { BoundChunk } from "./read.js";

const CHUNK_BYTES = 2 ** 24;
const OPEN_FILES = 8;

/** Cuts a chunk into shorter ones, whose rows end in a `Fetched`. If no input opens files, it stays as it is. */
export async function* fetchFiles(bound: BoundChunk, encoding: Encoding): AsyncGenerator<BoundChunk> {
  const inputs = bound.layout.bindings.flatMap(({ name, options, columns: [column] }) => {
    const fetcher = typeOf(options).createFetcher?.(options, encoding[name]);
    return fetcher ? { name, column, fetcher } : [];
  });
  if (inputs.length === 0) return yield bound;
  const step = Math.ceil(CHUNK_BYTES / inputs.reduce((sum, { fetcher }) => sum + fetcher.bytes, 0));
  const folder = typeof bound.place.file === "string" ? dirname(bound.place.file) : ".";
  for (let start = 0; start < bound.chunk.rows.length; start += step) {
    const rows = bound.chunk.rows.slice(start, start + step).map((row) => [...row, new Map()]);
    const part = bound.withRows(start, rows);
    const queue = part.goodRows.values();
    const work = async (): Promise<void> => {
      for (const row of queue)
        for (const { name, column, fetcher } of inputs)
          (rows[row].at(-1) as Fetched).set(name, await fetchCell(rows[row], column, folder, fetcher));
    };
    await Promise.all(Array.from({ length: OPEN_FILES }, work));
    yield part;
  }
}

async function fetchCell(row: Row, column: number, folder: string, fetcher: Fetcher): Promise<Uint8Array | CellError> {
  const cell = row[column];
  const text = typeof cell === "string" ? textIn(cell) : undefined;
  // A table that was written on Windows is read on every system.
  const file = cell instanceof FileCell ? cell.bytes : text && resolve(folder, text.replaceAll("\\", "/"));
  if (!file) return new CellError(column, "the path of a file", describe(cell));
  try {
    return await fetcher.fetch(file, column);
  } catch (error) {
    if (error instanceof CellError) return error;
    throw error;
  }
}
