// The ways to cut text into tokens.

import { z } from "zod";

export const tokenKindSchema = z.enum(["words", "spaces", "characters"]);
type TokenKind = z.output<typeof tokenKindSchema>;

/** The rule that an encoding saves. `alphanumerics` are words without emoji. */
export const tokenRuleSchema = z.enum([...tokenKindSchema.options, "alphanumerics"]);
export type TokenRule = z.output<typeof tokenRuleSchema>;

/** A combining mark stays with the character before it. An unbounded run would overflow the matcher's stack. */
const WORD = String.raw`[\p{L}\p{N}][\p{L}\p{N}\p{M}]{0,999}`;
const PICTURE = String.raw`(?![©®™])\p{Extended_Pictographic}\p{Emoji_Modifier}?`;
/** A flag, or pictures that are joined into one. A last variation selector is left off, since only some keyboards add it. */
const EMOJI = String.raw`\p{Regional_Indicator}{2}|${PICTURE}(?:\uFE0F?\u200D${PICTURE}){0,9}`;

export const tokenPatterns: Record<TokenRule, RegExp> = {
  words: new RegExp(`${WORD}|${EMOJI}`, "gu"),
  alphanumerics: new RegExp(WORD, "gu"),
  spaces: /\S{1,1000}/gu,
  characters: /.\p{M}{0,999}/gsu,
};

/** What messages call the tokens. */
export const tokenNouns: Record<TokenKind, string> = { words: "words", spaces: "words", characters: "characters" };
