// Streams a text file as paragraphs: runs of lines with blank lines between them.

import { UsageError } from "../../files/index.js";
import { countLineBreaks, readText } from "../io/lines.js";
import { limits } from "../limits.js";

export interface Paragraph {
  /** The number of its first line. */
  line: number;
  texts: string[];
}

/** A blank line, with its line break. */
const BLANK_LINE = /(?<=^|\n)[^\S\n]*(?:\n|$)/g;

/** Yields one or more whole paragraphs at a time. `noun` is what a message calls one. */
export async function* readParagraphs(path: string, noun: string, encoding?: string): AsyncGenerator<Paragraph[]> {
  // A paragraph is cut into lines only once it has ended, so one that is too long costs little.
  let open = "";
  let line = 1;
  function extend(text: string): void {
    open += text;
    if (open.length <= limits.lineLength) return;
    const cause = `the ${noun} is longer than the limit of ${limits.lineLength} characters`;
    throw new UsageError(`${path}, line ${line}: ${cause}; a blank line must end each ${noun}`);
  }
  function close(): Paragraph[] {
    const lines = open.trim().split("\n");
    const closed = open ? [{ line, texts: lines.map((text) => text.trim()) }] : [];
    line += countLineBreaks(open);
    open = "";
    return closed;
  }

  for await (const { text } of readText(path, encoding)) {
    const closed: Paragraph[] = [];
    let start = 0;
    for (const { 0: blank, index } of text.matchAll(BLANK_LINE)) {
      // Every block ends with a whole line, and what follows that is no blank line.
      if (blank === "") continue;
      extend(text.slice(start, index));
      closed.push(...close());
      line++;
      start = index + blank.length;
    }
    extend(text.slice(start));
    if (closed.length > 0) yield closed;
  }
  if (open) yield close();
}
