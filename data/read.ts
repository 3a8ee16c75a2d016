// Reads several files as if all were laid out like the first, and binds each input to its columns.

import { UsageError } from "../files/index.js";
import type { Constraint } from "../gradientmachine/index.js";
import type { BadRows } from "./bad-rows.js";
import { type Cell, CellError, type Row } from "./cells/cell.js";
import { ColumnFinder, type Join, type SavedColumns } from "./cells/columns.js";
import { inferMarks, type NumberColumn, type NumberRows } from "./cells/decimal-marks.js";
import type { ColumnMarks } from "./column-marks.js";
import { fetchFiles } from "./fetch.js";
import { type Chunk, locateCell, remapRows, type Table } from "./formats/format.js";
import { type Files, readChunks, type ReadOptions } from "./formats/index.js";
import { optionsForEvalFile } from "./formats/eval-files.js";
import { columnsOf, type Encoding, type InputOptions } from "./inputs/index.js";
import type { Binding, Input } from "./inputs/input.js";
import { areRereadable, nameOf } from "./io/paths.js";
import type { DataSpec } from "./spec.js";

/** Called many times a second with the number of a file's rows that have been read. */
export type OnRead = (file: string, rows: number) => void;

export interface RowSelection {
  /** The inputs to read. A file may lack the columns of the others. */
  inputs: readonly string[];
  /** Columns to return as text: names, or numbers from 0. */
  keep?: readonly string[];
  constraints?: readonly Constraint[];
  /** The inputs whose cut tokens are wanted too. Those that have a `maxLength` get values under a `cutTokensName`. */
  histories?: readonly string[];
  /** Records the rows that are skipped. By default a bad row is an error. */
  badRows?: BadRows;
  onRead?: OnRead;
  /** After the last row, `readRows` adds lines for the user on what it ignored. */
  omissions?: string[];
  /** Whether each row must give a result, so that none may be taken for a title, or for a blank. */
  isForPrediction?: boolean;
}

/** One reading of some files, in which a column has one decimal mark throughout. */
export interface ReadContext extends RowSelection {
  readonly spec: DataSpec;
  /** Absent while the encoding is being fitted. */
  readonly encoding?: Encoding;
  readonly badRows: BadRows;
  readonly marks: ColumnMarks;
  readonly joins: readonly Join[];
  readonly optionalColumns?: ReadOptions["optionalColumns"];
  /** Whether the files are not the training ones, and so may have another format. */
  readonly isEvalData?: boolean;
  /** Receives lines for the user on how each file was read. */
  readonly notes?: string[];
}

/** Where the first file has the columns that are read. The lists follow the order of `inputs` and `keep`. */
export interface InputLayout {
  readonly bindings: readonly Binding<InputOptions>[];
  readonly placements: readonly SavedColumns[];
  readonly kept: readonly number[];
}

/** A chunk, with the inputs that read it and its place in the files. */
export class BoundChunk {
  /** The indices of the rows that are not known to be bad. */
  readonly goodRows: readonly number[];

  /** In `place`, `index` is the file's among those that are read, and `offset` counts its rows before the chunk. */
  constructor(
    readonly chunk: Chunk,
    readonly layout: InputLayout,
    readonly place: { readonly file: Files; readonly index: number; readonly offset: number },
    private readonly badRows: BadRows,
  ) {
    const bad = badRows.in(nameOf(place.file));
    const all = chunk.rows.map((_, row) => row);
    this.goodRows = bad.size > 0 ? all.filter((row) => !bad.has(place.offset + row)) : all;
  }

  /** A chunk in which `rows` stand for the consecutive ones from `start`. */
  withRows(start: number, rows: readonly Row[]): BoundChunk {
    const chunk = remapRows(this.chunk, rows, (row) => start + row);
    return new BoundChunk(chunk, this.layout, { ...this.place, offset: this.place.offset + start }, this.badRows);
  }

  /** Visits `rows`, rejects those for which `visit` throws CellError, and returns the others. */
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

  /** Records a bad row. Throws if the job allows no more. */
  reject(row: number, { column, item, message }: CellError): void {
    const { file, offset } = this.place;
    this.badRows.add(nameOf(file), offset + row, `${locateCell(this.chunk, row, column, item)}: ${message}`);
  }
}

/** `numbers` has an entry for each of the `columns`, if the input reads numbers. */
export function bindInput(
  input: Input<InputOptions>,
  { names: header, source, isEndless }: Table,
  columns: readonly number[],
  numbers: readonly NumberColumn[] = [],
): Binding<InputOptions> {
  const marks: NumberColumn[] = [];
  numbers.forEach((column, at) => (marks[columns[at]] = column));
  return { ...input, columns, header, source, marks, isEndless };
}

/** Binds the selected inputs to their `positions` in `table`. */
export function createLayout(
  { spec, inputs, marks }: ReadContext,
  table: Table,
  { positions, placements, kept }: Omit<InputLayout, "bindings"> & { positions: readonly number[][] },
): InputLayout {
  const bindings = inputs.map((name, i) =>
    bindInput({ name, options: spec.inputs[name] }, table, positions[i], marks.of(name, placements[i].columns)),
  );
  return { bindings, placements, kept };
}

/** Yields the chunks of `files`, with their decimal marks inferred and any files that their cells name fetched. */
export async function* readInputs(files: readonly Files[], context: ReadContext): AsyncGenerator<BoundChunk> {
  const { encoding, marks } = context;
  let columns: NumberRows["columns"] | undefined;
  async function* again(): AsyncGenerator<NumberRows> {
    for await (const { chunk } of readAligned(files, { ...context, notes: undefined, omissions: undefined }))
      yield { chunk, columns: columns! };
  }
  const all = areRereadable(files) ? again : undefined;
  for await (const bound of readAligned(files, context)) {
    const { bindings, placements } = bound.layout;
    columns ??= bindings.flatMap(({ name, columns: positions }, i) =>
      marks.of(name, placements[i].columns).map((column, at) => [column, positions[at]] as const),
    );
    await inferMarks({ chunk: bound.chunk, columns }, marks.isTraining, all);
    yield* encoding ? fetchFiles(bound, encoding) : [bound];
  }
}

async function* readAligned(files: readonly Files[], context: ReadContext): AsyncGenerator<BoundChunk> {
  const { spec, encoding, inputs, keep = [], badRows, notes } = context;
  const wanted = inputs.flatMap((name) => encoding?.[name].placement?.columns ?? columnsOf(name, spec.inputs[name]));
  const data = readOptionsOf(context);
  const readsText = inputs.every((name) => ["text", "subwords"].includes(spec.inputs[name].type));
  const textColumn = readsText && new Set(wanted).size === 1 && typeof wanted[0] === "string" ? wanted[0] : undefined;
  let first: { table: Table; columns: number[]; layout: InputLayout } | undefined;
  for (const [index, file] of files.entries()) {
    const options = context.isEvalData ? await optionsForEvalFile(file, data, textColumn) : data;
    let align: ((chunk: Chunk) => Chunk) | undefined;
    let offset = 0;
    for await (const chunk of readChunks(file, options, [...wanted, ...keep])) {
      for (const message of chunk.errors ?? []) badRows.add(nameOf(file), message, message);
      if (chunk.rows.length === 0) continue;
      if (!align) {
        const found = findColumns(chunk.table, context, first?.layout);
        const columns = [...found.positions.flat(), ...found.kept];
        const table = files.length > 1 ? { ...chunk.table, source: nameOf(files) } : chunk.table;
        first ??= { table, columns, layout: createLayout(context, table, found) };
        align = aligner({ ...first.table, delimiter: table.delimiter }, first.columns, columns);
        notes?.push(...(table.notes ?? []));
        if (context.isForPrediction) context.omissions?.push(...(table.omissions ?? []));
      }
      yield new BoundChunk(align(chunk), first!.layout, { file, index, offset }, badRows);
      offset += chunk.rows.length;
      context.onRead?.(nameOf(file), offset);
    }
    // Programs that write a table in parts often leave some empty.
    if (offset === 0) notes?.push(`${nameOf(file)}: the file has no rows`);
  }
}

/** Text windows use the saved model's token rule, so they count tokens as its text inputs do. */
function readOptionsOf({
  spec: { data },
  encoding = {},
  isForPrediction,
  joins,
  marks,
  optionalColumns,
}: ReadContext): ReadOptions {
  const hasNoEmoji = Object.values(encoding).some((one) => one.type === "text" && one.rule === "alphanumerics");
  const isOfWords = data.format === "text" && data.tokens === "words";
  return {
    ...data,
    isForPrediction,
    joins,
    optionalColumns,
    isTraining: marks.isTraining,
    ...(isOfWords && hasNoEmoji && { rule: "alphanumerics" }),
  };
}

/** Resolves each input's columns from the saved encoding, else from the `first` training file, else from the job. */
function findColumns(table: Table, { spec, encoding, inputs, keep = [] }: ReadContext, first?: InputLayout) {
  const finder = new ColumnFinder(table);
  const kept = keep.map((column) => finder.find(column));
  const known = inputs.map((name, i) => (encoding ? encoding[name].placement : first?.placements[i]));
  const read = known.filter((placement) => placement !== undefined);
  const unread = Object.entries(encoding ?? {}).flatMap(
    ([name, one]) => (!inputs.includes(name) && one.placement) || [],
  );
  const positions = inputs.map((name, i) =>
    known[i] ? finder.resolveSaved(known[i], read, unread) : finder.expand(columnsOf(name, spec.inputs[name])),
  );
  return { positions, placements: positions.map((own, i) => known[i] ?? finder.save(own)), kept };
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
    unmatchedKey: chunk.unmatchedKey && ((row, column) => chunk.unmatchedKey!(row, sources[column])),
  });
}
