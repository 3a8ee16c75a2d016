// The `subwords` input: text as the ids of a pretrained model's tokenizer, which is saved with the model.

import { resolve } from "node:path";
import { z } from "zod";
import { refuseUrl, UsageError } from "../../files/index.js";
import { type Cell, CellError, describe, textIn } from "../cells/cell.js";
import { type Column, columnSchema, savedColumnsSchema } from "../cells/columns.js";
import { isAbsent } from "../cells/missing.js";
import { limits } from "../limits.js";
import { SequenceStore } from "../store.js";
import { readTokenizerFiles, type TokenizerFiles, tokenizerFilesSchema } from "../tokenizer/files.js";
import { type Layout, layOutCompletion, layOutPair, layOutText } from "../tokenizer/layouts.js";
import { countSpecialTokens, type Template } from "../tokenizer/templates.js";
import { type Tokenizer, tokenizerOf } from "../tokenizer/tokenizer.js";
import { MissingOptionError, prefitted, refuseRandomText, roleNames } from "./input.js";
import type { Binding, Encoder, Input, InputType } from "./input.js";
import { maxLengthField, reportCutRows, tooManyTokens } from "./sequences.js";

export const subwordsSchema = z
  .strictObject({
    type: z.literal("subwords").describe("Text, as the ids of a Hugging Face tokenizer."),
    tokenizer: z
      .string()
      .min(1)
      .optional()
      .describe("The path of a `tokenizer.json`, or of its folder. By default the tokenizer of the model of `--init`."),
    column: columnSchema
      .optional()
      .describe("The column of the text or prompt. By default the input's name or, with `completion`, none."),
    pair: columnSchema.optional().describe("The column of a second text, which the tokenizer joins to the first."),
    completion: columnSchema
      .optional()
      .describe("The column of the text that follows the prompt. It gets an end token, and is all that a cost scores."),
    maxLength: maxLengthField,
    trim: z
      .boolean()
      .optional()
      .describe("Removes white space from both ends of each text, as sentence-transformers does."),
    lowercase: z.boolean().optional().describe("Brings each text to lower case before the tokenizer sees it."),
    vocabularySize: z
      .int()
      .positive()
      .max(limits.vocabulary)
      .optional()
      .describe("The number of ids, for a model whose table has more rows than its tokenizer has tokens."),
    endTokens: z
      .array(z.int().nonnegative())
      .min(1)
      .max(1000)
      .optional()
      .describe("The ids that end generation, of which the first ends a completion. By default the `eos_token`."),
  })
  .refine(({ pair, completion }) => pair === undefined || completion === undefined, {
    path: ["completion"],
    message: "give `pair` or `completion`, not both",
  });
/** `loadReferencedFiles` adds the files. */
type Options = z.output<typeof subwordsSchema> & { readonly files?: TokenizerFiles };

export const subwordsEncodingSchema = z.strictObject({
  type: z.literal("subwords"),
  files: tokenizerFilesSchema,
  /** Every id is below this. */
  size: z.int().positive().max(limits.vocabulary),
  ends: z.array(z.int().nonnegative()),
  placement: savedColumnsSchema.optional(),
});
type Encoding = z.output<typeof subwordsEncodingSchema>;

/** The tokenizer's files as text, by their names. `tokenizer.json` has lost its indentation. */
export const tokenizerFilesOf = ({ files }: Encoding): Record<string, string> => ({ ...files });

/** What a program needs beside the tokenizer's ids, to lay out a text or a pair as this input does. */
export function subwordsLayoutOf({ files, ends }: Encoding, isPair: boolean): SubwordsLayout {
  const tokenizer = tokenizerOf(files);
  const template = tokenizer.templates[isPair ? "pair" : "single"];
  return { template, cut: tokenizer.keep === "first" ? "end" : "start", filler: fillerOf(tokenizer, ends[0]) };
}

interface SubwordsLayout {
  readonly template: Template;
  readonly cut: "start" | "end";
  readonly filler?: number;
}

/** No layer takes an empty sequence. transformers too generates from the start token when it has no prompt. */
const fillerOf = ({ start, padding }: Tokenizer, end?: number): number | undefined => start ?? end ?? padding;

export function subwordsColumns(name: string, { column, pair, completion }: Options): Column[] {
  return completion === undefined ? [column ?? name, pair ?? []].flat() : [column ?? [], completion].flat();
}

const vocabularies = new WeakMap<Encoding, readonly string[]>();

export function subwordsVocabulary(encoding: Encoding): readonly string[] {
  const { tokens } = tokenizerOf(encoding.files);
  if (!vocabularies.has(encoding))
    vocabularies.set(
      encoding,
      Array.from({ length: encoding.size }, (_, id) => tokens[id] ?? ""),
    );
  return vocabularies.get(encoding)!;
}

const hasTypes = ({ pair, completion }: Options): boolean => (pair ?? completion) !== undefined;

/** Whether a prompt has a completion, which is then tokenized apart from it. */
export const hasPromptAndCompletion = ({ column, completion }: Options): boolean =>
  column !== undefined && completion !== undefined;

export const subwordsInput: InputType<Options, Encoding> = {
  async loadReferencedFiles(options, { dir }) {
    if (options.tokenizer === undefined) return options;
    refuseUrl(options.tokenizer);
    const { files, file } = await readTokenizerFiles(resolve(dir, options.tokenizer));
    // The tokenizer's faults are reported here, where the path is known.
    tokenizerOf(files, file);
    return { ...options, files };
  },
  createFitter({ name, options }, { pretrained }) {
    if (options.files) return prefitted(encodingFromOptions({ name, options }));
    if (!pretrained)
      throw new UsageError(
        `inputs.${name}: expected a \`tokenizer\`, or --init with a model that has one for this input`,
      );
    const { files, size, ends } = pretrained.encoding;
    return prefitted(
      encodingFromOptions({ name, options: { vocabularySize: size, endTokens: ends, ...options, files } }),
    );
  },
  encodingFromOptions,
  randomize: (_values, _encoding, _random, input) => refuseRandomText(input),
  createEncoder,
  createStore: (options) => new SequenceStore(options.maxLength, Uint32Array, hasTypes(options) ? 2 : 1),
  spec: (options, { size, ends: [end, ...otherEnds] }) => ({
    type: "ids",
    below: size,
    end,
    ...(otherEnds.length > 0 && { otherEnds }),
    ...(hasTypes(options) && { hasTypes: true }),
  }),
  // The separator only parts a prompt from its answer, since tokens are joined by the tokenizer.
  tokenNames: (options, encoding) => ({
    names: subwordsVocabulary(encoding),
    separator: hasPromptAndCompletion(options) ? " " : "",
  }),
};

function encodingFromOptions({ name, options }: Input<Options>): Encoding {
  const { files, maxLength = Infinity } = options;
  if (!files) throw new MissingOptionError(name, "a `tokenizer`");
  const refuse = (option: string, cause: string): UsageError => new UsageError(`inputs.${name}.${option}: ${cause}`);
  const { tokens, end, templates } = tokenizerOf(files);
  const { vocabularySize: size = tokens.length, endTokens: ends = end === undefined ? [] : [end] } = options;
  if (size < tokens.length)
    throw refuse("vocabularySize", `expected at least the tokenizer's ${tokens.length} tokens, found ${size}`);
  const stray = ends.find((id) => id >= size);
  if (stray !== undefined) throw refuse("endTokens", `expected ids below ${size}, found ${stray}`);
  if (options.completion !== undefined && ends.length === 0)
    throw refuse("completion", "needs an end token, and tokenizer_config.json names no eos_token; give `endTokens`");
  const specials = countSpecialTokens(options.pair === undefined ? templates.single : templates.pair);
  const shortest = specials + (hasTypes(options) ? 2 : 1);
  if (maxLength < shortest)
    throw refuse("maxLength", `expected at least ${shortest}, with ${specials} special tokens, found ${maxLength}`);
  return { type: "subwords", files, size, ends };
}

function textOf(cell: Cell, column: number): string {
  const text = typeof cell === "string" ? cell : isAbsent(cell) ? "" : textIn(cell);
  if (text === undefined) throw new CellError(column, "text", describe(cell));
  if (text.length <= limits.tokenizedCharacters) return text;
  throw new CellError(column, `at most ${limits.tokenizedCharacters} characters`, String(text.length));
}

function createEncoder(binding: Binding<Options>, { files, ends: [end] }: Encoding): Encoder {
  const { name, options, columns } = binding;
  if (columns.length !== subwordsColumns(name, options).length)
    throw new UsageError(`inputs.${name}: expected one column for each text, found a range`);
  const tokenizer = tokenizerOf(files);
  const { maxLength = Infinity } = options;
  const isTyped = hasTypes(options);
  const filler = fillerOf(tokenizer, end);
  function layOut(texts: string[]): Layout {
    if (options.completion !== undefined)
      return layOutCompletion(tokenizer, texts.at(-2), texts.at(-1)!, end, maxLength);
    return texts.length > 1 ? layOutPair(tokenizer, texts, maxLength) : layOutText(tokenizer, texts[0], maxLength);
  }
  const trimmed = (text: string): string => (options.trim ? text.trim() : text);
  const prepared = (text: string): string => trimmed(options.lowercase ? text.toLowerCase() : text);
  let rows = 0;
  let cutRows = 0;
  let paddedRows = 0;
  return {
    encode(row, store) {
      const last = columns.at(-1)!;
      // An absent completion would teach the model to answer with nothing.
      if (options.completion !== undefined && isAbsent(row[last]))
        throw new CellError(last, "a completion", describe(row[last]));
      const texts = columns.map((column) => prepared(textOf(row[column], column)));
      const { ids, types, isCut } = layOut(texts);
      if (options.maxLength === undefined && ids.length > limits.sequenceLength)
        throw tooManyTokens(columns[0], ids.length);
      if (ids.length === 0) {
        if (filler === undefined) throw new CellError(columns[0], "text that has a token", describe(row[columns[0]]));
        ids.push(filler);
      }
      store.push(isTyped ? ids.flatMap((id, at) => [id, types[at] ?? 0]) : ids);
      rows++;
      cutRows += Number(isCut);
      paddedRows += Number(texts.some((text) => text.startsWith(" ") || text.endsWith(" ")));
    },
    report(role) {
      const lines = reportCutRows(binding, role, cutRows, rows);
      // A CSV file may have a space after each comma, which nobody meant as a token.
      if (paddedRows === 0 || String(tokenizer.encode(" a ")) === String(tokenizer.encode("a"))) return lines;
      const share = `${paddedRows} of ${rows} rows have a space at the start or end of a text`;
      return [...lines, `${name} in the ${roleNames[role]}: ${share}, which changes their tokens`];
    },
  };
}
