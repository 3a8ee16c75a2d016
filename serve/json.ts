// Parses a request's JSON within limits, and keeps every digit of its integers.

import { isUtf8 } from "node:buffer";
import { UsageError } from "../api/index.js";
import { formatCount } from "../util/index.js";
import { RequestError } from "./errors.js";
import { MAX_JSON_NESTING, MAX_LISTS } from "./limits.js";

/** A double holds every integer of fewer digits. */
const UNSAFE_DIGITS = 16;

const isDigit = (character: string): boolean => character >= "0" && character <= "9";
const isOfNumber = (character: string): boolean => isDigit(character) || ".eE+-".includes(character);

/** An integer past 2⁵³ becomes text, which a model reads as that integer. Node 20's reviver cannot see the digits. */
export function parseJson(body: Buffer): unknown {
  if (!isUtf8(body)) throw new UsageError("expected JSON, found a body that is not UTF-8");
  const text = body.toString().replace(/^\uFEFF/, "");
  const quoted = quoteLongIntegers(text);
  try {
    // The text as it was sent gives an error its position, and shows a number that stands for a key.
    const value: unknown = JSON.parse(text);
    return quoted === text ? value : JSON.parse(quoted);
  } catch (error) {
    throw new UsageError(`the body is not JSON: ${(error as Error).message}`);
  }
}

/** Also checks the limits, before any value is made. */
function quoteLongIntegers(text: string): string {
  let quoted = "";
  let copied = 0;
  let depth = 0;
  let lists = 0;
  for (let at = 0; at < text.length; at++) {
    const character = text[at];
    if (character === '"') {
      for (at++; at < text.length && text[at] !== '"'; at++) if (text[at] === "\\") at++;
    } else if (character === "[" || character === "{") {
      if (++depth > MAX_JSON_NESTING) throw new UsageError(`expected JSON nested at most ${MAX_JSON_NESTING} deep`);
      if (++lists > MAX_LISTS)
        throw new RequestError("too_large", `expected at most ${formatCount(MAX_LISTS)} lists and objects`);
    } else if (character === "]" || character === "}") {
      depth--;
    } else if (character === "-" || isDigit(character)) {
      const start = at;
      while (at + 1 < text.length && isOfNumber(text[at + 1])) at++;
      if (at + 1 - start < UNSAFE_DIGITS) continue;
      const number = text.slice(start, at + 1);
      if (!/^-?\d+$/.test(number) || Number.isSafeInteger(Number(number))) continue;
      quoted += `${text.slice(copied, start)}"${number}"`;
      copied = at + 1;
    }
  }
  return quoted + text.slice(copied);
}
