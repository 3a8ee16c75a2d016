// Reads JSON objects whose keys are the columns: one on each line, or all in one array.

import { z } from "zod";
import { type Chunk, encodingField, fileFields } from "./format.js";
import { groupByField } from "./groups.js";
import { type JsonOptions, readObjects } from "./json-objects.js";
import { sourceOf } from "./json-text.js";
import { skipField } from "./skip.js";

const fields = { ...fileFields, encoding: encodingField, groupBy: groupByField, skip: skipField };

export const jsonSchema = z.strictObject({
  format: z.literal("json").describe("A JSON array of objects, whose keys are the columns. JSON Lines is read too."),
  ...fields,
});

export const jsonlSchema = z.strictObject({
  format: z.literal("jsonl").describe("JSON Lines: an object on each line, whose keys are the columns."),
  ...fields,
});

export async function* readJson(path: string, options: JsonOptions, wanted: readonly string[]): AsyncGenerator<Chunk> {
  let known: string[] | undefined;
  for await (const { parsed, faults, unit } of readObjects(path, options, wanted)) {
    const objects = parsed.map(({ object }) => object);
    const locate = (row: number): string => `${path}, ${unit} ${parsed[row].line}`;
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

/** How many of the file's first objects have each key. Those are the objects in which `readJson` looks for columns. */
export async function countKeys(
  path: string,
  encoding?: string,
): Promise<{ objects: number; keys: Map<string, number> }> {
  const keys = new Map<string, number>();
  for await (const { parsed } of readObjects(path, { encoding })) {
    for (const key of parsed.flatMap(({ object }) => Object.keys(object))) keys.set(key, (keys.get(key) ?? 0) + 1);
    if (parsed.length > 0) return { objects: parsed.length, keys };
  }
  return { objects: 0, keys };
}
