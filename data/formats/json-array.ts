// Cuts a JSON array into the texts of its items as it streams. Only a job that reads one loads this file's library.

import { Tokenizer, TokenType } from "@streamparser/json";
import { UsageError } from "../../files/index.js";
import { describe } from "../cells/cell.js";
import { decode, type Line, locateError } from "../io/lines.js";
import { limits } from "../limits.js";
import { HOW_TO_SAVE } from "./json-text.js";

/** Columns are looked for in the first block, so it has the size of a block of lines. */
const BLOCK_BYTES = 2 ** 16;

/** The tokenizer is asked only for the offsets of punctuation, so it sees spaces for all else, and decodes nothing. */
const PUNCTUATION = Uint8Array.from({ length: 256 }, (_, byte) =>
  '[]{},"'.includes(String.fromCharCode(byte)) ? byte : 32,
);

function punctuationOf(text: string): Buffer {
  const bytes = Buffer.from(text.replaceAll(/\\./gs, "  "), "latin1");
  for (let at = 0; at < bytes.length; at++) bytes[at] = PUNCTUATION[bytes[at]];
  return bytes;
}

/** Yields the items of the array that `reads` start with, a block at a time. Their `line` is their number, from 1. */
export async function* splitArray(reads: AsyncIterable<Buffer>, path: string): AsyncGenerator<Line[]> {
  const splitter = new ArraySplitter(path);
  try {
    for await (const read of reads) {
      for (let start = 0; start < read.length; start += BLOCK_BYTES) {
        const items = splitter.push(read.toString("latin1", start, start + BLOCK_BYTES));
        if (items.length > 0) yield items;
      }
    }
  } catch (error) {
    throw locateError(error, path, splitter.row, "row");
  }
  splitter.end();
}

/** The texts here have a character for each byte of UTF-8, and offsets count from the array's opening bracket. */
class ArraySplitter {
  /** The number of the item being read. */
  row = 1;
  readonly #tokenizer = new Tokenizer();
  #items: Line[] = [];
  /** The text from `#start`, where the item being read starts. */
  #text = "";
  #start = 0;
  /** The end of `#text` that the tokenizer has not seen. */
  #unseen = "";
  #depth = 0;
  #isClosed = false;

  constructor(private readonly path: string) {
    this.#tokenizer.onToken = ({ token, offset }) => this.#take(token, offset);
  }

  /** Returns the items that `more` completes. */
  push(more: string): Line[] {
    const text = this.#start === 0 && this.#text === "" ? more.replace(/^[^[]*/, "") : more;
    this.#text += text;
    // An escape sequence never spans this cut.
    const cut = Math.max(text.lastIndexOf(","), text.lastIndexOf("]")) + 1;
    if (cut > 0) {
      this.#tokenizer.write(punctuationOf(this.#unseen + text.slice(0, cut)));
      this.#unseen = "";
    }
    this.#unseen += text.slice(cut);
    this.#checkLength(this.#text);
    return this.#items.splice(0);
  }

  end(): void {
    if (!this.#isClosed) throw this.#refusal("the file ends before its array is closed");
    if (this.#text.trim() !== "") throw this.#malformed();
  }

  #take(token: TokenType, offset: number): void {
    if (this.#isClosed) throw this.#malformed();
    if (this.#depth === 0) {
      this.#cut(offset);
    } else if (this.#depth === 1 && (token === TokenType.COMMA || token === TokenType.RIGHT_BRACKET)) {
      this.#isClosed = token === TokenType.RIGHT_BRACKET;
      this.#addItem(this.#cut(offset));
    } else if (this.#depth === 1 && token === TokenType.RIGHT_BRACE) {
      throw this.#malformed();
    }
    if (token === TokenType.LEFT_BRACE || token === TokenType.LEFT_BRACKET) this.#depth++;
    if (token === TokenType.RIGHT_BRACE || token === TokenType.RIGHT_BRACKET) this.#depth--;
  }

  /** Takes the text before `offset`, and drops the punctuation there. */
  #cut(offset: number): string {
    const taken = this.#text.slice(0, offset - this.#start);
    this.#text = this.#text.slice(taken.length + 1);
    this.#start = offset + 1;
    return taken;
  }

  #checkLength(bytes: string): void {
    if (bytes.length <= limits.lineLength) return;
    throw this.#refusal(`the row is longer than the limit of ${limits.lineLength} bytes`);
  }

  #addItem(bytes: string): void {
    this.#checkLength(bytes);
    const text = decode(Buffer.from(bytes, "latin1"), this.path, this.row, "row").trim();
    // The array is empty, or has a comma after its last item.
    if (text === "" && this.#isClosed) return;
    if (this.row === 1 && !text.startsWith("{")) {
      throw this.#refusal(`expected an object, found ${describe(text)}; ${HOW_TO_SAVE}`);
    }
    this.#items.push({ text, line: this.row++ });
  }

  #malformed(): UsageError {
    const found = describe(Buffer.from(this.#text, "latin1").toString().replace(/\s+/g, " "));
    return this.#isClosed
      ? new UsageError(`${this.path}: expected nothing after the array, found ${found}; ${HOW_TO_SAVE}`)
      : this.#refusal(`expected one whole JSON object, found ${found}`);
  }

  #refusal(cause: string): UsageError {
    return new UsageError(`${this.path}, row ${this.row}: ${cause}`);
  }
}
