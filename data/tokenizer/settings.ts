// The settings that transformers keeps beside `tokenizer.json`, and the changes that it makes by them.

import { dirname, join } from "node:path";
import { z } from "zod";
import { checkJsonSize, SETTINGS_FILES, type TokenizerFiles } from "./files.js";
import { addedTokenSchema, parseFile, type TokenizerConfig } from "./schema.js";
import type { Template, Templates } from "./templates.js";

const tokenName = z
  .union([z.string(), z.object({ content: z.string() }).transform(({ content }) => content)])
  .nullish();
const flag = z.boolean().nullish();

const settingsSchema = z.lazy(() =>
  z.object({
    tokenizer_class: z.string().nullish(),
    bos_token: tokenName,
    eos_token: tokenName,
    pad_token: tokenName,
    added_tokens_decoder: z.record(z.string().regex(/^\d{1,6}$/), addedTokenSchema.omit({ id: true })).nullish(),
    do_lower_case: flag,
    strip_accents: flag,
    tokenize_chinese_chars: flag,
    add_prefix_space: flag,
    add_bos_token: flag,
    add_eos_token: flag,
    split_special_tokens: flag,
    model_input_names: z.array(z.string()).nullish(),
    truncation_side: z.enum(["left", "right"]).nullish(),
  }),
);
export type Settings = z.output<typeof settingsSchema>;

/** `file` is the path of `tokenizer.json`, for messages. */
export function parseSettings(files: TokenizerFiles, file: string): Settings {
  const each = SETTINGS_FILES.map((name) => {
    const path = join(dirname(file), name);
    const text = files[name] ?? "{}";
    checkJsonSize(path, text);
    return parseFile(path, settingsSchema, text);
  });
  return Object.assign({}, ...each) as Settings;
}

/** Where the two disagree, as some published folders do, the settings win. */
export function applySettings(config: TokenizerConfig, settings: Settings): TokenizerConfig {
  const { normalizer, pre_tokenizer: preTokenizer } = config;
  const listed = Object.entries(settings.added_tokens_decoder ?? {}).map(([id, token]) => ({
    ...token,
    id: Number(id),
  }));
  const isOfBert = /^(Distil)?BertTokenizer(Fast)?$/.test(settings.tokenizer_class ?? "");
  const added = new Map([...config.added_tokens, ...listed].map((token) => [token.content, token]));
  return {
    ...config,
    added_tokens: [...added.values()],
    normalizer: normalizer.map((stage) =>
      stage.type === "BertNormalizer" && normalizer.length === 1
        ? {
            ...stage,
            lowercase: settings.do_lower_case ?? (isOfBert || stage.lowercase),
            strip_accents: settings.strip_accents === undefined ? stage.strip_accents : settings.strip_accents,
            handle_chinese_chars: settings.tokenize_chinese_chars ?? stage.handle_chinese_chars,
          }
        : stage,
    ),
    pre_tokenizer: preTokenizer.map((stage) =>
      stage.type === "ByteLevel" && preTokenizer.length === 1
        ? { ...stage, add_prefix_space: settings.add_prefix_space ?? stage.add_prefix_space }
        : stage,
    ),
  };
}

/** The class `LlamaTokenizer` makes its templates from the settings. */
export function templatesFromSettings(settings: Settings, start?: number, end?: number): Templates | undefined {
  if (!/^LlamaTokenizer(Fast)?$/.test(settings.tokenizer_class ?? "") || settings.add_bos_token === undefined)
    return undefined;
  const around = (text: 0 | 1): Template => [
    ...(settings.add_bos_token && start !== undefined ? [{ id: start, type: text }] : []),
    { text, type: text },
    ...(settings.add_eos_token && end !== undefined ? [{ id: end, type: text }] : []),
  ];
  return { single: around(0), pair: [...around(0), ...around(1)] };
}

/** A model that is given no token types takes all tokens for the first type. */
export function withTypesOf(settings: Settings, templates: Templates): Templates {
  const hasTypes =
    settings.model_input_names?.includes("token_type_ids") ?? !settings.tokenizer_class?.startsWith("DistilBert");
  const untyped = (template: Template): Template => template.map((part) => ({ ...part, type: 0 }));
  return hasTypes ? templates : { single: untyped(templates.single), pair: untyped(templates.pair) };
}
