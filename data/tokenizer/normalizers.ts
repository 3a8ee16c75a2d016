// A tokenizer's first stage, which rewrites text. The JavaScript library's own differs from the Rust one's in a final
// sigma, in white space and in the CJK characters past U+FFFF.

import { createReplacer, SPACE, trimEnd, trimStart } from "./patterns.js";
import { createPrecompiled } from "./precompiled.js";
import type { NormalizerConfig } from "./schema.js";

type Normalizer = (text: string) => string;

const CONTROLS = /(?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\uFFFD]/gu;
const SPACES = new RegExp(SPACE, "gu");
const IDEOGRAPHS =
  /[\u3400-\u4DBF\u4E00-\u9FFF\uF900-\uFAFF\u{20000}-\u{2A6DF}\u{2A700}-\u{2B81F}\u{2B920}-\u{2CEAF}\u{2F800}-\u{2FA1F}]/gu;

/** One character at a time, so that a sigma is the same wherever it stands. */
const lowercase: Normalizer = (text) => text.replaceAll("Σ", "σ").toLowerCase();

function normalizeForBert(text: string, config: NormalizerConfig & { type: "BertNormalizer" }): string {
  if (config.clean_text) text = text.replace(CONTROLS, "").replace(SPACES, " ");
  if (config.handle_chinese_chars) text = text.replace(IDEOGRAPHS, " $& ");
  if (config.strip_accents ?? config.lowercase) text = text.normalize("NFD").replace(/\p{Mn}/gu, "");
  return config.lowercase ? lowercase(text) : text;
}

function createStage(config: NormalizerConfig): Normalizer {
  switch (config.type) {
    case "BertNormalizer":
      return (text) => normalizeForBert(text, config);
    case "NFC":
    case "NFD":
    case "NFKC":
    case "NFKD":
      return (text) => text.normalize(config.type);
    case "Lowercase":
      return lowercase;
    case "StripAccents":
      return (text) => text.replace(/\p{M}/gu, "");
    case "Strip":
      return (text) => {
        const rest = config.strip_left ? trimStart(text) : text;
        return config.strip_right ? trimEnd(rest) : rest;
      };
    case "Prepend":
      return (text) => text && config.prepend + text;
    case "Precompiled":
      return createPrecompiled(config.precompiled_charsmap);
    case "Replace":
      return createReplacer(config);
  }
}

export function createNormalizer(configs: readonly NormalizerConfig[]): Normalizer {
  const stages = configs.map(createStage);
  return (text) => stages.reduce((result, normalize) => normalize(result), text);
}
