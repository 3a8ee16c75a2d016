// Opens the files that cells name, such as photos, a few rows ahead of their encoding.

import { dirname, resolve } from "node:path";
import { CellError, describe, FileCell, type Row, textIn } from "./cells.js";
import type { Chunk } from "./formats/format.js";
import type { Fetcher } from "./inputs/input.js";
import { type Origin, Stretch } from "./walk.js";

/** An input that opens files. `group` is the index of its columns in a stretch. */
export interface Fetching {
  name: string;
  group: number;
  fetcher: Fetcher;
}

/** By input name. It is a row's last cell. */
type Fetched = Map<string, Uint8Array | CellError>;

const STRETCH_BYTES = 2 ** 24;
const OPEN_FILES = 8;

/** Cuts `stretches` into shorter ones, whose rows carry what was fetched for them. */
export async function* fetchFiles(
  stretches: AsyncIterable<Stretch> | Iterable<Stretch>,
  route: Origin,
  inputs: readonly Fetching[],
): AsyncGenerator<Stretch> {
  const step = Math.ceil(STRETCH_BYTES / inputs.reduce((sum, { fetcher }) => sum + fetcher.bytes, 0));
  for await (const { chunk, columns, file, offset } of stretches) {
    const source = route.files[file];
    const folder = typeof source === "string" ? dirname(source) : ".";
    for (let start = 0; start < chunk.rows.length; start += step) {
      const rows = chunk.rows.slice(start, start + step).map((row) => [...row, new Map()]);
      const part: Chunk = {
        table: chunk.table,
        rows,
        locate: (row, column, item) => chunk.locate(start + row, column, item),
        text: (row, column) => chunk.text(start + row, column),
      };
      const stretch = new Stretch(route, part, columns, file, offset + start);
      const queue = stretch.rows.values();
      const work = async (): Promise<void> => {
        for (const index of queue) {
          const row = rows[index];
          for (const { name, group, fetcher } of inputs) {
            (row.at(-1) as Fetched).set(name, await fetchCell(row, columns[group][0], folder, fetcher));
          }
        }
      };
      await Promise.all(Array.from({ length: OPEN_FILES }, work));
      yield stretch;
    }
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

/** What the fetcher of input `name` made of this row's file. Throws CellError. */
export function fetchedIn(row: Row, name: string): Uint8Array {
  const fetched = (row.at(-1) as Fetched).get(name)!;
  if (fetched instanceof CellError) throw fetched;
  return fetched;
}
