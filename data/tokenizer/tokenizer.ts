// A tokenizer as Hugging Face's `tokenizer.json` describes it. Its ids are those of the Rust library.

import { UsageError } from "../../files/index.js";
import { createSplitter } from "./added-tokens.js";
import { decoderFactory } from "./decoders.js";
import { checkJsonSize, TOKENIZER_FILE, type TokenizerFiles } from "./files.js";
import { createModel } from "./model.js";
import { createNormalizer } from "./normalizers.js";
import { createPreTokenizer } from "./pre-tokenizers.js";
import { parseFile, type TokenizerConfig, tokenizerSchema } from "./schema.js";
import { applySettings, parseSettings, type Settings, templatesFromSettings, withTypesOf } from "./settings.js";
import { type Templates, templatesOf } from "./templates.js";

/** Turns the ids of one text into its pieces, none of which ends inside a character. */
export interface Detokenizer {
  push(id: number): string;
  /** What was held back. More ids may follow. */
  finish(): string;
}

export interface Tokenizer {
  /** The spelling of each id. One that has no token is empty. */
  readonly tokens: readonly string[];
  readonly templates: Templates;
  /** The ids of the settings' `bos_token`, `eos_token` and `pad_token`. */
  readonly start?: number;
  readonly end?: number;
  readonly padding?: number;
  /** The end of a text that truncation keeps. */
  readonly keep: "first" | "last";
  /** The ids of a text, with no template. It may stop once it has `enough`. */
  encode(text: string, enough?: number): number[];
  /** Special tokens have no text. */
  createDetokenizer(): Detokenizer;
}

const loaded = new WeakMap<TokenizerFiles, Tokenizer>();

/** `file` names `tokenizer.json` in errors. Throws UsageError. */
export function tokenizerOf(files: TokenizerFiles, file = `the model's ${TOKENIZER_FILE}`): Tokenizer {
  if (!loaded.has(files)) {
    checkJsonSize(file, files[TOKENIZER_FILE]);
    const config = parseFile(file, tokenizerSchema, files[TOKENIZER_FILE]);
    const settings = parseSettings(files, file);
    try {
      loaded.set(files, createTokenizer(applySettings(config, settings), settings));
    } catch (error) {
      throw new UsageError(`${file}: ${(error as Error).message}`);
    }
  }
  return loaded.get(files)!;
}

function createTokenizer(config: TokenizerConfig, settings: Settings): Tokenizer {
  const { added_tokens: added } = config;
  const normalize = createNormalizer(config.normalizer);
  const preTokenize = createPreTokenizer(config.pre_tokenizer);
  const model = createModel(config.model);
  const createDecoder = decoderFactory(config.decoder);
  const sought = added.filter(({ special }) => !special || !settings.split_special_tokens);
  const splitRaw = createSplitter(sought.filter(({ normalized }) => !normalized));
  const splitNormalized = createSplitter(
    sought.filter(({ normalized }) => normalized),
    normalize,
  );

  const spellings = [...model.tokens];
  for (const { content, id } of added) spellings[id] = content;
  const tokens = Array.from(spellings, (token) => token ?? "");
  const specials = new Set(added.filter(({ special }) => special).map(({ content }) => content));
  const [start, end, padding] = [settings.bos_token, settings.eos_token, settings.pad_token].map((token) =>
    token && tokens.includes(token) ? tokens.lastIndexOf(token) : undefined,
  );

  return {
    tokens,
    templates: withTypesOf(settings, templatesFromSettings(settings, start, end) ?? templatesOf(config.post_processor)),
    start,
    end,
    padding,
    keep: settings.truncation_side === "left" ? "last" : "first",
    encode(text, enough = Infinity) {
      const ids: number[] = [];
      const parts = splitRaw(text.toWellFormed()).flatMap((part) =>
        typeof part === "string" ? splitNormalized(normalize(part)) : part,
      );
      for (const [i, part] of parts.entries()) {
        for (const word of typeof part === "string" ? preTokenize(part, i === 0).flatMap(model.split) : [part]) {
          if (ids.length >= enough) return ids;
          for (const id of typeof word === "string" ? model.encode(word) : [word]) ids.push(id);
        }
      }
      return ids;
    },
    createDetokenizer() {
      const decoder = createDecoder();
      return {
        push: (id) =>
          spellings[id] !== undefined && !specials.has(tokens[id]) ? decoder.push(tokens[id]).join("") : "",
        finish: () => decoder.finish().join(""),
      };
    },
  };
}
