// Cuts a table of rows in time into windows. A window is a row with two more columns for each of its own: NAME.past, the
// cells of the rows up to this one, and NAME.next, those of the rows after it.

import { range } from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import { appendTo, formatList, plural } from "../../util/index.js";
import { type Cell, describe, keyTextOf, type Row } from "../cells/cell.js";
import { type Column, ColumnFinder } from "../cells/columns.js";
import { sortedByTime, TimeColumn } from "../cells/time-column.js";
import { limits } from "../limits.js";
import type { WindowOptions } from "./fields.js";
import type { Chunk, Table } from "./format.js";
import { CHUNK_VALUES } from "./values.js";

const SUFFIX = /\.(past|next)$/;

/** The file's column that a window's column comes from. */
export const sourceColumnOf = (column: Column): Column =>
  typeof column === "string" ? column.replace(SUFFIX, "") : column;

interface SourceRow {
  readonly chunk: Chunk;
  readonly row: number;
  readonly time?: number;
}

interface Window {
  /** The rows of its series in order, and the place there of its own. */
  readonly series: readonly SourceRow[];
  readonly at: number;
}

/**
 * Yields the windows in order of time. A prediction that reads no `.next` column gets only the last of each series,
 * whose future is unknown.
 */
export async function* cutWindows(
  chunks: AsyncIterable<Chunk>,
  options: WindowOptions,
  wanted: readonly Column[],
  isForPrediction = false,
): AsyncGenerator<Chunk> {
  const { past, horizon, minPast = past } = options;
  const rows: SourceRow[] = [];
  const times = new TimeColumn("data.window.by");
  for await (const chunk of chunks) {
    if (chunk.errors?.length) yield { ...chunk, rows: [] };
    if (chunk.rows.length > 0 && options.by !== undefined)
      times.add(chunk, new ColumnFinder(chunk.table).find(options.by));
    for (const row of chunk.rows.keys()) rows.push({ chunk, row });
    if (rows.length * chunk.table.width > limits.windowCells)
      throw new UsageError(
        `${chunk.table.source}: data.window takes a file of at most ${plural(limits.windowCells, "cell")}; put its series in several`,
      );
  }
  if (rows.length === 0) return;

  const own = rows[0].chunk.table;
  const seriesOf = seriesKeyIn(own, options);
  const rowTimes = options.by === undefined ? undefined : times.finish();
  const bySeries = new Map<string, SourceRow[]>();
  const all = Array.from(rowTimes ? sortedByTime(rowTimes) : rows.keys(), (i): Window => {
    const key = seriesOf(rows[i].chunk.rows[rows[i].row]);
    const series = appendTo(bySeries, key, { ...rows[i], time: rowTimes?.[i] });
    return { series, at: series.length - 1 };
  });
  checkTimes(all, options);

  const names = [...new Set(wanted.filter((column) => SUFFIX.test(String(column))))] as string[];
  const isForecast = isForPrediction && !names.some((name) => name.endsWith(".next"));
  const needed = minPast + (isForecast ? 0 : horizon);
  const windows = all.filter(
    ({ series, at }) => at + 1 >= minPast && (isForecast ? at === series.length - 1 : at + horizon < series.length),
  );
  const need = `${own.source}: data.window needs ${plural(needed, "row")} in a series`;
  if (windows.length === 0) throw new UsageError(`${need}, and the file has fewer`);
  const short = [...bySeries].flatMap(([key, { length }]) =>
    length < needed ? describe(key.replaceAll("\0", " ")) : [],
  );
  const shortOnes = short.length > 0 ? [`${need}, so it leaves out ${formatList(short, 5)}`] : [];

  const finder = new ColumnFinder(own);
  const added = names.map((name) => ({ source: finder.find(sourceColumnOf(name)), isPast: name.endsWith(".past") }));
  const header = own.names?.slice(0, own.width) ?? range(own.width).map(String);
  const table = {
    source: own.source,
    notes: [...(own.notes ?? []), ...shortOnes],
    omissions: shortOnes,
    names: [...header, ...names],
    width: own.width + names.length,
  };
  const step = Math.ceil(CHUNK_VALUES / (own.width + names.length * (past + horizon)));
  for (let first = 0; first < windows.length; first += step)
    yield chunkOf(windows.slice(first, first + step), table, added, options);
}

/** Gives a text that only the rows of one series share. */
export function seriesKeyIn(table: Table, { series = [] }: Partial<WindowOptions> = {}): (row: Row) => string {
  const finder = new ColumnFinder(table);
  const columns = [series].flat().map((column) => finder.find(column));
  return (row) => columns.map((column) => keyTextOf(row[column])).join("\0");
}

/** Many rows of one time are most likely of several series, which windows would mix. In a log of events they are usual. */
function checkTimes(windows: readonly Window[], { by, series: named, minPast }: WindowOptions): void {
  if (by === undefined || (named !== undefined && minPast !== undefined)) return;
  const repeats = windows.filter(({ series, at }) => at > 0 && series[at].time === series[at - 1].time);
  if (repeats.length < windows.length / 10) return;
  const { chunk, row } = repeats[0].series[repeats[0].at];
  const advice =
    "name in data.window.series all the columns that tell series apart, or for a log of events give minPast too";
  throw new UsageError(`${chunk.locate(row, 0)}: this row and many more have the same time as another; ${advice}`);
}

function chunkOf(
  windows: readonly Window[],
  table: Table,
  added: readonly { source: number; isPast: boolean }[],
  { past, horizon }: WindowOptions,
): Chunk {
  const width = table.width - added.length;
  /** The rows that a cell of a window is made of, and their column. */
  const sourcesOf = ({ series, at }: Window, column: number): [SourceRow[], number] => {
    if (column < width) return [[series[at]], column];
    const { source, isPast } = added[column - width];
    return [isPast ? series.slice(Math.max(0, at + 1 - past), at + 1) : series.slice(at + 1, at + 1 + horizon), source];
  };
  const cellOf = (window: Window, column: number): Cell => {
    const [rows, source] = sourcesOf(window, column);
    const cells = rows.map(({ chunk, row }) => chunk.rows[row][source]);
    return column >= width && (added[column - width].isPast || horizon > 1) ? cells : cells[0];
  };
  return {
    table,
    rows: windows.map((window) => range(table.width).map((column) => cellOf(window, column))),
    locate(window, column, item) {
      const [rows, source] = sourcesOf(windows[window], column);
      const { chunk, row } = rows[item ?? 0];
      const others =
        item === undefined && rows.length > 1 ? ` or one of the ${rows.length - 1} rows after it in time` : "";
      return chunk.locate(row, source) + others;
    },
    text(window, column) {
      const [rows, source] = sourcesOf(windows[window], column);
      return rows.map(({ chunk, row }) => chunk.text(row, source)).join(" ");
    },
  };
}
