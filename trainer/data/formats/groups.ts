// Joins consecutive rows that agree in one column, such as a query's documents, into one row of lists.

import { UsageError } from "../../../files/index.js";
import { describe } from "../cells.js";
import { ColumnFinder, columnSchema, type Column } from "../columns.js";
import { limits } from "../limits.js";
import type { Chunk, Table } from "./format.js";

export const groupByField = columnSchema
  .optional()
  .describe("Consecutive rows that agree in this column become one row, whose other columns are lists.");

interface Group {
  key: string;
  members: { chunk: Chunk; row: number }[];
}

export async function* groupRows(chunks: AsyncIterable<Chunk>, by: Column): AsyncGenerator<Chunk> {
  let layout: { table: Table; keyColumn: number } | undefined;
  let open: Group | undefined;
  for await (const chunk of chunks) {
    const closed: Group[] = [];
    for (let row = 0; row < chunk.rows.length; row++) {
      layout ??= { table: chunk.table, keyColumn: new ColumnFinder(chunk.table).find(by) };
      const { keyColumn } = layout;
      const key = chunk.text(row, keyColumn);
      const refuse = (cause: string): UsageError => new UsageError(`${chunk.locate(row, keyColumn)}: ${cause}`);
      if (key === "") throw refuse(`expected a value in column ${describe(by)}, by which rows are grouped, found none`);
      if (open?.key !== key) {
        if (open) closed.push(open);
        open = { key, members: [] };
      }
      if (open.members.push({ chunk, row }) > limits.groupRows) {
        throw refuse(`the group ${describe(key)} has more than the limit of ${limits.groupRows} rows`);
      }
    }
    yield layout ? { ...chunkOf(closed, layout.table, layout.keyColumn), faults: chunk.faults } : chunk;
  }
  if (open && layout) yield chunkOf([open], layout.table, layout.keyColumn);
}

function chunkOf(groups: readonly Group[], table: Table, keyColumn: number): Chunk {
  return {
    table,
    rows: groups.map(({ members }) =>
      Array.from({ length: table.width }, (_, column) => {
        const cells = members.map(({ chunk, row }) => chunk.rows[row][column]);
        return column === keyColumn ? cells[0] : cells;
      }),
    ),
    locate(group, column, item = 0) {
      const { chunk, row } = groups[group].members[column === keyColumn ? 0 : item];
      return chunk.locate(row, column);
    },
    text(group, column) {
      const { key, members } = groups[group];
      return column === keyColumn ? key : members.map(({ chunk, row }) => chunk.text(row, column)).join(" ");
    },
  };
}
