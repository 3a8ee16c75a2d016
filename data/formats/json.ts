// Reads JSON objects whose keys are the columns: one on each line, or all in one array.

import { z } from "zod";
import { areRereadable } from "../io/paths.js";
import { encodingField, fileFields, tableRowFields } from "./fields.js";
import { type Chunk, foldName } from "./format.js";
import { type JsonOptions, type Parsed, readObjects } from "./json-objects.js";
import { type JsonObject, sourceOf } from "./json-text.js";
import { skipField } from "./skip.js";

const fields = { ...fileFields, encoding: encodingField, ...tableRowFields, skip: skipField };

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
  for await (const { parsed, errors, unit } of readObjects(path, options, wanted)) {
    const locate = (row: number): string => `${path}, ${unit} ${parsed[row].line}`;
    if (parsed.length > 0) known ??= await findColumns(path, options, wanted, parsed);
    const names = known ?? [];
    const finder = keyFinder(names);
    const rows = parsed.map(({ object, text: source }) => {
      const keys = finder(object);
      return keys.map((key) => {
        const cell = key === undefined ? undefined : object[key];
        return Number.isInteger(cell) && !Number.isSafeInteger(cell) ? sourceOf(source, key!) : cell;
      });
    });
    const text = (row: number, column: number): string => {
      const cell = rows[row][column] ?? "";
      return typeof cell === "string" ? cell : sourceOf(parsed[row].text, finder(parsed[row].object)[column]!);
    };
    yield { table: { source: path, names, width: names.length }, rows, errors, locate, text };
  }
}

/** The first object's keys, and the `wanted` ones that any object has. More is read only if `first` lack one. */
async function findColumns(
  path: string,
  options: JsonOptions,
  wanted: readonly string[],
  first: Parsed,
): Promise<string[]> {
  const columns = new Set(Object.keys(first[0].object));
  const lacking = new Set(wanted.filter((name) => !columns.has(name)).map(foldName));
  function search(parsed: Parsed): void {
    for (const key of new Set(parsed.flatMap(({ object }) => Object.keys(object))))
      if (lacking.delete(foldName(key)) || wanted.includes(key)) columns.add(key);
  }
  search(first);
  if (lacking.size === 0 || !areRereadable([path])) return [...columns];
  for await (const { parsed } of readObjects(path, options, wanted)) {
    search(parsed);
    if (lacking.size === 0) break;
  }
  return [...columns];
}

/** Gives an object's key for each of `names`: that name, or else one in another letter case that is no other column's. */
function keyFinder(names: readonly string[]): (object: JsonObject) => readonly (string | undefined)[] {
  const exact = new Set(names);
  const byFolded = new Map(names.map((name, at) => [foldName(name), at]));
  const places = new Map<string, number | undefined>();
  return (object) => {
    if (names.every((name) => Object.hasOwn(object, name))) return names;
    const keys = names.map((name) => (Object.hasOwn(object, name) ? name : undefined));
    for (const key of Object.keys(object).filter((one) => !exact.has(one))) {
      if (!places.has(key)) places.set(key, byFolded.get(foldName(key)));
      const at = places.get(key);
      if (at !== undefined) keys[at] ??= key;
    }
    return keys;
  };
}

/** More distinct keys than this are data rather than column names. */
const MAX_KEYS = 2 ** 16;

/** How many of the file's objects have each key. */
export async function countKeys(
  path: string,
  encoding?: string,
): Promise<{ objects: number; keys: Map<string, number> }> {
  const keys = new Map<string, number>();
  let objects = 0;
  for await (const { parsed } of readObjects(path, { encoding })) {
    objects += parsed.length;
    for (const key of parsed.flatMap(({ object }) => Object.keys(object)))
      if (keys.has(key) || keys.size < MAX_KEYS) keys.set(key, (keys.get(key) ?? 0) + 1);
  }
  return { objects, keys };
}
