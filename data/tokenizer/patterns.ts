// Regular expressions that match what those of the Rust library do.

import { UsageError } from "../../files/index.js";
import { loadLibrary } from "./library.js";
import type { Pattern } from "./schema.js";

/** JavaScript's \s includes U+FEFF, and lacks U+0085. */
export const SPACE = String.raw`\p{White_Space}`;
export const WORD = String.raw`\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}`;

const LEADING_SPACE = new RegExp(`^${SPACE}+`, "u");
const TRAILING_SPACE = new RegExp(`(?<!${SPACE})${SPACE}+$`, "u");

export const trimStart = (text: string): string => text.replace(LEADING_SPACE, "");
export const trimEnd = (text: string): string => text.replace(TRAILING_SPACE, "");

export const escapePattern = (text: string): string => text.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&");

/** \G, atomic groups and possessive quantifiers, which the library would translate as something else. */
const UNTRANSLATABLE = /\\G|\(\?>|[+*?]\+/;

/** A global expression. Throws UsageError. */
export function compilePattern(pattern: Pattern): RegExp {
  if ("String" in pattern) return new RegExp(escapePattern(pattern.String), "gu");
  const refuse = (cause: string): UsageError =>
    new UsageError(`the pattern ${JSON.stringify(pattern.Regex)} is not supported: ${cause}`);
  const [construct] = UNTRANSLATABLE.exec(pattern.Regex.replace(/\\[^G]|\[(?:\\.|[^\\\]])*]/gs, "x")) ?? [];
  if (construct) throw refuse(`JavaScript has no ${construct}`);
  try {
    const { source } = new (loadLibrary().ReplaceNormalizer)({ pattern }).pattern;
    // The library folds the case of ASCII alone, but Unicode has a long s and a Kelvin sign too.
    const folded = source.replaceAll("[sS]", "[sS\u017F]").replaceAll("[kK]", "[kK\u212A]");
    return new RegExp(pattern.Regex.includes("(?i:") ? folded : source, "gu");
  } catch (error) {
    throw refuse((error as Error).message);
  }
}

export function createReplacer({ pattern, content }: { pattern: Pattern; content: string }): (text: string) => string {
  const expression = compilePattern(pattern);
  return (text) => text.replace(expression, () => content);
}
