// The table of input types, the entries of a job's `inputs`, and what training learns about them.

import { z } from "zod";
import type { InputSpec } from "../../gradientmachine/index.js";
import type { Column } from "../cells/columns.js";
import { bucketsEncodingSchema, bucketsInput, bucketsSchema } from "./buckets.js";
import { classEncodingSchema, classInput, classSchema } from "./class.js";
import { dateEncodingSchema, dateInput, dateSchema } from "./date.js";
import { denseEncodingSchema, denseInput, denseSchema } from "./dense.js";
import { idsEncodingSchema, idsInput, idsSchema } from "./ids.js";
import { imageEncodingSchema, imageInput, imageSchema } from "./image.js";
import type { InputType, TokenNames } from "./input.js";
import { maskEncodingSchema, maskInput, maskSchema } from "./mask.js";
import { sparseEncodingSchema, sparseInput, sparseSchema } from "./sparse.js";
import {
  subwordsColumns,
  subwordsEncodingSchema,
  subwordsInput,
  subwordsSchema,
  subwordsVocabulary,
} from "./subwords.js";
import { textEncodingSchema, textInput, textSchema } from "./text.js";

export const inputSchema = z
  .discriminatedUnion("type", [
    denseSchema,
    sparseSchema,
    classSchema,
    idsSchema,
    bucketsSchema,
    dateSchema,
    textSchema,
    subwordsSchema,
    imageSchema,
    maskSchema,
  ])
  .describe("How columns of the data become numbers.");
export type InputOptions = z.output<typeof inputSchema>;

const inputEncodingSchema = z.discriminatedUnion("type", [
  denseEncodingSchema,
  sparseEncodingSchema,
  classEncodingSchema,
  idsEncodingSchema,
  bucketsEncodingSchema,
  dateEncodingSchema,
  textEncodingSchema,
  subwordsEncodingSchema,
  imageEncodingSchema,
  maskEncodingSchema,
]);
export type InputEncoding = z.output<typeof inputEncodingSchema>;

export const encodingSchema = z.record(z.string(), inputEncodingSchema);
/** What training learned about each input. This plain JSON is enough, with the job, to read any later file. */
export type Encoding = z.output<typeof encodingSchema>;

const inputTypes: {
  [Type in InputOptions["type"]]: InputType<InputOptions & { type: Type }, InputEncoding & { type: Type }>;
} = {
  dense: denseInput,
  sparse: sparseInput,
  class: classInput,
  ids: idsInput,
  buckets: bucketsInput,
  date: dateInput,
  text: textInput,
  subwords: subwordsInput,
  image: imageInput,
  mask: maskInput,
};

/** The type of an input. The caller must give it only options and encodings of that type. */
export function typeOf({ type }: InputOptions | InputEncoding): InputType<InputOptions, InputEncoding> {
  return inputTypes[type];
}

/** The columns that an input reads, which by default is the one of its own name. */
export function columnsOf(name: string, options: InputOptions): Column[] {
  if (options.type === "subwords") return subwordsColumns(name, options);
  return [("columns" in options ? options.columns : undefined) ?? options.column ?? name].flat();
}

export function specOf(options: InputOptions, fitted: InputEncoding): InputSpec {
  return typeOf(fitted).spec(options, fitted);
}

/** The text of an input's classes or tokens, if it has any. */
export function tokenNamesOf(options: InputOptions, fitted: InputEncoding): TokenNames | undefined {
  return typeOf(fitted).tokenNames?.(options, fitted);
}

/** The options with `map` applied to the path of the file that they name, if they name one. */
export function mapReferencedFile(options: InputOptions, map: (path: string) => string): InputOptions {
  if (options.type === "subwords" && options.tokenizer) return { ...options, tokenizer: map(options.tokenizer) };
  return options.type === "sparse" && typeof options.names === "string"
    ? { ...options, names: map(options.names) }
    : options;
}

/** The spelling of each id of an input of text. An id that has no token is empty. */
export function vocabularyOf(fitted: InputEncoding): readonly string[] | undefined {
  return fitted.type === "text"
    ? fitted.vocabulary
    : fitted.type === "subwords"
      ? subwordsVocabulary(fitted)
      : undefined;
}
