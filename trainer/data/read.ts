// Joins a format to the input types: walks a file's rows to learn an encoding, or to encode them by one.

import { UsageError } from "../errors.js";
import { CellError, describe, type Row } from "./cells.js";
import { ColumnFinder, namesIn, type Column, type Placement } from "./columns.js";
import type { Chunk, Table } from "./formats/format.js";
import { readChunks, type DataOptions, type Files } from "./formats/index.js";
import { columnsOf, typeOf } from "./inputs/index.js";
import type { Encoding, InputEncoding, InputOptions } from "./inputs/index.js";
import type { Binding, Bound, Bounds, Encoder, Learner, Role } from "./inputs/input.js";
import { finishRows, rowBytesOf, type Rows, type Stores } from "./store.js";

/** The part of a job that says how to read data. */
export interface DataSpec {
  data: DataOptions;
  inputs: Record<string, InputOptions>;
}

/** Encoded rows come in pieces of about this size, since a short sparse line can become a very long row. */
const pieceBytes = 2 ** 24;

/** Reads as much of the training file as the inputs need. `count` is its number of rows, if they needed all. */
export async function learnEncoding(spec: DataSpec, file: Files): Promise<{ encoding: Encoding; count?: number }> {
  const inputs = Object.entries(spec.inputs);
  const wanted = namesIn(inputs.flatMap(([name, options]) => columnsOf(name, options)));
  let learners: { name: string; placement: Placement; learner: Learner<InputEncoding> }[] | undefined;
  let curious: Learner<InputEncoding>[] = [];
  let count = 0;

  for await (const chunk of readChunks(file, spec.data, wanted)) {
    if (!learners) {
      const finder = new ColumnFinder(chunk.table);
      learners = inputs.map(([name, options]) => {
        const columns = finder.expand(columnsOf(name, options));
        const learner = typeOf(options).learner(bind(name, options, chunk.table, columns));
        return { name, placement: finder.place(columns), learner };
      });
      curious = learners.map(({ learner }) => learner);
    }
    visitRows(chunk, 0, chunk.rows.length, (row) => {
      curious = curious.filter((learner) => learner.observe(row));
    });
    count += chunk.rows.length;
    if (curious.length === 0) break;
  }
  const entries = (learners ?? []).map(({ name, placement, learner }) => [name, { ...learner.finish(), placement }]);
  return { encoding: Object.fromEntries(entries) as Encoding, count: curious.length > 0 ? count : undefined };
}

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

/** Encodes the rows of one file. */
export class FileEncoder {
  readonly table: Table;
  readonly #inputs: { name: string; encoder: Encoder }[];
  readonly #kept: number[];

  constructor(spec: DataSpec, encoding: Encoding, table: Table, { inputs, keep = [], bounds }: Selection) {
    const finder = new ColumnFinder(table);
    const placementsOf = (names: readonly string[]): Placement[] =>
      names.flatMap((name) => encoding[name].placement ?? []);
    const read = placementsOf(inputs);
    const unread = placementsOf(Object.keys(encoding).filter((name) => !inputs.includes(name)));
    this.table = table;
    this.#kept = keep.map((column) => finder.find(column));
    this.#inputs = inputs.map((name) => {
      const [options, learned] = [spec.inputs[name], encoding[name]];
      const columns = learned.placement
        ? finder.recall(learned.placement, read, unread)
        : finder.expand(columnsOf(name, options));
      return { name, encoder: typeOf(options).encoder(bind(name, options, table, columns, bounds?.[name]), learned) };
    });
  }

  /** Adds rows `start` to `end` − 1 of `chunk` to `stores`. */
  encode(chunk: Chunk, start: number, end: number, stores: Stores): void {
    visitRows(chunk, start, end, (row) => {
      for (const { name, encoder } of this.#inputs) encoder.encode(row, stores[name]);
    });
  }

  /** The text of the kept columns in one row. */
  keep(chunk: Chunk, row: number): string[] {
    return this.#kept.map((column) => chunk.text(row, column));
  }

  /** After the last chunk: lines for the user about the file. */
  review(role: Role): string[] {
    return [...(this.table.notes ?? []), ...this.#inputs.flatMap(({ encoder }) => encoder.review(role))];
  }
}

interface Selection {
  /** The inputs to read. The file may lack the columns of the others. */
  inputs: readonly string[];
  /** Columns to return as text: names, or numbers from 0. */
  keep?: readonly string[];
  bounds?: Bounds;
}

/** Streams a file's chunks, each with the one encoder of that file. */
export async function* openFile(
  spec: DataSpec,
  encoding: Encoding,
  file: Files,
  selection: Selection,
): AsyncGenerator<[Chunk, FileEncoder]> {
  const columns = selection.inputs.flatMap(
    (name): Column[] => encodingOf(spec, encoding, name).placement?.columns ?? columnsOf(name, spec.inputs[name]),
  );
  let encoder: FileEncoder | undefined;
  for await (const chunk of readChunks(file, spec.data, namesIn([...columns, ...(selection.keep ?? [])]))) {
    yield [chunk, (encoder ??= new FileEncoder(spec, encoding, chunk.table, selection))];
  }
}

/**
 * Streams one file in order, in pieces of bounded size. `kept[row][i]` is the text of column `keep[i]`. For IDX,
 * `file` is a path for each input, or just the path if one input is read.
 */
export async function* readRows(
  spec: DataSpec,
  encoding: Encoding,
  file: Files,
  selection: Selection,
): AsyncIterable<Rows & { kept: string[][] }> {
  const emptyStores = (): Stores => storesFor(spec, encoding, selection.inputs);
  const step = Math.ceil(pieceBytes / Math.max(1, rowBytesOf(emptyStores())));
  for await (const [chunk, encoder] of openFile(spec, encoding, file, selection)) {
    for (let start = 0; start < chunk.rows.length; start += step) {
      const count = Math.min(step, chunk.rows.length - start);
      const stores = emptyStores();
      for (const store of Object.values(stores)) store.reserve(count);
      encoder.encode(chunk, start, start + count, stores);
      const kept = Array.from({ length: count }, (_, row) => encoder.keep(chunk, start + row));
      yield { ...finishRows(stores, count), kept };
    }
  }
}

function bind(
  name: string,
  options: InputOptions,
  table: Table,
  columns: number[],
  bound?: Bound,
): Binding<InputOptions> {
  return { name, options, bound, columns, source: table.source, decimal: table.decimal ?? "." };
}

/** Visits rows `start` to `end` − 1, and gives any fault in a cell its place in the file. */
function visitRows(chunk: Chunk, start: number, end: number, visit: (row: Row) => void): void {
  let index = start;
  try {
    for (; index < end; index++) visit(chunk.rows[index]);
  } catch (error) {
    if (!(error instanceof CellError)) throw error;
    const name = chunk.table.names?.[error.column];
    const column = name ? describe(name) : error.column;
    throw new UsageError(`${chunk.locate(index, error.column, error.item)}, column ${column}: ${error.message}`, {
      cause: error,
    });
  }
}
