// Reads CoNLL columns: a token on each line, and a blank line after each sentence. A sentence is a row of lists.

import { z } from "zod";
import { UsageError } from "../../files/index.js";
import { describe } from "../cells/cell.js";
import { encodingField, fileFields } from "./fields.js";
import { type Chunk, parseEach, type Table } from "./format.js";
import { type Paragraph, readParagraphs } from "./paragraphs.js";

export const conllSchema = z.strictObject({
  format: z.literal("conll").describe("CoNLL-U or CoNLL-2003 columns. A sentence is a row, and each column is a list."),
  ...fileFields,
  encoding: encodingField,
});

const universalNames = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"];

/** The id of a multi-word token, such as 1-2, or of an empty node, such as 5.1. Neither is one of the words. */
const notAWord = /^\d+[-.]\d+$/;

/** A comment such as "# sent_id = 7", which may have as many cells as a token does. */
const metadata = /^# *[^\s=][^\t=]* =(?: |$)/;

interface ConllLayout {
  table: Table;
  separator: RegExp;
}

interface Sentence {
  /** The cells of each token. */
  tokens: string[][];
  lines: number[];
}

export async function* readConll(path: string, { encoding }: z.output<typeof conllSchema>): AsyncGenerator<Chunk> {
  let layout: ConllLayout | undefined;
  const waiting: Paragraph[] = [];
  for await (const paragraphs of readParagraphs(path, "sentence", encoding)) {
    waiting.push(...paragraphs);
    const known = (layout ??= findLayout(path, paragraphs));
    if (!known) continue;
    const { parsed, errors } = parseEach(waiting.splice(0), (paragraph) => parseSentence(paragraph, known));
    const sentences = parsed.filter(({ tokens }) => tokens.length > 0);
    const rows = sentences.map(({ tokens }) => tokens[0].map((_, column) => tokens.map((cells) => cells[column])));
    yield {
      table: known.table,
      rows,
      errors,
      locate: (row, _column, item = 0) => `${path}, line ${sentences[row].lines[item]}`,
      text: (row, column) => rows[row][column].join(" "),
    };
  }
}

function isDocumentStart(text: string): boolean {
  return text.startsWith("-DOCSTART-");
}

/** The first line that is surely a token shows the layout. */
function findLayout(path: string, paragraphs: readonly Paragraph[]): ConllLayout | undefined {
  const first = paragraphs.flatMap(({ texts }) => texts).find((text) => text[0] !== "#" && !isDocumentStart(text));
  if (first === undefined) return undefined;
  // Where tabs separate the columns, a word may hold spaces.
  const separator = first.includes("\t") ? /\t/ : /[ \t]+/;
  const cells = first.split(separator);
  const isUniversal = cells.length === universalNames.length && /^(?:1|1-\d+|0\.1)$/.test(cells[0].trim());
  return { table: { source: path, width: cells.length, names: isUniversal ? universalNames : undefined }, separator };
}

function parseSentence({ line: firstLine, texts }: Paragraph, { table, separator }: ConllLayout): Sentence {
  const { source, width } = table;
  const isUniversal = table.names !== undefined;
  const sentence: Sentence = { tokens: [], lines: [] };
  for (const [offset, text] of texts.entries()) {
    const cells = text.split(separator).map((cell) => cell.trim());
    const mayBeComment = sentence.tokens.length === 0 && (cells.length !== width || metadata.test(text));
    if (isDocumentStart(text) || (text[0] === "#" && (isUniversal || mayBeComment))) continue;

    const line = firstLine + offset;
    if (cells.length !== width) {
      const expected = `${width} columns, as the file's first token has`;
      throw new UsageError(`${source}, line ${line}: expected ${expected}, found ${cells.length}`);
    }
    if (isUniversal && notAWord.test(cells[0])) continue;
    const id = sentence.tokens.length + 1;
    if (isUniversal && cells[0] !== String(id)) {
      const cause = `expected word ${id} of the sentence, found ${describe(cells[0])}`;
      throw new UsageError(
        `${source}, line ${line}: ${cause}; a blank line must stand between sentences, and only there`,
      );
    }
    sentence.tokens.push(cells);
    sentence.lines.push(line);
  }
  return sentence;
}
