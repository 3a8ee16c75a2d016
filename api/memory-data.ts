// Rows that a program holds, as files that a run can read: more than once, and in every one of its processes.

import { createWriteStream } from "node:fs";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { isTypedArray } from "node:util/types";
import { z } from "zod";
import { ArrayCell, cellOf, isHoldOut } from "../data/index.js";
import { UsageError } from "../files/index.js";
import { isMapping, typeName } from "../util/index.js";

/** Objects by column name, or an array for each column. */
export type MemoryRows = readonly object[] | Readonly<Record<string, ArrayLike<unknown>>>;

export interface MemoryData {
  readonly train: MemoryRows;
  /** Rows, or training rows to hold out, as `data.validation` says it. */
  readonly validation?: MemoryRows | number | { readonly last: number; readonly by?: string; readonly per?: string };
  readonly test?: MemoryRows;
}

const isList = (value: unknown): value is ArrayLike<unknown> => Array.isArray(value) || isTypedArray(value);

const rowsSchema = z.custom<MemoryRows>(
  (value) => Array.isArray(value) || (isMapping(value) && Object.values(value).every(isList)),
  "expected an array of rows, or an object with an array for each column",
);

export const memoryDataSchema = z.strictObject({
  train: rowsSchema,
  validation: z.union([z.custom<number>(isHoldOut), rowsSchema]).optional(),
  test: rowsSchema.optional(),
});

function* recordsOf(name: string, rows: MemoryRows): Generator<unknown> {
  if (Array.isArray(rows)) return yield* rows as unknown[];
  const columns = Object.entries(rows as Record<string, ArrayLike<unknown>>);
  const count = columns.at(0)?.[1].length ?? 0;
  const odd = columns.find(([, { length }]) => length !== count);
  if (odd)
    throw new UsageError(
      `train: data.${name}: expected ${count} values in ${odd[0]}, as ${columns[0][0]} has, found ${odd[1].length}`,
    );
  for (let row = 0; row < count; row++)
    yield Object.fromEntries(columns.map(([column, values]) => [column, values[row]]));
}

/** JSON would write an infinity as null, which is a missing value. */
function toJson(_key: string, value: unknown): unknown {
  if (value === Infinity || value === -Infinity) return String(value);
  const cell = Array.isArray(value) ? value : cellOf(value);
  return cell instanceof ArrayCell ? [...cell.values] : (cell ?? null);
}

function* linesOf(name: string, rows: MemoryRows): Generator<string> {
  let text = "";
  let row = 0;
  for (const record of recordsOf(name, rows)) {
    row++;
    if (typeName(record) !== "Object")
      throw new UsageError(`train: data.${name}, row ${row}: expected an object of columns, found ${typeName(record)}`);
    try {
      text += `${JSON.stringify(record, toJson)}\n`;
    } catch (error) {
      throw new UsageError(`train: data.${name}, row ${row}: ${(error as Error).message.split("\n")[0]}`, {
        cause: error,
      });
    }
    if (text.length < 2 ** 16) continue;
    yield text;
    text = "";
  }
  yield text;
}

/** The keys of a job's `data` that hold for rows of any format. */
const KEPT_KEYS = new Set([
  "dir",
  "validation",
  "test",
  "join",
  "groupBy",
  "window",
  "skip",
  "split",
  "maxBadRows",
  "memoryMiB",
  "scratch",
]);

/** Writes the rows into `folder`, and returns the `set` that makes a job read them. `own` is the job's `data`. */
export async function writeMemoryData(
  data: z.output<typeof memoryDataSchema>,
  folder: string,
  own: unknown,
): Promise<object> {
  const dropped = Object.keys(isMapping(own) ? own : {}).filter((key) => !KEPT_KEYS.has(key));
  const changes = new Map<string, unknown>([...dropped.map((key) => [key, null] as const), ["format", "jsonl"]]);
  for (const [name, rows] of Object.entries(data)) {
    if (rows === undefined) continue;
    const file = join(folder, `${name}.jsonl`);
    changes.set(name, isHoldOut(rows) ? rows : file);
    if (!isHoldOut(rows)) await pipeline(linesOf(name, rows), createWriteStream(file));
  }
  return Object.fromEntries(Array.from(changes, ([key, value]) => [`data.${key}`, value]));
}
