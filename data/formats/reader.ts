// Reads the rows that a function in a module job yields. A saved model holds no code, and reads JSON Lines instead.

import { z } from "zod";
import { UsageError } from "../../files/index.js";
import { Deferred } from "../../util/index.js";
import { type Cell, describe } from "../cells/cell.js";
import { limits } from "../limits.js";
import { fileFields, tableRowFields } from "./fields.js";
import type { Chunk, Table } from "./format.js";
import { readJson } from "./json.js";
import { cellOf, cellSize, CHUNK_VALUES, createChunk } from "./values.js";

/** What a reader that has no end is given, besides its name. */
export interface ReaderStream {
  /** The position to go on from, or undefined at the start of a run. */
  readonly position: unknown;
  /** Says that the rows so far are all those before this position, which is JSON. Only such rows are trained on. */
  readonly mark: (position: unknown) => void;
  /** Aborted when no more rows are wanted. */
  readonly signal: AbortSignal;
}

export type Reader = (file: string, stream?: ReaderStream) => unknown;
/** A row's cells by column name. */
type ReaderRow = Map<string, Cell>;

export const readerSchema = z.strictObject({
  format: z.literal("reader").describe("The rows that the job's own function yields."),
  ...fileFields,
  reader: z
    .unknown()
    .refine(
      (value): value is Reader => typeof value === "function",
      "expected a function, in a job that is a JavaScript module",
    )
    .optional()
    .describe("A generator function that takes a file's path, and yields an object of columns for each row."),
  ...tableRowFields,
});
type Options = z.output<typeof readerSchema>;

export function readByReader(path: string, options: Options, wanted: readonly string[]): AsyncIterable<Chunk> {
  return options.reader ? runReader(path, options.reader, wanted) : readWithoutReader(path, options, wanted);
}

async function* readWithoutReader(path: string, options: Options, wanted: readonly string[]): AsyncGenerator<Chunk> {
  const advice =
    "a saved model runs no code, so give it JSON Lines of the reader's rows, or name the job with --module";
  try {
    for await (const chunk of readJson(path, options, wanted)) {
      yield { ...chunk, errors: chunk.errors?.map((message) => `${message}; ${advice}`) };
    }
  } catch (error) {
    throw error instanceof UsageError ? new UsageError(`${error.message}; ${advice}`, { cause: error }) : error;
  }
}

async function* runReader(path: string, reader: Reader, wanted: readonly string[]): AsyncGenerator<Chunk> {
  let table: Table | undefined;
  let done = 0;
  for await (const records of batchRecords(readRecords(path, reader), path)) {
    const first = done + 1;
    done += records.length;
    const names = table?.names ?? [
      ...new Set([...records[0].keys(), ...wanted.filter((name) => records.some((record) => record.has(name)))]),
    ];
    table ??= { source: path, names, width: names.length };
    const rows = records.map((record) => names.map((name) => record.get(name)));
    yield createChunk(table, rows, (row) => `${path}, row ${first + row}`);
  }
}

/** Copies each row as it comes, since a reader may fill one object or array again and again. */
export async function* readRecords(path: string, reader: Reader): AsyncGenerator<ReaderRow> {
  let row = 1;
  try {
    for await (const value of (await reader(path)) as AsyncIterable<Cell>) {
      if (typeof value !== "object" || value === null || Symbol.iterator in value) {
        throw new UsageError(
          `${path}, row ${row}: expected data.reader to yield an object of columns, found ${describe(value)}`,
        );
      }
      yield new Map(Object.entries(value).map(([name, item]) => [name, cellOf(item)]));
      row++;
    }
  } catch (cause) {
    if (cause instanceof UsageError) throw cause;
    // The first frame of the stack is most often in the job's own file.
    const reason =
      cause instanceof Error ? [String(cause), /^ +at .*/m.exec(cause.stack ?? "")].join("\n") : String(cause);
    throw new UsageError(`${path}, row ${row}: data.reader failed: ${reason}`, { cause });
  }
}

/** Groups records into those of a chunk each. The timeout starts anew with every record. */
async function* batchRecords(records: AsyncGenerator<ReaderRow>, path: string): AsyncGenerator<ReaderRow[]> {
  function gather(): Promise<ReaderRow[]> {
    const batch = new Deferred<ReaderRow[]>();
    const silence = `${path}: data.reader has given no row for ${limits.readerSeconds} s`;
    const timer = setTimeout(() => batch.reject(new UsageError(silence)), limits.readerSeconds * 1000);
    fill(timer).then(batch.resolve, batch.reject);
    return batch.promise.finally(() => clearTimeout(timer));
  }

  async function fill(timer: NodeJS.Timeout): Promise<ReaderRow[]> {
    const some: ReaderRow[] = [];
    for (let size = 0; size < CHUNK_VALUES; size += 16) {
      const next = await records.next();
      if (next.done) break;
      timer.refresh();
      some.push(next.value);
      for (const cell of next.value.values()) size += cellSize(cell);
    }
    return some;
  }

  try {
    for (let some = await gather(); some.length > 0; some = await gather()) yield some;
  } finally {
    // Lets the reader close its files. One that has timed out would never answer, and its errors no longer matter.
    records.return(undefined).catch(() => {});
  }
}
