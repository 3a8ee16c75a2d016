// Finds the columns that a job names, by name, number or range, in a file.

import { z } from "zod";
import { UsageError } from "../../files/index.js";
import { appendTo, nearest } from "../../util/index.js";
import { foldName, type Table } from "../formats/format.js";
import { describe } from "./cell.js";

export const columnSchema = z.union([z.string(), z.int().nonnegative()]);
export type Column = z.output<typeof columnSchema>;

export const columnField = columnSchema
  .optional()
  .describe("The column's name, or its number from 0. By default the input's name.");
export const columnsField = z
  .union([z.array(columnSchema).min(1), columnSchema])
  .optional()
  .describe("Columns of one number each: names, numbers from 0, and inclusive ranges such as 0..63.");

export const columnExcludesColumns = z.refine<{ column?: unknown; columns?: unknown }>(
  ({ column, columns }) => column === undefined || columns === undefined,
  { path: ["columns"], message: "give `column` or `columns`, not both" },
);

/** Columns of another file, whose cell number i goes to the rows that have `keys[i]` in the column `on`. */
const joinSchema = z.strictObject({
  on: z.string(),
  keys: z.array(z.string()),
  columns: z.array(z.strictObject({ name: z.string(), cells: z.array(z.unknown()) })),
});
export type Join = z.output<typeof joinSchema>;

/** Where training found an input, so that later files are read alike. */
export const savedColumnsSchema = z.strictObject({
  /** Names where the training file had them, since a later file may order its columns in another way. */
  columns: z.array(columnSchema),
  /** The number of columns in the training file. */
  width: z.int().positive(),
  /** The joins that gave any of the columns, so that later rows need only their keys. */
  joins: z.array(joinSchema).optional(),
});
export type SavedColumns = z.output<typeof savedColumnsSchema>;

/** The names that `columns` may be asking for, with both ends of each range. */
export function namesIn(columns: readonly Column[]): string[] {
  return [...new Set(columns.flatMap((column) => (typeof column === "string" ? [column, ...column.split("..")] : [])))];
}

export class ColumnFinder {
  readonly #table: Table;
  readonly #exact = new Map<string, number[]>();
  readonly #folded = new Map<string, number[]>();

  constructor(table: Table) {
    this.#table = table;
    table.names?.forEach((name, position) => {
      appendTo(this.#exact, name, position);
      appendTo(this.#folded, foldName(name), position);
    });
  }

  /** The position of one column. Text is a name if the file has that name, and otherwise may be a number. */
  find(column: Column): number {
    const { source, width } = this.#table;
    if (typeof column === "number") {
      if (column < width) return column;
      throw new UsageError(`${source}: there is no column ${column}; the columns are numbered 0 to ${width - 1}`);
    }
    const matches = this.#named(column);
    if (matches.length === 1) return matches[0];
    if (matches.length > 1) {
      const advice = "rename one, or choose by number";
      throw new UsageError(`${source}: columns ${matches.join(" and ")} are both named ${describe(column)}; ${advice}`);
    }
    if (/^\d+$/.test(column)) return this.find(Number(column));
    throw new UsageError(`${source}: there is no column ${describe(column)}; ${this.#suggest(column)}`);
  }

  /** Whether the file has a column of this name. */
  has(name: string): boolean {
    return this.#named(name).length > 0;
  }

  /** The positions of `columns`, with each range `a..b` spelled out. */
  expand(columns: readonly Column[]): number[] {
    return columns.flatMap((column) => {
      const ends = typeof column === "string" && this.#named(column).length === 0 ? column.split("..") : [];
      if (ends.length !== 2) return this.find(column);
      const [first, last] = ends.map((end) => this.find(/^\s*\d+\s*$/.test(end) ? Number(end) : end));
      if (first > last) throw new UsageError(`${this.#table.source}: the range ${column} runs backwards`);
      return Array.from({ length: last - first + 1 }, (_, offset) => first + offset);
    });
  }

  /** Records `positions` for later files. */
  save(positions: readonly number[]): SavedColumns {
    const { names, width } = this.#table;
    const columns = positions.map((at) => (names?.[at] && this.#named(names[at]).length === 1 ? names[at] : at));
    return { columns, width };
  }

  /**
   * The positions of an input that training found at `placement`. Numbered columns need a file as wide as the
   * training file, or one that lacks just the columns of the `unread` inputs. A lone nameless column is the one that is read.
   */
  resolveSaved(placement: SavedColumns, read: readonly SavedColumns[], unread: readonly SavedColumns[]): number[] {
    const { source, width, names } = this.#table;
    const needed = new Set(read.flatMap(({ columns }) => columns));
    if (!names && width === 1 && needed.size === 1) return placement.columns.map(() => 0);
    const named = placement.columns.find((column) => typeof column === "string");
    if (!names && named !== undefined) {
      const expected = `the training file's ${placement.width} columns, with ${describe(named)} among them`;
      throw new UsageError(`${source}: expected ${expected}, found ${width} with no names`);
    }
    if (width === placement.width || placement.columns.every((column) => typeof column === "string")) {
      return placement.columns.map((column) => this.find(column));
    }
    const absent = [...new Set(unread.flatMap(({ columns }) => columns))].filter((column) => !needed.has(column));
    const mismatch = `${source}: expected ${placement.width} columns, as in the training file, found ${width}`;
    if (width !== placement.width - absent.length || !absent.every((column) => typeof column === "number")) {
      throw new UsageError(mismatch);
    }
    return placement.columns.map((column) => {
      if (typeof column === "string") return this.find(column);
      const shift = absent.filter((other) => other < column).length;
      if (shift === 0 || needed.size === width) return this.find(column - shift);
      throw new UsageError(
        `${mismatch}; what is missing could be column ${absent.join(", ")} or one that the job does not read, ` +
          "so keep every column, even if empty",
      );
    });
  }

  #named(name: string): number[] {
    return this.#exact.get(name) ?? this.#folded.get(foldName(name)) ?? [];
  }

  #suggest(column: string): string {
    const { names, width } = this.#table;
    if (!names) return `the file has no header, so give a column number from 0 to ${width - 1}`;
    if (width === 1 && /[,;\t|]/.test(names[0]))
      return `the only column is ${describe(names[0])}, so check data.format and data.delimiter`;
    const guess = nearest(column, names);
    if (guess !== undefined) return `did you mean ${describe(guess)}?`;
    return `the columns are ${names.slice(0, 12).map(describe).join(", ")}${names.length > 12 ? ", …" : ""}`;
  }
}
