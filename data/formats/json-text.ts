// Parses the text of one JSON object, as Python writes it too.

import { UsageError } from "../../files/index.js";
import { type Cell, describe } from "../cells/cell.js";

export type JsonObject = Record<string, Cell>;

export const HOW_TO_SAVE =
  'save the rows as an array of objects, or as an object on each line, as pandas does with to_json(orient="records")';

const STRING = String.raw`"[^"\\]*(?:\\.[^"\\]*)*"`;
/** A string that is never closed matches to the end, so that no later quote is tried as the start of one. */
const STRING_OR_CONSTANT = new RegExp(String.raw`${STRING}?|(?<![\w.+-])(?:NaN|-?Infinity)(?![\w.])`, "g");
const STRING_OR_PUNCTUATION = new RegExp(String.raw`${STRING}|[{}[\]:,]`, "g");

/** JSON for the constants that Python writes bare. A number too large for a double parses as infinite. */
const constants: Record<string, string> = { NaN: "null", Infinity: "1e999", "-Infinity": "-1e999" };

export function isObject(value: Cell): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function parse(text: string): Cell {
  try {
    return JSON.parse(text) as Cell;
  } catch {
    return JSON.parse(
      text.replace(STRING_OR_CONSTANT, (token) => (token[0] === '"' ? token : constants[token])),
    ) as Cell;
  }
}

/** `expected` is what a message asks for in place of another JSON value. */
export function parseObject(text: string, place: string, expected: string): JsonObject {
  let value: Cell;
  try {
    value = parse(text);
  } catch (cause) {
    const reason = (cause as SyntaxError).message.replace(/\s+/g, " ");
    throw new UsageError(`${place}: expected one whole JSON object, found ${describe(text)} (${reason})`, { cause });
  }
  if (isObject(value)) return value;
  throw new UsageError(`${place}: expected ${expected}, found ${describe(value)}`);
}

/** The text of a member of a valid object. `JSON.parse` rounds integers past 2⁵³ and forgets their digits. */
export function sourceOf(object: string, key: string): string {
  let source = "";
  let depth = 0;
  let keyStart = 1;
  let colon = 0;
  for (const { 0: token, index } of object.matchAll(STRING_OR_PUNCTUATION)) {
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
