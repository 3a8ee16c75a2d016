// Joins consecutive rows that agree in one column, such as a query's documents, into one row of lists.

import { DistinctKeys } from "../../embedding/index.js";
import { UsageError } from "../../files/index.js";
import { describe } from "../cells/cell.js";
import { type Column, ColumnFinder } from "../cells/columns.js";
import { hashText } from "../cells/hash-text.js";
import { limits } from "../limits.js";
import type { Chunk, Table } from "./format.js";

interface Group {
  key: string;
  members: { chunk: Chunk; row: number }[];
}

/** Holds texts by their 64-bit hashes, in a few words each. */
class TextSet {
  #hashes = new DistinctKeys(1024);

  /** Returns whether the text is new. */
  add(text: string): boolean {
    const { count, keys } = this.#hashes;
    if (2 * count === keys.length) {
      this.#hashes = new DistinctKeys(2 * count);
      for (let at = 0; at < keys.length; at += 2) this.#hashes.add(keys[at], keys[at + 1]);
    }
    return this.#hashes.add(...hashText(text)) === count;
  }
}

export async function* groupRows(chunks: AsyncIterable<Chunk>, by: Column): AsyncGenerator<Chunk> {
  let layout: { table: Table; keyColumn: number } | undefined;
  let open: Group | undefined;
  const earlierKeys = new TextSet();
  for await (const chunk of chunks) {
    const closed: Group[] = [];
    for (let row = 0; row < chunk.rows.length; row++) {
      layout ??= { table: chunk.table, keyColumn: new ColumnFinder(chunk.table).find(by) };
      const { keyColumn } = layout;
      const key = chunk.text(row, keyColumn);
      const refuse = (cause: string): UsageError => new UsageError(`${chunk.locate(row, keyColumn)}: ${cause}`);
      if (key === "") throw refuse(`expected a value in column ${describe(by)}, by which rows are grouped, found none`);
      if (open?.key !== key) {
        if (!earlierKeys.add(key))
          throw refuse(
            `the group ${describe(key)} began earlier; sort the file by ${describe(by)}, as data.groupBy needs`,
          );
        if (open) closed.push(open);
        open = { key, members: [] };
      }
      if (open.members.push({ chunk, row }) > limits.groupRows) {
        throw refuse(`the group ${describe(key)} has more than the limit of ${limits.groupRows} rows`);
      }
    }
    yield layout ? { ...chunkOf(closed, layout.table, layout.keyColumn), errors: chunk.errors } : chunk;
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
