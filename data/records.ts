// Encodes rows that come from a program rather than from a file: objects by column name, or arrays.

import { UsageError } from "../files/index.js";
import { isSequence } from "../gradientmachine/index.js";
import { isMapping } from "../util/index.js";
import { BadRows } from "./bad-rows.js";
import { type Cell, describe, ExcerptCell, FileCell, type Row } from "./cells/cell.js";
import { type Column, ColumnFinder, type Join, type SavedColumns } from "./cells/columns.js";
import { createStores, type EncodedRows, RowEncoder, transformContext } from "./encode.js";
import { fetchFiles } from "./fetch.js";
import { type Chunk, foldName, type Table } from "./formats/format.js";
import { parseLine } from "./formats/libsvm.js";
import { cellOf, createChunk } from "./formats/values.js";
import { columnsOf, type Encoding, type InputOptions, specOf } from "./inputs/index.js";
import { joinRecord, joinsOfRecords } from "./joins.js";
import { BoundChunk, createLayout, type InputLayout, type RowSelection } from "./read.js";
import { concatRows } from "./rows.js";
import type { DataSpec } from "./spec.js";
import { blankRow, type Rows } from "./store.js";

/** A column that is read, and how the first input that reads it does so. */
export interface ColumnUse {
  readonly name: Column;
  readonly type: InputOptions["type"];
  readonly sequence: boolean;
}

/** `place` names the row, for a message. */
type CellConverter = (value: unknown, place: string) => Cell;

/** Each row is read as the only row of a file would be, so none changes how another is read. */
export class RecordEncoder {
  /** The columns that a row must have. */
  readonly columns: readonly ColumnUse[];
  /** The columns that a row may have, in place of the cells that the model has saved for its keys. */
  readonly joinedColumns: readonly string[];
  readonly #joins: readonly Join[];
  /** Every row is laid out as the inputs' columns are, so that the inputs' encoders are made only once. */
  readonly #table: Table & { names: string[] };
  readonly #layout: InputLayout;
  readonly #converters: CellConverter[];
  readonly #unread: SavedColumns[];
  /** The positions of `columns` in an array, by the array's length. */
  readonly #positions = new Map<number, number[]>();
  readonly #encoder: RowEncoder;

  /** If `arePrompts`, the spaces at the ends of a text count. */
  constructor(
    private readonly spec: DataSpec,
    private readonly encoding: Encoding,
    private readonly selection: RowSelection,
    arePrompts: boolean,
  ) {
    const { inputs } = selection;
    const placements = placementsOf(spec, encoding);
    const read = inputs.map((input) => placements.get(input)!);
    this.#unread = [...placements].flatMap(([input, placement]) => (inputs.includes(input) ? [] : placement));

    const readers = new Map<Column, { input: string; position: number }>();
    const positions = inputs.map((input, i) =>
      read[i].columns.map((name) => {
        if (!readers.has(name)) readers.set(name, { input, position: readers.size });
        return readers.get(name)!.position;
      }),
    );
    const columns = Array.from(readers, ([name, { input }]) => ({
      name,
      type: encoding[input].type,
      sequence: isSequence(specOf(spec.inputs[input], encoding[input])),
    }));
    this.#converters = columns.map((column) => createConverter(column, spec, arePrompts));
    const names = columns.map(({ name }) => String(name));
    this.#table = { source: "rows", names, width: names.length, isEndless: true };
    const context = transformContext(spec, encoding, selection);
    this.#joins = read.flatMap(joinsOfRecords);
    this.joinedColumns = this.#joins.flatMap((join) => join.columns.map(({ name }) => name));
    const keys = [...new Set(this.#joins.map(({ on }) => on))].filter((name) => !readers.has(name));
    this.columns = [...columns, ...keys.map((name) => ({ name, type: "ids", sequence: false }) as const)].filter(
      ({ name }) => !this.joinedColumns.includes(String(name)),
    );
    this.#layout = createLayout(context, this.#table, { positions, placements: read, kept: [] });
    this.#encoder = new RowEncoder(context);
  }

  get blank(): Rows {
    return blankRow(createStores(this.spec, this.encoding, this.selection.inputs));
  }

  /** `first` is the number of rows before these, for messages. Throws UsageError for a bad one. */
  async encode(records: readonly object[], first: number): Promise<Rows & Pick<EncodedRows, "unknown">> {
    const locate = (row: number): string => `row ${first + row + 1}`;
    const unmatched = this.#joins.length > 0 ? records.map(() => new Map<string, Cell>()) : undefined;
    const rows = records.map((record, row) =>
      this.#cellsOf(joinRecord(record, this.#joins, locate(row), unmatched?.[row]), locate(row)),
    );
    const chunk: Chunk = {
      ...createChunk(this.#table, rows, locate),
      unmatchedKey: unmatched && ((row, column) => unmatched[row].get(foldName(this.#table.names[column]))),
    };
    const place = { file: "rows", index: 0, offset: first };
    const whole = new BoundChunk(chunk, this.#layout, place, new BadRows());
    const pieces: EncodedRows[] = [];
    for await (const bound of fetchFiles(whole, this.encoding)) pieces.push(...this.#encoder.encode(bound));
    const unknown = pieces.flatMap((piece) => piece.indices.map((_, row) => piece.unknown[row]));
    const { count, values } = concatRows(pieces);
    return { count, values, unknown };
  }

  #cellsOf(record: object, place: string): Row {
    const keys = isMapping(record)
      ? this.#keysIn(record, place)
      : this.#positionsIn((record as ArrayLike<unknown>).length, place);
    return keys.map((key, i) => this.#converters[i]((record as Record<Column, unknown>)[key], place));
  }

  #keysIn(record: Record<string, unknown>, source: string): Column[] {
    let finder: ColumnFinder | undefined;
    let names: string[] | undefined;
    return this.#table.names.map((name) => {
      if (Object.hasOwn(record, name)) return name;
      // ColumnFinder would take a number for a position, but keys have no order.
      if (/^\d+$/.test(name))
        throw new UsageError(`${source}: there is no column ${name}; give an array, or an object that has this key`);
      names ??= Object.keys(record);
      if (names.length === 0) throw new UsageError(`${source}: there is no column ${describe(name)}; the row is empty`);
      finder ??= new ColumnFinder({ source, names, width: names.length });
      return names[finder.find(name)];
    });
  }

  #positionsIn(width: number, source: string): Column[] {
    if (!this.#positions.has(width)) {
      const finder = new ColumnFinder({ source, width });
      const { placements, bindings } = this.#layout;
      const found: number[] = [];
      for (const [i, placement] of placements.entries())
        finder
          .resolveSaved(placement, placements, this.#unread)
          .forEach((at, j) => (found[bindings[i].columns[j]] = at));
      this.#positions.set(width, found);
    }
    return this.#positions.get(width)!;
  }
}

/** A model that was imported, or trained on random data, has seen no file. Its columns are those that its job names. */
function placementsOf({ inputs }: DataSpec, encoding: Encoding): Map<string, SavedColumns> {
  const numbered = new ColumnFinder({ source: "the job", width: Infinity });
  const spellOut = (column: Column): Column[] =>
    /^\d+(\s*\.\.\s*\d+)?$/.test(String(column)) ? numbered.expand([column]) : [column];
  const named = Object.entries(inputs).map(
    ([input, options]) =>
      [input, encoding[input].placement?.columns ?? columnsOf(input, options).flatMap(spellOut)] as const,
  );
  const all = [...new Set(named.flatMap(([, columns]) => columns))];
  const width = all.filter((name) => typeof name === "number").reduce((max, at) => Math.max(max, at + 1), all.length);
  return new Map(named.map(([input, columns]) => [input, encoding[input].placement ?? { columns, width }]));
}

function createConverter({ name, type }: ColumnUse, { data }: DataSpec, arePrompts: boolean): CellConverter {
  // A path would let whoever sends a row choose the files that are opened.
  if (type === "image" || type === "mask")
    return (value, place) => {
      if (value instanceof Uint8Array && value.length > 0) return new FileCell(value);
      const expected = "the bytes of an image's file, in a Buffer or Uint8Array";
      const found = describe(cellOf(value));
      throw new UsageError(`${place}, column ${describe(name)}: expected ${expected}, found ${found}`);
    };
  if (type === "sparse")
    return (value) =>
      isMapping(value)
        ? Object.fromEntries(Object.entries(value).map(([feature, number]) => [feature, cellOf(number) ?? null]))
        : cellOf(value);
  if (data.format === "libsvm" && name === "features") return pairsOrNumbers;
  return (value) => (arePrompts && typeof value === "string" ? new ExcerptCell(value) : cellOf(value));
}

/** Makes the cell of a dense input that was trained on LIBSVM. With `groupBy`, that is a list of lines. */
function pairsOrNumbers(value: unknown, place: string): Cell {
  if (Array.isArray(value)) return value.map((item) => pairsOrNumbers(item, place));
  return typeof value === "string" && value.includes(":") ? parseLine(value.trim(), place)[1] : cellOf(value);
}
