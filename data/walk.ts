// Walks the rows of several files as if they were all in the first, and gives a fault in a cell its place.

import { UsageError } from "../files/index.js";
import type { BadRows } from "./bad-rows.js";
import { type Cell, CellError, type Row } from "./cells.js";
import type { Column } from "./columns.js";
import { type NumberColumn, type NumberRows, settleMarks } from "./decimal-marks.js";
import { type Chunk, placeOfCell, type Table } from "./formats/format.js";
import { type Files, readChunks, type ReadOptions } from "./formats/index.js";
import { areRereadable, nameOf } from "./paths.js";

/** Hears, many times a second, how many rows of a file have been read so far. */
export type OnRead = (file: string, rows: number) => void;

/** Where rows come from, and who hears of the bad ones. */
export interface Origin {
  readonly files: readonly Files[];
  readonly badRows: BadRows;
}

export interface Route extends Origin {
  readonly data: ReadOptions;
  /** How one of the files is read, if not always as `data` says. */
  optionsFor?(file: Files): Promise<ReadOptions>;
  /** The columns that `columnsIn` will look for. */
  readonly wanted: readonly Column[];
  /** The positions in one file of the groups of columns that are read. */
  columnsIn(table: Table): number[][];
  /** The columns of each group that are read as numbers, whose decimal marks the walk settles. */
  readonly numbers?: { readonly isTraining: boolean; columnsOf(group: number): readonly NumberColumn[] };
  /** Gets lines for the user on how each file was read. */
  readonly notes?: string[];
  readonly onRead?: OnRead;
}

/** Consecutive rows of one file, with their cells where the first file has them. */
export class Stretch {
  /** The indices in `chunk` of the rows that are not known to be bad. */
  readonly rows: readonly number[];

  /** `file` is an index into the route's files, and `offset` the number of that file's rows before these. */
  constructor(
    private readonly route: Origin,
    readonly chunk: Chunk,
    readonly columns: readonly number[][],
    readonly file: number,
    readonly offset: number,
  ) {
    const bad = route.badRows.in(nameOf(route.files[file]));
    const all = chunk.rows.map((_, row) => row);
    this.rows = bad.size > 0 ? all.filter((row) => !bad.has(offset + row)) : all;
  }

  /** Visits `rows`, and returns those in which `visit` found no fault. */
  visit(rows: readonly number[], visit: (row: Row, index: number) => void): readonly number[] {
    const bad = new Set<number>();
    for (const index of rows) {
      try {
        visit(this.chunk.rows[index], index);
      } catch (error) {
        if (!(error instanceof CellError)) throw error;
        this.reject(index, error);
        bad.add(index);
      }
    }
    return bad.size > 0 ? rows.filter((index) => !bad.has(index)) : rows;
  }

  /** Throws if the job allows no more bad rows. */
  reject(row: number, { column, item, message }: CellError): void {
    const fault = `${placeOfCell(this.chunk, row, column, item)}: ${message}`;
    this.route.badRows.add(nameOf(this.route.files[this.file]), this.offset + row, fault);
  }
}

export async function* walk(route: Route): AsyncGenerator<Stretch> {
  const { numbers, files } = route;
  let columns: NumberRows["columns"] | undefined;
  async function* again(): AsyncGenerator<NumberRows> {
    for await (const { chunk } of walkFiles({ ...route, notes: undefined })) yield { chunk, columns: columns! };
  }
  const all = areRereadable(files) ? again : undefined;
  for await (const stretch of walkFiles(route)) {
    columns ??= stretch.columns.flatMap(
      (positions, group) => numbers?.columnsOf(group).map((column, at) => [column, positions[at]] as const) ?? [],
    );
    if (numbers) await settleMarks({ chunk: stretch.chunk, columns }, numbers.isTraining, all);
    yield stretch;
  }
}

async function* walkFiles(route: Route): AsyncGenerator<Stretch> {
  const { data, files, badRows, wanted, notes } = route;
  const all = nameOf(files);
  let first: { table: Table; columns: number[][] } | undefined;
  for (const [index, file] of files.entries()) {
    let align: ((chunk: Chunk) => Chunk) | undefined;
    let offset = 0;
    for await (const chunk of readChunks(file, (await route.optionsFor?.(file)) ?? data, wanted)) {
      for (const fault of chunk.faults ?? []) badRows.add(nameOf(file), fault, fault);
      if (chunk.rows.length === 0) continue;
      const { table } = chunk;
      if (!align) {
        const columns = route.columnsIn(table);
        first ??= { table, columns };
        const source = files.length > 1 ? all : table.source;
        align = aligner({ ...first.table, source, delimiter: table.delimiter }, first.columns.flat(), columns.flat());
        notes?.push(...(table.notes ?? []));
      }
      yield new Stretch(route, align(chunk), first!.columns, index, offset);
      offset += chunk.rows.length;
      route.onRead?.(nameOf(file), offset);
    }
    // Programs that write a table in parts often leave some empty.
    if (offset === 0) notes?.push(`${nameOf(file)}: the file has no rows`);
  }
}

export function noRowsIn(files: readonly Files[], badRows: BadRows): UsageError {
  const besides = files.some((file) => badRows.in(nameOf(file)).size > 0)
    ? ` but bad ones, such as\n${badRows.record.at(-1)}`
    : "";
  return new UsageError(`${nameOf(files)}: ${files.length > 1 ? "the files have" : "the file has"} no rows${besides}`);
}

/** Moves the cells at the positions `from` to the positions `to`, which they have in `table`. */
function aligner(table: Table, to: readonly number[], from: readonly number[]): (chunk: Chunk) => Chunk {
  if (to.every((column, at) => column === from[at])) return (chunk) => ({ ...chunk, table });
  const sources = Array<number>(table.width).fill(from[0]);
  to.forEach((column, at) => (sources[column] = from[at]));
  return (chunk) => ({
    table,
    rows: chunk.rows.map((row) => sources.map((source): Cell => row[source])),
    locate: (row, column, item) => chunk.locate(row, sources[column], item),
    text: (row, column) => chunk.text(row, sources[column]),
  });
}
