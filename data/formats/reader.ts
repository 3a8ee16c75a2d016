// Reads the rows that a function in a module job yields. A saved model holds no code, and reads JSON Lines instead.

import { z } from "zod";
import { UsageError } from "../../files/index.js";
import { type Cell, describe } from "../cells.js";
import { limits } from "../limits.js";
import { type Chunk, fileFields, type Table } from "./format.js";
import { groupByField } from "./groups.js";
import { readJson } from "./jsonl.js";
import { cellOf, CHUNK_WEIGHT, textOf, weightOf } from "./values.js";

type Reader = (file: string) => unknown;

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
  groupBy: groupByField,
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
      yield { ...chunk, faults: chunk.faults?.map((fault) => `${fault}; ${advice}`) };
    }
  } catch (error) {
    throw error instanceof UsageError ? new UsageError(`${error.message}; ${advice}`, { cause: error }) : error;
  }
}

async function* runReader(path: string, reader: Reader, wanted: readonly string[]): AsyncGenerator<Chunk> {
  let table: Table | undefined;
  let done = 0;
  for await (const records of impatiently(recordsOf(path, reader), path)) {
    const first = done + 1;
    done += records.length;
    const names = table?.names ?? [
      ...new Set([...records[0].keys(), ...wanted.filter((name) => records.some((record) => record.has(name)))]),
    ];
    table ??= { source: path, names, width: names.length };
    const rows = records.map((record) => names.map((name) => record.get(name)));
    yield {
      table,
      rows,
      locate: (row) => `${path}, row ${first + row}`,
      text: (row, column) => textOf(rows[row][column]),
    };
  }
}

/** Copies each row as it comes, since a reader may fill one object or array again and again. */
async function* recordsOf(path: string, reader: Reader): AsyncGenerator<Map<string, Cell>> {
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

/** Gathers records for a chunk at a time, and gives up on a reader that falls silent. */
async function* impatiently(
  records: AsyncGenerator<Map<string, Cell>>,
  path: string,
): AsyncGenerator<Map<string, Cell>[]> {
  const gather = (): Promise<Map<string, Cell>[]> =>
    new Promise((resolve, reject) => {
      const silence = `${path}: data.reader has given no row for ${limits.readerSeconds} s`;
      const timer = setTimeout(() => reject(new UsageError(silence)), limits.readerSeconds * 1000);
      fill(() => timer.refresh())
        .finally(() => clearTimeout(timer))
        .then(resolve, reject);
    });

  async function fill(onRecord: () => void): Promise<Map<string, Cell>[]> {
    const some: Map<string, Cell>[] = [];
    for (let weight = 0; weight < CHUNK_WEIGHT; weight += 16) {
      const next = await records.next();
      if (next.done) break;
      onRecord();
      some.push(next.value);
      for (const cell of next.value.values()) weight += weightOf(cell);
    }
    return some;
  }

  try {
    for (let some = await gather(); some.length > 0; some = await gather()) yield some;
  } finally {
    // Lets the reader close its files. A silent one would never answer, and no fault of its matters any more.
    records.return(undefined).catch(() => {});
  }
}
