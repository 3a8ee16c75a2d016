// Reads a file's cells as a format gives them, before any input sees them.

import type { Row } from "../../dist/data/cells/cell.js";
import { dataSchema, readChunks } from "../../dist/data/formats/index.js";

export interface Cells {
  names?: readonly string[];
  notes?: readonly string[];
  rows: Row[];
  /** The place of each row, without the file's path. */
  places: string[];
  errors: string[];
}

export async function cellsOf(
  path: string,
  { isForPrediction, ...data }: Record<string, unknown>,
  wanted: string[] = [],
): Promise<Cells> {
  const options = { ...dataSchema.parse({ ...data, train: path }), isForPrediction };
  const cells: Cells = { rows: [], places: [], errors: [] };
  for await (const chunk of readChunks(path, options, wanted)) {
    cells.names = chunk.table.names;
    cells.notes = chunk.table.notes;
    cells.errors.push(...(chunk.errors ?? []));
    for (const [at, row] of chunk.rows.entries()) {
      cells.rows.push(row);
      cells.places.push(chunk.locate(at, 0).replace(`${path}, `, ""));
    }
  }
  return cells;
}
