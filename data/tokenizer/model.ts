// A tokenizer's third stage, which cuts a word into the tokens of its vocabulary.

import { UsageError } from "../../files/index.js";
import { copyText } from "../cells/cell.js";
import { loadLibrary } from "./library.js";
import type { ModelConfig, UnigramConfig } from "./schema.js";
import { createUnigram } from "./unigram.js";

const MAX_CACHED_WORDS = 2 ** 16;
const MAX_CACHED_LENGTH = 64;

/** SentencePiece spells a space as ▁. */
const BEFORE_SPACES = /(?<=[^▁])(?=▁)/u;

export interface Model {
  /** The spelling of each id that has one. */
  readonly tokens: readonly (string | undefined)[];
  /** Cuts a word where no token can cross, into parts that recur. */
  readonly split: (word: string) => string[];
  encode(word: string): readonly number[];
}

/** Throws UsageError. */
export function createModel(config: ModelConfig): Model {
  const model = config.type === "Unigram" ? unigramModel(config) : libraryModel(config);
  const cache = new Map<string, readonly number[]>();
  return {
    ...model,
    encode(word) {
      let found = cache.get(word);
      if (found) return found;
      found = model.encode(word);
      if (cache.size === MAX_CACHED_WORDS) cache.clear();
      if (word.length <= MAX_CACHED_LENGTH) cache.set(copyText(word), found);
      return found;
    },
  };
}

function unigramModel(config: UnigramConfig): Model {
  // A word stays whole, since the rounding of the scores before a place can decide a tie after it.
  return { tokens: config.vocab.map(([piece]) => piece), split: (word) => [word], encode: createUnigram(config) };
}

function libraryModel(config: Exclude<ModelConfig, UnigramConfig>): Model {
  const ids = new Map(Object.entries(config.vocab));
  const unknown = config.unk_token;
  if (typeof unknown === "string" && !ids.has(unknown))
    throw new UsageError("model: the vocabulary lacks the token for unknown text");
  const cut = new (loadLibrary()[config.type])(config);
  // The Rust library leaves such characters out before it merges, so that their neighbours may merge.
  const dropsUnknown = config.type === "BPE" && !unknown && !config.byte_fallback;
  const kept = (word: string): string =>
    dropsUnknown ? Array.from(word, (character) => (ids.has(character) ? character : "")).join("") : word;
  // Llama 2 has no pre-tokenizer, so its word is a whole text.
  const isSeparable =
    config.type === "BPE" &&
    Boolean(config.byte_fallback) &&
    !config.ignore_merges &&
    ids.has("▁") &&
    ![...ids.keys()].some((token) => BEFORE_SPACES.test(token));
  const tokens: (string | undefined)[] = [];
  for (const [token, id] of ids) tokens[id] = token;
  return {
    tokens,
    split: (word) => (isSeparable ? word.split(BEFORE_SPACES) : [word]),
    encode: (word) => cut([kept(word)]).map((token) => ids.get(token)!),
  };
}
