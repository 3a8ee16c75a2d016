// Reads a list or an object that a cell holds as text, in JSON's form or as Python and NumPy print it.

import { limits } from "../limits.js";
import type { Cell } from "./cell.js";

const CLOSING: Record<string, string> = { "[": "]", "(": ")", "{": "}" };
const WORDS = new Map<string, Cell>([
  ...["true", "True"].map((word) => [word, true] as const),
  ...["false", "False"].map((word) => [word, false] as const),
  ...["null", "None", "nan", "NaN"].map((word) => [word, null] as const),
]);
const ESCAPES: Record<string, string> = { b: "\b", f: "\f", n: "\n", r: "\r", t: "\t" };

const SPACE = /\s*/y;
const QUOTED = /"[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*'/sy;
const BARE = /[^\s,:'"[\](){}]+/y;
const NUMERAL = /^-?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?$/i;
/** A list of words with no quotes, as Spark and Java print it. */
const UNQUOTED_LIST = /^\[([^[\]'"]*)\]$/;

class Malformed extends Error {}

/** The list or object that `text` writes, or undefined if it writes neither. Numbers in it have decimal points. */
export function parseLiteral(text: string): object | undefined {
  const trimmed = text.trim();
  if (trimmed === "" || CLOSING[trimmed[0]] !== trimmed.at(-1)) return undefined;
  try {
    return new LiteralParser(trimmed).whole();
  } catch (error) {
    if (!(error instanceof Malformed)) throw error;
    return UNQUOTED_LIST.exec(trimmed)?.[1]
      .split(",")
      .map((item) => item.trim());
  }
}

/** The list or object in a cell of text, or else the cell as it is. */
export function parseIfLiteral(cell: Cell): Cell {
  return typeof cell === "string" ? (parseLiteral(cell) ?? cell) : cell;
}

class LiteralParser {
  #at = 0;

  constructor(private readonly text: string) {}

  whole(): object {
    const value = this.#collection(0);
    if (this.#at < this.text.length) throw new Malformed();
    return value;
  }

  /** NumPy puts only spaces between items. Braces hold an object, or a Python set or SQL array. */
  #collection(depth: number): object {
    if (depth > limits.nesting) throw new Malformed();
    const closing = CLOSING[this.text[this.#at++]];
    const items: Cell[] = [];
    const entries: [string, Cell][] = [];
    while (!this.#skip(closing)) {
      const item = this.#value(depth);
      if (closing === "}" && typeof item !== "object" && this.#skip(":")) entries.push([`${item}`, this.#value(depth)]);
      else items.push(item);
      this.#skip(",");
    }
    if (entries.length > 0 && items.length > 0) throw new Malformed();
    return entries.length > 0 ? Object.fromEntries(entries) : items;
  }

  #value(depth: number): Cell {
    this.#take(SPACE);
    if (Object.hasOwn(CLOSING, this.text[this.#at])) return this.#collection(depth + 1);
    const quoted = this.#take(QUOTED);
    if (quoted) return unescaped(quoted.slice(1, -1));
    const word = this.#take(BARE) ?? "";
    if (WORDS.has(word)) return WORDS.get(word);
    if (!NUMERAL.test(word)) throw new Malformed();
    // Past 2⁵³ only text keeps every digit.
    return /^-?\d+$/.test(word) && !Number.isSafeInteger(Number(word)) ? word : Number(word);
  }

  #skip(character: string): boolean {
    this.#take(SPACE);
    const isNext = this.text[this.#at] === character;
    if (isNext) this.#at++;
    return isNext;
  }

  #take(pattern: RegExp): string | undefined {
    pattern.lastIndex = this.#at;
    const taken = pattern.exec(this.text)?.[0];
    this.#at += taken?.length ?? 0;
    return taken;
  }
}

function unescaped(text: string): string {
  return text.replace(/\\(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U000[\da-fA-F]{5}|.)/gs, (_, escape: string) =>
    escape.length > 1 ? String.fromCodePoint(Number.parseInt(escape.slice(1), 16)) : (ESCAPES[escape] ?? escape),
  );
}
