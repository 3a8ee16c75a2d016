// Reads plain text, in which a row is a line, a paragraph, or a window that slides over the whole file.

import { basename } from "node:path";
import { z } from "zod";
import { UsageError } from "../../files/index.js";
import { ExcerptCell, textIn } from "../cells/cell.js";
import { tokenKindSchema, tokenPatterns, type TokenRule } from "../cells/tokens.js";
import { withoutCompression } from "../io/bytes.js";
import { countLineBreaks, readLines, readText, withoutLastBlankLines } from "../io/lines.js";
import { limits } from "../limits.js";
import { encodingField, fileFields } from "./fields.js";
import type { Chunk, ReadMode, Table } from "./format.js";
import { readParagraphs } from "./paragraphs.js";

const lengthSchema = z.int().positive().max(limits.rowSize);

export const plainTextSchema = z
  .strictObject({
    format: z.literal("text").describe("Plain text, with the columns `text` and `file`, the file's name."),
    ...fileFields,
    encoding: encodingField,
    row: z.enum(["line", "paragraph"]).optional().describe("What a row is. By default a line."),
    window: lengthSchema.optional().describe("Makes a row of this many tokens, across the ends of lines."),
    stride: lengthSchema.optional().describe("The tokens from the start of a window to the next. By default `window`."),
    tokens: tokenKindSchema.optional().describe("What a window counts, as for a `text` input."),
  })
  .refine(({ row, window }) => row === undefined || window === undefined, {
    path: ["row"],
    message: "give `row` or `window`, not both",
  })
  .refine(({ window, tokens }) => window === undefined || tokens !== undefined, {
    path: ["window"],
    message: "say what a window counts, with `tokens: words`, `spaces` or `characters` beside it",
  })
  .refine(({ window, stride, tokens }) => window !== undefined || (stride ?? tokens) === undefined, {
    path: ["window"],
    message: "`stride` and `tokens` need a `window`",
  });
type Options = z.output<typeof plainTextSchema> & ReadMode;

interface Passage {
  text: string | ExcerptCell;
  /** The number of the line on which it starts. */
  line: number;
}

export async function* readPlainText(path: string, options: Options): AsyncGenerator<Chunk> {
  const { textColumn } = options;
  const notes = textColumn === undefined ? [] : [`${path}: read as plain text, with a row for each line`];
  const table: Table = { source: path, names: [textColumn ?? "text", "file"], width: 2, notes, omissions: notes };
  const file = withoutCompression(basename(path));
  for await (const passages of readPassages(path, options)) {
    if (passages.length === 0) continue;
    const rows = passages.map(({ text }) => [text, file]);
    const locate = (row: number): string => `${path}, line ${passages[row].line}`;
    yield { table, rows, locate, text: (row, column) => textIn(rows[row][column])! };
  }
}

async function* readPassages(path: string, options: Options): AsyncGenerator<Passage[]> {
  const { row, window, stride, tokens, encoding } = options;
  if (window && tokens) {
    yield* readWindows(path, window, stride ?? window, options.rule ?? tokens, encoding);
  } else if (row === "paragraph") {
    for await (const paragraphs of readParagraphs(path, "paragraph", encoding)) {
      yield paragraphs.map(({ texts, line }) => ({ text: texts.join("\n"), line }));
    }
  } else if (options.isForPrediction) {
    for await (const { text, line } of withoutLastBlankLines(readText(path, encoding))) {
      const lines = text.split("\n").slice(0, -1);
      yield lines.map((whole, offset) => ({ text: whole.trim(), line: line + offset }));
    }
  } else {
    yield* readLines(path, encoding);
  }
}

/** Yields windows of `size` tokens. The last is shorter if the file's remaining tokens do not fill it. */
async function* readWindows(
  path: string,
  size: number,
  stride: number,
  rule: TokenRule,
  encoding?: string,
): AsyncGenerator<Passage[]> {
  /** The text from the next window's start, and the line of that. */
  let pending = "";
  let line = 1;
  /** In tokens of `pending`: where the next window starts, and how far windows have reached. */
  let next = 0;
  let reached = 0;
  /** The length that `pending` must reach. A window that stays unfinished is tried again when its text has doubled. */
  let needed = size;

  for await (const { text, last } of readText(path, encoding)) {
    pending += text;
    if (!last && pending.length < needed && pending.length <= limits.lineLength) continue;
    // Line breaks that end the file are no part of its text, since editors add them unasked.
    let end = pending.length;
    while (pending[end - 1] === "\n") end--;
    const starts: number[] = [];
    const ends: number[] = [];
    for (const { 0: token, index } of pending.slice(0, end).matchAll(tokenPatterns[rule])) {
      starts.push(index);
      ends.push(index + token.length);
    }

    const windows: Passage[] = [];
    let offset = 0;
    const moveTo = (to: number): void => {
      line += countLineBreaks(pending.slice(offset, to));
      offset = to;
    };
    for (; next + size <= starts.length || (last && Math.max(next, reached) < starts.length); next += stride) {
      reached = Math.min(next + size, starts.length);
      moveTo(starts[next]);
      windows.push({ text: new ExcerptCell(pending.slice(offset, ends[reached - 1])), line });
    }
    yield windows;

    const passed = Math.min(next, starts.length);
    moveTo(starts[passed] ?? end);
    pending = pending.slice(offset);
    next -= passed;
    reached -= passed;
    needed = windows.length === 0 ? 2 * pending.length : 0;
    if (pending.length > limits.lineLength) {
      throw new UsageError(
        `${path}, line ${line}: the window is longer than the limit of ${limits.lineLength} characters`,
      );
    }
  }
}
