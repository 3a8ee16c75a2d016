// Finds a tokenizer's added tokens, such as [SEP], which are taken out of a text whole.

import { escapePattern, trimEnd, trimStart, WORD } from "./patterns.js";
import type { AddedToken } from "./schema.js";

const ENDS_IN_WORD = new RegExp(`[${WORD}]$`, "u");
const STARTS_IN_WORD = new RegExp(`^[${WORD}]`, "u");

/** Gives the ids of the `tokens` in a text, and the texts between them. `spell` says how a token appears there. */
export function createSplitter(
  tokens: readonly AddedToken[],
  spell: (content: string) => string = (content) => content,
): (text: string) => (string | number)[] {
  const bySpelling = new Map(tokens.map((token) => [spell(token.content), token]));
  bySpelling.delete("");
  if (bySpelling.size === 0) return (text) => (text ? [text] : []);
  const longestFirst = [...bySpelling.keys()].sort((a, b) => b.length - a.length);
  const expression = new RegExp(longestFirst.map(escapePattern).join("|"), "gu");
  return (text) => {
    const parts: (string | number)[] = [];
    let end = 0;
    for (const { 0: match, index } of text.matchAll(expression)) {
      const { id, single_word: isWord, lstrip, rstrip } = bySpelling.get(match)!;
      const rest = text.slice(index + match.length);
      if (isWord && (ENDS_IN_WORD.test(text.slice(Math.max(0, index - 2), index)) || STARTS_IN_WORD.test(rest)))
        continue;
      const before = text.slice(end, index);
      parts.push(lstrip ? trimEnd(before) : before, id);
      end = text.length - (rstrip ? trimStart(rest) : rest).length;
    }
    return [...parts, text.slice(end)].filter((part) => part !== "");
  };
}
