// A tokenizer's second stage, which cuts text into the words that no token crosses. The JavaScript library's own knows
// only ASCII's digits and word characters, and ignores most ways to treat a delimiter.

import { toByteLevel } from "./byte-level.js";
import { compilePattern, SPACE, WORD } from "./patterns.js";
import type { Behavior, PreTokenizerConfig } from "./schema.js";

/** `isStart` says whether nothing comes before `text`. No word is empty. */
type PreTokenizer = (text: string, isStart: boolean) => string[];

const PUNCTUATION = String.raw`\p{P}!-/:-@\[-\x60\{-~`;
const GPT2_WORDS = String.raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^${SPACE}\p{L}\p{N}]+|${SPACE}+(?![^${SPACE}])|${SPACE}+`;

function matching(source: string): (text: string) => string[] {
  const expression = new RegExp(source, "gu");
  return (text) => text.match(expression) ?? [];
}

/** Whether a piece joins the word before it, by whether it and the piece before it are delimiters. */
const JOINS: Record<Behavior, (isDelimiter: boolean, followsDelimiter: boolean) => boolean> = {
  Removed: () => false,
  Isolated: () => false,
  MergedWithPrevious: (isDelimiter, followsDelimiter) => isDelimiter && !followsDelimiter,
  MergedWithNext: (isDelimiter, followsDelimiter) => !isDelimiter && followsDelimiter,
  Contiguous: (isDelimiter, followsDelimiter) => isDelimiter === followsDelimiter,
};

/** The delimiters are what `expression` matches or, if it `isInverted`, all else. */
function splitting(expression: RegExp, behavior: Behavior, isInverted = false): (text: string) => string[] {
  const joins = JOINS[behavior];
  return (text) => {
    const words: string[] = [];
    let followsDelimiter = false;
    function add(piece: string, isDelimiter: boolean): void {
      if (words.length > 0 && joins(isDelimiter, followsDelimiter)) words[words.length - 1] += piece;
      else if (!isDelimiter || behavior !== "Removed") words.push(piece);
      followsDelimiter = isDelimiter;
    }
    let end = 0;
    for (const { 0: match, index } of text.matchAll(expression)) {
      if (index > end) add(text.slice(end, index), isInverted);
      add(match, !isInverted);
      end = index + match.length;
    }
    if (end < text.length) add(text.slice(end), isInverted);
    return words.filter(Boolean);
  };
}

function createStage(config: PreTokenizerConfig): PreTokenizer {
  switch (config.type) {
    case "BertPreTokenizer":
      return matching(`[^${SPACE}${PUNCTUATION}]+|[${PUNCTUATION}]`);
    case "Whitespace":
      return matching(`[${WORD}]+|[^${WORD}${SPACE}]+`);
    case "WhitespaceSplit":
      return matching(`[^${SPACE}]+`);
    case "Split":
      return splitting(compilePattern(config.pattern), config.behavior, config.invert);
    case "Digits":
      return splitting(/\p{N}/gu, config.individual_digits ? "Isolated" : "Contiguous");
    case "Punctuation":
      return splitting(new RegExp(`[${PUNCTUATION}]`, "gu"), config.behavior);
    case "ByteLevel": {
      const split = config.use_regex ? matching(GPT2_WORDS) : (text: string) => [text];
      return (text) => split(config.add_prefix_space && !text.startsWith(" ") ? ` ${text}` : text).map(toByteLevel);
    }
    case "Metaspace": {
      const { replacement, prepend_scheme: scheme } = config;
      const split = splitting(compilePattern({ String: replacement }), "MergedWithNext");
      return (text, isStart) => {
        const spelled = text.replaceAll(" ", () => replacement);
        const prepends = config.add_prefix_space && (scheme === "always" || (scheme === "first" && isStart));
        const whole = prepends && !spelled.startsWith(replacement) ? replacement + spelled : spelled;
        return config.split ? split(whole) : [whole];
      };
    }
  }
}

export function createPreTokenizer(configs: readonly PreTokenizerConfig[]): PreTokenizer {
  const stages = configs.map(createStage);
  return (text, isStart) => {
    let words = [text];
    for (const split of stages) {
      const next: string[] = [];
      for (const [i, word] of words.entries())
        for (const part of split(word, isStart && i === 0 && text.startsWith(word))) next.push(part);
      words = next;
    }
    return words;
  };
}
