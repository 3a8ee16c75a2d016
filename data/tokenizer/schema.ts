// The parts of `tokenizer.json` that are implemented. A stage or a setting that is not listed here is refused.
// The large schemas are lazy, since building them would add to the start of every command.

import { z } from "zod";
import { UsageError } from "../../files/index.js";
import { isMapping } from "../../util/index.js";
import { limits } from "../limits.js";

const stage = <Type extends string, Shape extends z.ZodRawShape>(type: Type, shape: Shape) =>
  z.object({ type: z.literal(type), ...shape });

const unknownType = {
  error: ({ input }: { input?: unknown }) =>
    isMapping(input)
      ? `the type ${JSON.stringify(input.type)} is not supported`
      : "expected an object with a type, as a tokenizer.json has",
};

/** A setting that must be off. */
const unsupported = z
  .unknown()
  .refine((value) => !value, "this setting is not supported")
  .optional();

const isId = (id: unknown): boolean =>
  Number.isInteger(id) && (id as number) >= 0 && (id as number) < limits.vocabulary;
const idSchema = z.custom<number>(isId, `expected an id below ${limits.vocabulary}`);

const patternSchema = z.union([z.object({ String: z.string() }), z.object({ Regex: z.string() })]);
export type Pattern = z.output<typeof patternSchema>;

const replace = stage("Replace", { pattern: patternSchema, content: z.string() });

const normalizerSchema = z.lazy(() =>
  z.discriminatedUnion(
    "type",
    [
      stage("BertNormalizer", {
        clean_text: z.boolean(),
        handle_chinese_chars: z.boolean(),
        strip_accents: z.boolean().nullish(),
        lowercase: z.boolean(),
      }),
      z.object({ type: z.enum(["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents"]) }),
      stage("Strip", { strip_left: z.boolean(), strip_right: z.boolean() }),
      stage("Prepend", { prepend: z.string() }),
      stage("Precompiled", { precompiled_charsmap: z.string("expected base64") }),
      replace,
    ],
    unknownType,
  ),
);
export type NormalizerConfig = z.output<typeof normalizerSchema>;

const behaviorSchema = z.enum(["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]);
export type Behavior = z.output<typeof behaviorSchema>;

const metaspace = stage("Metaspace", {
  replacement: z.string().min(1),
  prepend_scheme: z.enum(["always", "first", "never"]).default("always"),
  add_prefix_space: z.boolean().default(true),
  split: z.boolean().default(true),
});

const preTokenizerSchema = z.lazy(() =>
  z.discriminatedUnion(
    "type",
    [
      z.object({ type: z.enum(["BertPreTokenizer", "Whitespace", "WhitespaceSplit"]) }),
      stage("ByteLevel", { add_prefix_space: z.boolean(), use_regex: z.boolean().default(true) }),
      stage("Split", { pattern: patternSchema, behavior: behaviorSchema, invert: z.boolean() }),
      stage("Digits", { individual_digits: z.boolean() }),
      stage("Punctuation", { behavior: behaviorSchema.default("Isolated") }),
      metaspace,
    ],
    unknownType,
  ),
);
export type PreTokenizerConfig = z.output<typeof preTokenizerSchema>;

// A schema for each entry would copy lists of 300,000, and lose the token "__proto__".
const vocab = z.custom<Record<string, number>>(
  (value) => isMapping(value) && Object.values(value).every(isId),
  `expected tokens with ids below ${limits.vocabulary}`,
);
const isMerge = (merge: unknown): boolean => typeof merge === "string" || (Array.isArray(merge) && merge.length === 2);

type ScoredPiece = readonly [piece: string, score: number];
const isScoredPiece = (entry: unknown): boolean =>
  Array.isArray(entry) &&
  entry.length === 2 &&
  typeof entry[0] === "string" &&
  entry[0].length <= limits.pieceLength &&
  entry[0].isWellFormed() &&
  Number.isFinite(entry[1]);
const scoredPieces = z
  .custom<readonly ScoredPiece[]>(
    (value) => Array.isArray(value) && value.length > 0 && value.length <= limits.vocabulary,
    `expected a list of 1 to ${limits.vocabulary} pieces`,
  )
  .superRefine((entries, context) => {
    const id = entries.findIndex((entry) => !isScoredPiece(entry));
    if (id >= 0)
      context.addIssue(`expected text of at most ${limits.pieceLength} characters and its score, for the id ${id}`);
  });

const modelSchema = z.lazy(() =>
  z.discriminatedUnion(
    "type",
    [
      stage("WordPiece", {
        vocab,
        unk_token: z.string(),
        continuing_subword_prefix: z.string(),
        max_input_chars_per_word: z.int().max(1000),
      }),
      stage("BPE", {
        vocab,
        merges: z.custom<unknown[]>(
          (value) => Array.isArray(value) && value.every(isMerge),
          "expected pairs of tokens",
        ),
        unk_token: z.string().nullish(),
        fuse_unk: z.boolean().nullish(),
        byte_fallback: z.boolean().nullish(),
        ignore_merges: z.boolean().nullish(),
        dropout: unsupported,
        continuing_subword_prefix: unsupported,
        end_of_word_suffix: unsupported,
      }),
      stage("Unigram", {
        vocab: scoredPieces,
        unk_id: z.custom<number>(isId, "expected the id of the token for unknown text"),
        byte_fallback: z.boolean().nullish(),
      }),
    ],
    unknownType,
  ),
);
export type ModelConfig = z.output<typeof modelSchema>;
export type UnigramConfig = Extract<ModelConfig, { type: "Unigram" }>;

/** The files of early versions leave the model's type to be inferred. */
function withModelType(model: unknown): unknown {
  if (!isMapping(model) || "type" in model) return model;
  return { ...model, type: "merges" in model ? "BPE" : Array.isArray(model.vocab) ? "Unigram" : "WordPiece" };
}

const typeIdSchema = z.int().nonnegative();
const templateSchema = z.lazy(() =>
  z.array(
    z.union([
      z.object({ SpecialToken: z.object({ id: z.string(), type_id: typeIdSchema }) }),
      z.object({ Sequence: z.object({ id: z.enum(["A", "B"]), type_id: typeIdSchema }) }),
    ]),
  ),
);
const namedId = z.tuple([z.string(), idSchema]);

const postProcessorSchema = z.lazy(() =>
  z.discriminatedUnion(
    "type",
    [
      stage("TemplateProcessing", {
        single: templateSchema,
        pair: templateSchema,
        special_tokens: z.record(z.string(), z.object({ ids: z.array(idSchema) })),
      }),
      z.object({ type: z.enum(["BertProcessing", "RobertaProcessing"]), cls: namedId, sep: namedId }),
      stage("ByteLevel", {}),
    ],
    unknownType,
  ),
);
export type PostProcessorConfig = z.output<typeof postProcessorSchema>;

const decoderSchema = z.lazy(() =>
  z.discriminatedUnion(
    "type",
    [
      z.object({ type: z.enum(["ByteLevel", "ByteFallback", "Fuse"]) }),
      stage("WordPiece", { prefix: z.string(), cleanup: z.boolean() }),
      stage("Strip", { content: z.string(), start: z.int().nonnegative(), stop: unsupported }),
      metaspace,
      replace,
    ],
    unknownType,
  ),
);
export type DecoderConfig = z.output<typeof decoderSchema>;

export const addedTokenSchema = z.object({
  id: idSchema,
  content: z.string(),
  single_word: z.boolean(),
  lstrip: z.boolean(),
  rstrip: z.boolean(),
  normalized: z.boolean(),
  special: z.boolean(),
});
export type AddedToken = z.output<typeof addedTokenSchema>;

/** None, one, or a `Sequence` that lists them under `key`, as a flat list. */
function stages<Schema extends z.ZodType>(schema: Schema, key: string) {
  const flatten = (value: unknown): unknown[] =>
    isMapping(value) && value.type === "Sequence" && Array.isArray(value[key])
      ? value[key].flatMap(flatten)
      : [value ?? []].flat();
  return z.preprocess(flatten, z.array(schema));
}

/** The file's `truncation` and `padding` are left out, since transformers sets them anew for each call. */
export const tokenizerSchema = z.lazy(() =>
  z.object({
    model: z.preprocess(withModelType, modelSchema),
    added_tokens: z.array(addedTokenSchema).default([]),
    normalizer: stages(normalizerSchema, "normalizers"),
    pre_tokenizer: stages(preTokenizerSchema, "pretokenizers"),
    post_processor: stages(postProcessorSchema, "processors"),
    decoder: stages(decoderSchema, "decoders"),
  }),
);
export type TokenizerConfig = z.output<typeof tokenizerSchema>;

/** Throws UsageError, which names `file` and the first setting that is wrong. */
export function parseFile<Schema extends z.ZodType>(file: string, schema: Schema, text: string): z.output<Schema> {
  let json: unknown;
  try {
    json = JSON.parse(text);
  } catch (error) {
    throw new UsageError(`${file}: expected JSON, but ${(error as Error).message.replace(/\s+/g, " ")}`);
  }
  const { data, error } = schema.safeParse(json);
  if (!error) return data;
  const [{ path, message }] = error.issues;
  const setting = path.filter((key) => typeof key === "string" && key !== "type").join(".");
  throw new UsageError([file, setting, message].filter(Boolean).join(": "));
}
