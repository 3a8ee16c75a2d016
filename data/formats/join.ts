// Adds to each row the columns that another table has for its key.

import { UsageError } from "../../files/index.js";
import { type Cell, describe, keyTextOf, textIn } from "../cells/cell.js";
import { ColumnFinder, type Join } from "../cells/columns.js";
import type { Chunk, Table } from "./format.js";
import { textOf } from "./values.js";

const indexes = new WeakMap<Join["keys"], Map<string, number>>();

/** The number of the join's row for a key, if it has one. */
export function findJoinedRow({ keys }: Join, key: Cell): number | undefined {
  if (!indexes.has(keys)) indexes.set(keys, new Map(keys.map((text, row) => [text, row])));
  return indexes.get(keys)!.get(keyTextOf(key));
}

/** Whether a cell is empty. Only such a cell is filled in by a join. */
export const isBlank = (cell: unknown): boolean => cell === undefined || cell === null || textIn(cell as Cell) === "";

/** A blank key is a missing value, and not one that the join lacks. */
export const isUnmatched = (join: Join, key: Cell): boolean => !isBlank(key) && findJoinedRow(join, key) === undefined;

/** A join, with the positions in a joined row of its key and of each of its columns. */
interface PlacedJoin {
  readonly join: Join;
  readonly key: number;
  readonly positions: readonly number[];
}

/** A training file must not have a joined column itself, and must have some of each join's keys. */
export async function* joinRows(
  chunks: AsyncIterable<Chunk>,
  joins: readonly Join[],
  isTraining = false,
): AsyncGenerator<Chunk> {
  let layout: ReturnType<typeof layOut> | undefined;
  /** The joins for which no row has had a key yet, each with the first that was sought. */
  const unmatched = new Map<PlacedJoin, Cell>();
  for await (const chunk of chunks) {
    if (chunk.rows.length === 0) {
      yield chunk;
      continue;
    }
    const isFirst = !layout;
    const { table, placed } = (layout ??= layOut(chunk.table, joins, isTraining));
    const { width } = chunk.table;
    const rows = chunk.rows.map((own) => own.slice(0, width));
    const notes = [...(table.notes ?? [])];
    for (const one of placed) {
      const absent = rows.filter((row) => !fillRow(row, one));
      if (isFirst) unmatched.set(one, rows[0][one.key]);
      if (absent.length < rows.length) unmatched.delete(one);
      if (isFirst && isTraining && absent.length > 0) {
        const which = `${absent.length} of the first ${rows.length} rows, such as ${describe(absent[0][one.key])}`;
        notes.push(`${table.source}: data.join has nothing for the ${one.join.on} of ${which}`);
      }
    }
    const isJoined = (row: number, column: number): boolean =>
      column >= width || rows[row][column] !== chunk.rows[row][column];
    const joinOf = (column: number): PlacedJoin | undefined =>
      placed.find(({ positions }) => positions.includes(column));
    const keyOf = (row: number, column: number): Cell => rows[row][joinOf(column)!.key];
    yield {
      ...chunk,
      table: { ...table, notes },
      rows,
      locate: (row, column, item) =>
        isJoined(row, column)
          ? `${chunk.locate(row, 0)}, joined by the key ${describe(keyOf(row, column))}`
          : chunk.locate(row, column, item),
      text: (row, column) => (isJoined(row, column) ? textOf(rows[row][column]) : chunk.text(row, column)),
      unmatchedKey(row, column) {
        const one = isBlank(rows[row][column]) && joinOf(column);
        return one && isUnmatched(one.join, rows[row][one.key]) ? rows[row][one.key] : undefined;
      },
    };
  }
  for (const [{ join }, key] of isTraining ? unmatched : []) {
    const examples = `its keys are like ${describe(join.keys[0])}, and the rows' like ${describe(key)}`;
    throw new UsageError(`${layout!.table.source}: data.join has nothing for any row's ${join.on}; ${examples}`);
  }
}

/** Returns whether the join has the row's key. */
function fillRow(row: Cell[], { join, key, positions }: PlacedJoin): boolean {
  const found = findJoinedRow(join, row[key]);
  for (const [i, at] of positions.entries())
    if (isBlank(row[at])) row[at] = found === undefined ? (row[at] ?? null) : (join.columns[i].cells[found] as Cell);
  return found !== undefined;
}

/** A file that has all of a join's columns needs no key. */
function layOut(own: Table, joins: readonly Join[], isTraining: boolean): { table: Table; placed: PlacedJoin[] } {
  if (!own.names) throw new UsageError(`${own.source}: data.join needs a file whose columns have names`);
  let table = own;
  const placed = joins.flatMap((join) => {
    const finder = new ColumnFinder(table);
    const both = join.columns.filter(({ name }) => finder.has(name));
    if (isTraining && both.length > 0)
      throw new UsageError(`${own.source}: data.join gives the column ${describe(both[0].name)} too; rename either`);
    if (both.length === join.columns.length && !finder.has(join.on)) return [];
    const names = table.names!.slice(0, table.width);
    const positions = join.columns.map(({ name }) => (finder.has(name) ? finder.find(name) : names.push(name) - 1));
    table = { ...table, names, width: names.length };
    return { join, key: finder.find(join.on), positions };
  });
  return { table, placed };
}
