// Reads JSON Lines: an object on each line, whose keys are the columns.

import { z } from "zod";
import { UsageError } from "../../../files/index.js";
import { describe, type Cell } from "../cells.js";
import { readLines } from "../files.js";
import { type Chunk, fileFields, parseEach } from "./format.js";
import { groupByField } from "./groups.js";

export const jsonlSchema = z.strictObject({
  format: z.literal("jsonl").describe("JSON Lines: an object on each line, whose keys are the columns."),
  ...fileFields,
  groupBy: groupByField,
});

const ARRAY_OF_OBJECTS = /^\[\s*(?:\{|$)/;
const NO_ARRAY = "a JSON array is not JSON Lines: put each object on its own line, with no brackets or commas between";

export async function* readJsonl(path: string, _options: unknown, wanted: readonly string[]): AsyncGenerator<Chunk> {
  let known: string[] | undefined;
  for await (const block of readLines(path)) {
    const { parsed, faults } = parseEach(block, ({ text, line }) => ({
      text,
      line,
      object: parseObject(text, `${path}, line ${line}`),
    }));
    const objects = parsed.map(({ object }) => object);
    const locate = (row: number): string => `${path}, line ${parsed[row].line}`;
    if (!known && objects.length > 0) {
      const present = wanted.filter((name) => objects.some((object) => Object.hasOwn(object, name)));
      known = [...new Set([...Object.keys(objects[0]), ...present])];
    }
    const names = known ?? [];
    const rows = objects.map((object, row) =>
      names.map((name) => {
        const cell = Object.hasOwn(object, name) ? object[name] : undefined;
        return Number.isInteger(cell) && !Number.isSafeInteger(cell) ? sourceOf(parsed[row].text, name) : cell;
      }),
    );
    const text = (row: number, column: number): string => {
      const cell = rows[row][column] ?? "";
      return typeof cell === "string" ? cell : sourceOf(parsed[row].text, names[column]);
    };
    yield { table: { source: path, names, width: names.length }, rows, faults, locate, text };
  }
}

/** How many of the file's first objects have each key. Those are the objects in which `readJsonl` looks for columns. */
export async function countKeys(path: string): Promise<{ objects: number; keys: Map<string, number> }> {
  const keys = new Map<string, number>();
  for await (const block of readLines(path)) {
    const { parsed } = parseEach(block, ({ text }) => parseObject(text, path));
    for (const key of parsed.flatMap((object) => Object.keys(object))) keys.set(key, (keys.get(key) ?? 0) + 1);
    if (parsed.length > 0) return { objects: parsed.length, keys };
  }
  return { objects: 0, keys };
}

function parseObject(text: string, place: string): Record<string, Cell> {
  let value: Cell;
  try {
    value = JSON.parse(text) as Cell;
  } catch (cause) {
    const reason = ARRAY_OF_OBJECTS.test(text) ? NO_ARRAY : (cause as SyntaxError).message;
    throw new UsageError(`${place}: expected one whole JSON object, found ${describe(text)} (${reason})`, { cause });
  }
  if (typeof value === "object" && value !== null && !Array.isArray(value)) return value as Record<string, Cell>;
  const hint = ARRAY_OF_OBJECTS.test(text) ? ` (${NO_ARRAY})` : "";
  throw new UsageError(`${place}: expected one JSON object on each line, found ${describe(value)}${hint}`);
}

/** The text of a member of a valid JSON object. `JSON.parse` rounds integers past 2⁵³ and forgets their digits. */
function sourceOf(object: string, key: string): string {
  let source = "";
  let depth = 0;
  let keyStart = 1;
  let colon = 0;
  for (const { 0: token, index } of object.matchAll(/"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\]:,]/g)) {
    if (depth === 1 && token === ":") colon = index;
    if (depth === 1 && (token === "," || token === "}")) {
      if (JSON.parse(object.slice(keyStart, colon)) === key) source = object.slice(colon + 1, index).trim();
      keyStart = index + 1;
    }
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
  }
  return source;
}
