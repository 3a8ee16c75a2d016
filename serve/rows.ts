// The rows in the JSON of /predict and /score.

import { type ModelColumn, UsageError } from "../api/index.js";
import { isMapping } from "../util/index.js";
import { quote } from "./errors.js";
import { checkBroadcast, checkCount, MAX_ROWS } from "./limits.js";

/** For a model with numbered columns, one row is an array too. It is told apart by having a scalar cell. */
export function isListOfRows(body: unknown, columns: readonly ModelColumn[]): body is object[] {
  if (!Array.isArray(body)) return false;
  const hasHeader = columns.some(({ name }) => typeof name === "string");
  return hasHeader || body.every((item) => typeof item === "object" && item !== null);
}

/** Each candidate with the shared columns. Its own value of a column wins. */
export function candidateRows(body: unknown): object[] {
  const { shared, candidates } = isMapping(body) ? body : ({} as Record<string, unknown>);
  if (!isMapping(shared)) throw new UsageError(`shared: expected an object of columns, found ${quote(shared)}`);
  if (!Array.isArray(candidates))
    throw new UsageError(`candidates: expected a list of objects, found ${quote(candidates)}`);
  checkCount(candidates.length, MAX_ROWS, "rows");
  checkBroadcast(Object.keys(shared).length, JSON.stringify(shared).length, candidates.length);
  return candidates.map((candidate: unknown, i) => {
    if (isMapping(candidate)) return { ...shared, ...candidate };
    throw new UsageError(`row ${i + 1}: expected an object of columns, found ${quote(candidate)}`);
  });
}

/** JSON has no bytes, so an image's file comes as base64. Changes the rows. */
export function decodeImages(rows: readonly unknown[], columns: readonly ModelColumn[]): void {
  for (const { name, type } of columns) {
    if (type !== "image" && type !== "mask") continue;
    for (const [i, row] of (rows as Record<string, unknown>[]).entries()) {
      const value = typeof row === "object" ? row?.[name] : undefined;
      if (value === undefined || value instanceof Uint8Array) continue;
      if (typeof value !== "string" || !/^[\w+/\r\n-]+=*\s*$/.test(value))
        throw new UsageError(
          `row ${i + 1}, column ${quote(name)}: expected an image's file in base64, found ${quote(value)}`,
        );
      row[name] = Buffer.from(value, "base64");
    }
  }
}
