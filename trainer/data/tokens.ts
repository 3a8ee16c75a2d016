// The ways to cut text into tokens.

import { z } from "zod";

export const tokenKindSchema = z.enum(["words", "spaces", "characters"]);
export type TokenKind = z.output<typeof tokenKindSchema>;

/** A combining mark stays with the character before it. An unbounded run would overflow the matcher's stack. */
export const tokenPatterns: Record<TokenKind, RegExp> = {
  words: /[\p{L}\p{N}][\p{L}\p{N}\p{M}]{0,999}/gu,
  spaces: /\S{1,1000}/gu,
  characters: /.\p{M}{0,999}/gsu,
};

/** What messages call the tokens. */
export const tokenNames: Record<TokenKind, string> = { words: "words", spaces: "words", characters: "characters" };
