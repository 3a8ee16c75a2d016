// Gives a file the columns that it may lack, such as that of a label which none of its rows has.

import { ColumnFinder } from "../cells/columns.js";
import type { Chunk } from "./format.js";

export async function* withEmptyColumns(chunks: AsyncIterable<Chunk>, names: readonly string[]): AsyncGenerator<Chunk> {
  for await (const chunk of chunks) {
    const { table } = chunk;
    const finder = new ColumnFinder(table);
    const absent = table.names ? names.filter((name) => !finder.has(name)) : [];
    if (absent.length === 0) {
      yield chunk;
      continue;
    }
    const { width } = table;
    yield {
      ...chunk,
      table: { ...table, names: [...table.names!.slice(0, width), ...absent], width: width + absent.length },
      rows: chunk.rows.map((row) => [...row.slice(0, width), ...absent.map(() => null)]),
      locate: (row, column, item) => chunk.locate(row, column < width ? column : 0, item),
      text: (row, column) => (column < width ? chunk.text(row, column) : ""),
    };
  }
}
