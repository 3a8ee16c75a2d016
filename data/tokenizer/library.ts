// The parts of `@huggingface/tokenizers` that are used: its models, and its translation of Oniguruma's patterns.
// Its own declarations do not resolve under Node's module rules.

import { createRequire } from "node:module";

/** Cuts words into tokens of the vocabulary. */
type Model = new (config: object) => (words: string[]) => string[];

interface Library {
  readonly BPE: Model;
  readonly WordPiece: Model;
  readonly ReplaceNormalizer: new (config: { pattern: object }) => { readonly pattern: RegExp };
}

export const loadLibrary = (): Library => createRequire(import.meta.url)("@huggingface/tokenizers") as Library;
