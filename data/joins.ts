// Reads the files of `data.join`, and saves in an encoding the columns of them that its inputs read.

import { UsageError } from "../files/index.js";
import { isMapping, plural } from "../util/index.js";
import { type Cell, copyText, describe, keyTextOf } from "./cells/cell.js";
import { ColumnFinder, type Column, type Join, namesIn, type SavedColumns } from "./cells/columns.js";
import { optionsForEvalFile } from "./formats/eval-files.js";
import { foldName, locateCell } from "./formats/format.js";
import { readChunks, type ReadOptions } from "./formats/index.js";
import { findJoinedRow, isBlank, isUnmatched } from "./formats/join.js";
import { cellSize, textOf } from "./formats/values.js";
import { sourceColumnOf } from "./formats/windows.js";
import { columnsOf, type Encoding } from "./inputs/index.js";
import { checkRereadable, resolveFiles } from "./io/paths.js";
import { limits } from "./limits.js";
import type { DataSpec } from "./spec.js";

/** The options that read a table's rows as its file has them. */
export const withoutReshaping = (data: ReadOptions): ReadOptions =>
  ({ ...data, groupBy: undefined, window: undefined }) as ReadOptions;

/** Of each file, only the columns that inputs name are kept. */
export async function readJoins({ data, inputs }: DataSpec): Promise<Join[]> {
  const sources = "join" in data ? [data.join ?? []].flat() : [];
  const named = Object.entries(inputs).flatMap(([name, options]) => columnsOf(name, options).map(sourceColumnOf));
  const wanted = [...named, ...sources.map(({ on }) => on)];
  const joins: Join[] = [];
  for (const { file, on, key = on } of sources) {
    const [path] = resolveFiles(data.dir, file) as string[];
    checkRereadable([path]);
    const options = await optionsForEvalFile(path, {
      ...withoutReshaping(data),
      sheet: undefined,
      skip: undefined,
    } as ReadOptions);
    joins.push({ on, ...(await readTable(path, options, key, wanted)) });
  }
  return joins;
}

async function readTable(
  path: string,
  options: ReadOptions,
  key: string,
  wanted: readonly Column[],
): Promise<Omit<Join, "on">> {
  const keys = new Set<string>();
  let columns: { name: string; position: number; cells: Cell[] }[] | undefined;
  let size = 0;
  for await (const chunk of readChunks(path, options, [key, ...namesIn(wanted)])) {
    if (chunk.errors?.length) throw new UsageError(chunk.errors[0]);
    if (chunk.rows.length === 0) continue;
    const finder = new ColumnFinder(chunk.table);
    const keyColumn = finder.find(key);
    const isHere = (name: string): boolean => finder.has(name) || name.split("..").every((end) => finder.has(end));
    const ranges = wanted.filter((name) => typeof name === "string" && isHere(name));
    const positions = new Set(finder.expand(ranges).sort((a, b) => a - b));
    positions.delete(keyColumn);
    columns ??= Array.from(positions, (position) => ({ name: chunk.table.names![position], position, cells: [] }));
    for (const [i, row] of chunk.rows.entries()) {
      const text = copyText(keyTextOf(row[keyColumn]));
      if (text === "" || keys.size === keys.add(text).size)
        throw new UsageError(
          `${locateCell(chunk, i, keyColumn)}: expected a key that no other row has, found ${describe(text)}`,
        );
      for (const { position, cells } of columns) {
        cells.push(plainCell(row[position]));
        size += cellSize(text) + cellSize(row[position]);
      }
      if (size > limits.joinedValues)
        throw new UsageError(
          `${path}: data.join takes at most ${plural(limits.joinedValues, "value")}; join larger tables beforehand`,
        );
    }
  }
  if (!columns?.length)
    throw new UsageError(`${path}: expected rows, with a column that an input names, for data.join`);
  return { keys: [...keys], columns: columns.map(({ name, cells }) => ({ name, cells })) };
}

/** A cell as a saved encoding gives it back. */
function plainCell(cell: Cell): Cell {
  if (typeof cell === "string") return copyText(cell);
  if (typeof cell === "number") return Number.isFinite(cell) ? cell : String(cell);
  return typeof cell === "object" && cell !== null ? (JSON.parse(textOf(cell)) as Cell) : (cell ?? null);
}

/** The parts of `joins` that give the columns that are `read`, by their folded names, or that give the keys to those. */
function neededOf(joins: readonly Join[], read: Set<string>): Join[] {
  const needed = joins.toReversed().flatMap((join) => {
    const columns = join.columns.filter((column) => read.has(foldName(column.name)));
    if (columns.length > 0) read.add(foldName(join.on));
    return columns.length > 0 ? { ...join, columns } : [];
  });
  return needed.toReversed();
}

/** `encoding`, in which each input has the joined columns that it needs. */
export function withJoins(encoding: Encoding, joins: readonly Join[]): Encoding {
  if (joins.length === 0) return encoding;
  const entries = Object.entries(encoding).map(([name, one]) => {
    const own = neededOf(
      joins,
      new Set(one.placement!.columns.map((column) => foldName(String(sourceColumnOf(column))))),
    );
    return [name, own.length > 0 ? { ...one, placement: { ...one.placement!, joins: own } } : one] as const;
  });
  return Object.fromEntries(entries);
}

export const savedJoins = (encoding: Encoding, inputs: readonly string[]): Join[] =>
  inputs.flatMap((name) => encoding[name]?.placement?.joins ?? []);

/** The joins for rows that a program gives. Such a row is a whole window, whose `KEY.past` stands for each `NAME.past`. */
export function joinsOfRecords({ columns, joins = [] }: SavedColumns): Join[] {
  const suffixes = new Set(columns.map((column) => String(column).slice(String(sourceColumnOf(column)).length)));
  return [...suffixes].flatMap((suffix) => {
    const read = new Set(columns.map((column) => foldName(String(column))));
    return neededOf(
      joins.map(({ on, keys, columns: own }) => ({
        on: on + suffix,
        keys,
        columns: own.map(({ name, cells }) => ({ name: name + suffix, cells })),
      })),
      read,
    );
  });
}

/**
 * A program's row, with the joined cells that it lacks. A list of keys gives lists of cells.
 * `unmatched` gets any key that a join lacks, by the folded name of the column that it leaves empty.
 */
export function joinRecord(
  record: object,
  joins: readonly Join[],
  place: string,
  unmatched?: Map<string, Cell>,
): object {
  if (joins.length === 0 || !isMapping(record)) return record;
  const whole = Object.assign(Object.create(null) as Record<string, unknown>, record);
  for (const join of joins) {
    const names = Object.keys(whole);
    const finder = new ColumnFinder({ source: place, names, width: names.length });
    for (const { name, cells } of join.columns) {
      const own = finder.has(name) ? names[finder.find(name)] : undefined;
      if (own !== undefined && !(isBlank(whole[own]) && finder.has(join.on))) continue;
      const cellFor = (key: unknown): unknown => cells[findJoinedRow(join, textOf(key as Cell)) ?? -1] ?? null;
      const key = whole[names[finder.find(join.on)]];
      if (!Array.isArray(key) && isUnmatched(join, textOf(key as Cell))) unmatched?.set(foldName(name), key as Cell);
      whole[own ?? name] = Array.isArray(key) ? key.map(cellFor) : cellFor(key);
    }
  }
  return { ...whole };
}
