// Streams a text file as paragraphs: runs of lines with blank lines between them.

import { UsageError } from "../../../files/index.js";
import { readLines } from "../files.js";
import { limits } from "../limits.js";

export interface Paragraph {
  /** The number of its first line. */
  line: number;
  texts: string[];
}

/** Yields one or more whole paragraphs at a time. `noun` is what a message calls one. */
export async function* readParagraphs(path: string, noun: string, encoding?: string): AsyncGenerator<Paragraph[]> {
  let open: Paragraph | undefined;
  let length = 0;
  for await (const lines of readLines(path, encoding)) {
    const closed: Paragraph[] = [];
    for (const { text, line } of lines) {
      if (!open || line > open.line + open.texts.length) {
        if (open) closed.push(open);
        open = { line, texts: [] };
        length = 0;
      }
      open.texts.push(text);
      length += text.length + 1;
      if (length > limits.lineLength) {
        const cause = `the ${noun} is longer than the limit of ${limits.lineLength} characters`;
        throw new UsageError(`${path}, line ${open.line}: ${cause}; a blank line must end each ${noun}`);
      }
    }
    if (closed.length > 0) yield closed;
  }
  if (open) yield [open];
}
