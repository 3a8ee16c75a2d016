// Joins the formats to the input types: encodes the rows of files by an encoding.

import { UsageError } from "../files/index.js";
import type { Constraint } from "../gradientmachine/index.js";
import { BadRows } from "./bad-rows.js";
import { CellError } from "./cells.js";
import { ColumnMarks } from "./column-marks.js";
import { type Column, ColumnFinder, type Placement } from "./columns.js";
import { breachesIn } from "./constraints.js";
import type { NumberColumn } from "./decimal-marks.js";
import { fetchFiles, type Fetching } from "./fetch.js";
import type { Table } from "./formats/format.js";
import type { Files, ReadOptions } from "./formats/index.js";
import { optionsForLater } from "./formats/later-files.js";
import { columnsOf, type Encoding, type InputEncoding, type InputOptions, typeOf } from "./inputs/index.js";
import type { Binding, Encoder, Role } from "./inputs/input.js";
import { checkExist, type FileSet, listFiles, nameOf } from "./paths.js";
import { owned } from "./rows.js";
import type { DataSpec } from "./spec.js";
import { finishRows, rowBytesOf, type Rows, type Stores } from "./store.js";
import { noRowsIn, type OnRead, type Route, type Stretch, walk } from "./walk.js";

export interface Selection {
  /** The inputs to read. A file may lack the columns of the others. */
  inputs: readonly string[];
  /** Columns to return as text: names, or numbers from 0. */
  keep?: readonly string[];
  constraints?: readonly Constraint[];
  /** Without it, a bad row is an error. */
  badRows?: BadRows;
  onRead?: OnRead;
  /** After the last row, `readRows` adds lines for the user on what it ignored. */
  omissions?: string[];
  /** Whether each row must give a result, so that none may be taken for a title, or for a blank. */
  keepsEveryRow?: boolean;
}

/** One reading of some files, in which a column's decimal mark holds for all of them. */
export interface Reading extends Selection {
  readonly marks: ColumnMarks;
  /** Whether they are other files than the training ones, and so may have another format. */
  readonly isLater?: boolean;
}

export function laterReading(spec: DataSpec, encoding: Encoding, selection: Selection): Reading {
  return { ...selection, marks: new ColumnMarks(spec, encoding), isLater: true };
}

/** Encoded rows come in pieces of about this size at most, since a short sparse line can become a very long row. */
const PIECE_BYTES = 2 ** 24;

/** The encoding of one of the job's inputs. */
function encodingOf(spec: DataSpec, encoding: Encoding, name: string): InputEncoding {
  if (Object.hasOwn(spec.inputs, name) && encoding[name]?.type === spec.inputs[name].type) return encoding[name];
  throw new UsageError(`inputs.${name}: the model was not trained with an input of this name and type`);
}

/** An empty store for each of the `inputs`. */
export function storesFor(spec: DataSpec, encoding: Encoding, inputs: readonly string[]): Stores {
  return Object.fromEntries(
    inputs.map((name) => {
      const learned = encodingOf(spec, encoding, name);
      return [name, typeOf(learned).store(spec.inputs[name], learned)];
    }),
  );
}

/** `numbers` has an entry for each of the `columns`, if the input reads numbers. */
export function bind(
  name: string,
  options: InputOptions,
  { names: header, source, isEndless }: Table,
  columns: readonly number[],
  numbers: readonly NumberColumn[] = [],
): Binding<InputOptions> {
  const marks: NumberColumn[] = [];
  numbers.forEach((column, at) => (marks[columns[at]] = column));
  return { name, options, columns, header, source, marks, isEndless };
}

/** Windows of words count the words that the model's text inputs do. */
function readOptionsOf({ data }: DataSpec, encoding: Encoding, keepsEveryRow?: boolean): ReadOptions {
  const hasNoEmoji = Object.values(encoding).some((one) => one.type === "text" && one.rule === "alphanumerics");
  const isOfWords = data.format === "text" && data.tokens === "words";
  return { ...data, keepsEveryRow, ...(isOfWords && hasNoEmoji && { rule: "alphanumerics" }) };
}

/** Walks `files` with a group of columns for each input that is selected, and then one of the columns to keep. */
export function walkEncoded(
  spec: DataSpec,
  encoding: Encoding,
  files: readonly Files[],
  { inputs, keep = [], badRows = new BadRows(), onRead, keepsEveryRow, marks, isLater }: Reading,
  notes?: string[],
): AsyncGenerator<Stretch> {
  const named = inputs.flatMap(
    (name): Column[] => encodingOf(spec, encoding, name).placement?.columns ?? columnsOf(name, spec.inputs[name]),
  );
  const placementsOf = (names: readonly string[]): Placement[] =>
    names.flatMap((name) => encoding[name].placement ?? []);
  const read = placementsOf(inputs);
  const unread = placementsOf(Object.keys(encoding).filter((name) => !inputs.includes(name)));
  let numberColumns: (readonly NumberColumn[])[] | undefined;
  const columnsIn = (table: Table): number[][] => {
    const finder = new ColumnFinder(table);
    const kept = keep.map((column) => finder.find(column));
    const groups = inputs.map((name) => {
      const { placement } = encoding[name];
      return placement ? finder.recall(placement, read, unread) : finder.expand(columnsOf(name, spec.inputs[name]));
    });
    numberColumns ??= inputs.map((name, group) => marks.of(name, encoding[name].placement?.columns ?? groups[group]));
    return [...groups, kept];
  };
  const data = readOptionsOf(spec, encoding, keepsEveryRow);
  const route: Route = {
    data,
    optionsFor: isLater ? (file) => optionsForLater(file, data) : undefined,
    files,
    badRows,
    wanted: [...named, ...keep],
    columnsIn,
    numbers: { isTraining: marks.isTraining, columnsOf: (group) => numberColumns![group] ?? [] },
    notes,
    onRead,
  };
  const fetching = fetchingOf(spec, encoding, inputs);
  return fetching.length > 0 ? fetchFiles(walk(route), route, fetching) : walk(route);
}

/** Those of the `inputs` whose cells are files. */
export function fetchingOf(spec: DataSpec, encoding: Encoding, inputs: readonly string[]): Fetching[] {
  return inputs.flatMap((name, group) => {
    const fetcher = typeOf(encoding[name]).fetcher?.(spec.inputs[name], encoding[name]);
    return fetcher ? { name, group, fetcher } : [];
  });
}

/** Encoded rows, and their indices in the chunk that they came from. Unless `owned`, they last as long as it does. */
export interface Piece {
  readonly rows: Rows;
  readonly indices: readonly number[];
  /** By row, the inputs that held a value which the encoding does not know. Rows that held none have no entry. */
  readonly unknown: readonly (string[] | undefined)[];
}

/** Encodes rows of the stretches of one `walkEncoded`. */
export class RowEncoder {
  readonly #pieceRows: number;
  /** Encoders count what they see, so where rows may be skipped, a second set tries each row first. */
  readonly #scout?: RowEncoder;
  #encoders?: Encoder[];

  constructor(
    private readonly spec: DataSpec,
    private readonly encoding: Encoding,
    private readonly selection: Reading,
  ) {
    this.#pieceRows = Math.ceil(PIECE_BYTES / Math.max(1, rowBytesOf(storesFor(spec, encoding, selection.inputs))));
    if (selection.badRows?.limit) this.#scout = new RowEncoder(spec, encoding, { ...selection, badRows: undefined });
  }

  /** The good ones of `rows`, in pieces of bounded size. */
  *encode(stretch: Stretch, rows: readonly number[]): Generator<Piece> {
    for (let start = 0; start < rows.length; start += this.#pieceRows) {
      const some = rows.slice(start, start + this.#pieceRows);
      const piece = this.#encode(stretch, this.#scout ? this.#scout.#encode(stretch, some).indices : some);
      if (piece.rows.count > 0) yield piece;
    }
  }

  /** After the last row: lines for the user about them all. */
  review(role: Role): string[] {
    return this.#encoders?.flatMap((encoder) => encoder.review(role)) ?? [];
  }

  omissions(where: string): string[] {
    return this.#encoders?.flatMap((encoder) => encoder.omissions?.(where) ?? []) ?? [];
  }

  /** The `ids` of the encoders that have them, by input. */
  get ids(): Record<string, string[][]> {
    return Object.fromEntries(
      this.#encoders?.flatMap(({ ids }, i) => (ids ? [[this.selection.inputs[i], ids]] : [])) ?? [],
    );
  }

  /** Starts again without any rows that prove bad, since they may have left part of themselves in the stores. */
  #encode(stretch: Stretch, indices: readonly number[]): Piece {
    const { spec, encoding } = this;
    const { inputs, constraints = [], marks } = this.selection;
    const encoders = (this.#encoders ??= inputs.map((name, i) => {
      const numbers = marks.of(name, encoding[name].placement?.columns ?? stretch.columns[i]);
      const binding = bind(name, spec.inputs[name], stretch.chunk.table, stretch.columns[i], numbers);
      return typeOf(binding.options).encoder(binding, encoding[name]);
    }));
    const byName = storesFor(spec, encoding, inputs);
    const stores = inputs.map((name) => byName[name]);
    for (const store of stores) store.reserve(indices.length);
    const unknown: string[][] = [];
    let count = 0;
    const good = stretch.visit(indices, (row) => {
      for (let i = 0; i < encoders.length; i++)
        if (encoders[i].encode(row, stores[i]) === true) (unknown[count] ??= []).push(inputs[i]);
      count++;
    });
    if (good.length < indices.length) return this.#encode(stretch, good);

    const rows = finishRows(byName, indices.length);
    const breaching = new Set<number>();
    for (const { row, input, offset, expected, found } of breachesIn(rows, constraints)) {
      const columns = stretch.columns[inputs.indexOf(input)];
      stretch.reject(indices[row], new CellError(columns.at(offset) ?? columns[0], expected, found));
      breaching.add(row);
    }
    if (breaching.size === 0) return { rows, indices, unknown };
    return this.#encode(
      stretch,
      indices.filter((_, row) => !breaching.has(row)),
    );
  }
}

/**
 * Streams files in order, in pieces of bounded size. `kept[row][i]` is the text of column `keep[i]`. For IDX,
 * a file is a path for each input, or just the path if one input is read.
 */
export async function* readRows(
  spec: DataSpec,
  encoding: Encoding,
  set: FileSet,
  selection: Selection,
): AsyncIterable<Rows & { kept: string[][]; unknown: Piece["unknown"] }> {
  const files = await listFiles(set);
  checkExist(files);
  const reading = laterReading(spec, encoding, selection);
  const encoder = new RowEncoder(spec, encoding, reading);
  let isEmpty = true;
  for await (const stretch of walkEncoded(spec, encoding, files, reading)) {
    const keep = stretch.columns.at(-1)!;
    for (const { rows, indices, unknown } of encoder.encode(stretch, stretch.rows)) {
      isEmpty = false;
      const kept = indices.map((row) => keep.map((column) => stretch.chunk.text(row, column)));
      yield { ...owned(rows), kept, unknown };
    }
  }
  if (isEmpty) throw noRowsIn(files, selection.badRows ?? new BadRows());
  selection.omissions?.push(...encoder.omissions(nameOf(files)));
}
