// The stages that sentence-transformers puts after a body, to make one vector of a text.

import { posix } from "node:path";
import { z } from "zod";
import { CONFIG_FILE, MODULES_FILE } from "../../checkpoint/index.js";
import { absent, count, only } from "./families/family.js";
import type { Settings } from "./settings.js";

export interface Pooling {
  /** The vectors of several modes are concatenated. */
  readonly modes: readonly ("first" | "max" | "mean" | "last")[];
  readonly normalize: boolean;
}

const STAGES = ["Transformer", "Pooling", "Normalize"];
const MODES = { cls: "first", max: "max", mean: "mean", lasttoken: "last" } as const;
/** The order in which sentence-transformers joins several. */
export const POOLING_ORDER = Object.values(MODES);

const modulesSchema = z.array(z.object({ type: z.string(), path: z.string() }));
const modeSchema = z.enum(["cls", "max", "mean", "lasttoken"]);

/** Older versions have a flag for each mode, and newer ones name the modes. */
const poolingSchema = z.object({
  pooling_mode: z.union([modeSchema, z.array(modeSchema).min(1)]).nullish(),
  pooling_mode_cls_token: z.boolean().default(false),
  pooling_mode_max_tokens: z.boolean().default(false),
  pooling_mode_mean_tokens: z.boolean().default(true),
  pooling_mode_lasttoken: z.boolean().default(false),
  pooling_mode_mean_sqrt_len_tokens: only(false),
  pooling_mode_weightedmean_tokens: only(false),
});

const modelSchema = z.object({
  model_type: only("SentenceTransformer"),
  default_prompt_name: absent("a prompt before each text. Remove this key, and put the prompt in the texts"),
  truncate_dim: absent("shortened vectors"),
});

const bodySchema = z.object({
  max_seq_length: count.nullish(),
  transformer_task: only("feature-extraction"),
  module_output_name: only("token_embeddings"),
  processing_kwargs: absent("further arguments for the tokenizer"),
  tokenizer_args: absent("further arguments for the tokenizer"),
  config_args: absent("changes to config.json at loading"),
  query_length: absent("a length for queries alone"),
  document_length: absent("a length for documents alone"),
  do_lower_case: z.boolean().nullish(),
});

/** Undefined for a folder that is not one of sentence-transformers'. */
export function poolingIn(settings: Settings): Pooling | undefined {
  if (!settings.has(MODULES_FILE)) return undefined;
  settings.read("config_sentence_transformers.json", modelSchema);
  const modules = settings.read(MODULES_FILE, modulesSchema);
  const stages = modules.map(({ type }) => type.replace(/^sentence_transformers\.(.*\.)?/, ""));
  if (stages.length < 2 || stages.some((stage, i) => stage !== STAGES[i]))
    throw settings.error(
      MODULES_FILE,
      `scull implements only Transformer, Pooling and perhaps Normalize, found ${stages.join(", ") || "no stage"}`,
    );
  const file = posix.join(modules[1].path, CONFIG_FILE);
  if (!settings.has(file)) throw settings.error(file, `no such file, though ${MODULES_FILE} names its folder`);
  const config = settings.read(file, poolingSchema);
  const flags = {
    cls: config.pooling_mode_cls_token,
    max: config.pooling_mode_max_tokens,
    mean: config.pooling_mode_mean_tokens,
    lasttoken: config.pooling_mode_lasttoken,
  };
  const modes = [config.pooling_mode ?? modeSchema.options.filter((mode) => flags[mode])].flat();
  if (modes.length === 0) throw settings.error(file, "expected a pooling mode that is true");
  return { modes: modes.map((mode) => MODES[mode]), normalize: stages.length === STAGES.length };
}

/** What sentence-transformers does to a text around its tokenizer. */
interface SentenceInput {
  readonly maxLength?: number;
  readonly lowercase?: boolean;
}

export function sentenceInputIn(settings: Settings): SentenceInput {
  const config = settings.read("sentence_bert_config.json", bodySchema);
  return { maxLength: config.max_seq_length ?? undefined, lowercase: config.do_lower_case ?? undefined };
}

/** The JSON files, by path, that describe this pooling to sentence-transformers. `size` is a token vector's length. */
export function sentenceFilesFor(
  { modes, normalize }: Pooling,
  size: number,
  { maxLength, lowercase = false }: SentenceInput,
  earlier: Settings,
): Record<string, unknown> {
  const modules = STAGES.slice(0, normalize ? 3 : 2).map((stage, idx) => ({
    idx,
    name: String(idx),
    path: idx === 0 ? "" : `${idx}_${stage}`,
    type: `sentence_transformers.models.${stage}`,
  }));
  const file = "config_sentence_transformers.json";
  return {
    [MODULES_FILE]: modules,
    [posix.join(modules[1].path, CONFIG_FILE)]: {
      word_embedding_dimension: size,
      pooling_mode_cls_token: modes.includes("first"),
      pooling_mode_max_tokens: modes.includes("max"),
      pooling_mode_mean_tokens: modes.includes("mean"),
      pooling_mode_lasttoken: modes.includes("last"),
    },
    "sentence_bert_config.json": { max_seq_length: maxLength ?? null, do_lower_case: lowercase },
    ...(earlier.has(file) && { [file]: earlier.read(file, z.unknown()) }),
  };
}
