// A text that grows as generation settles on its tokens.

import type { Detokenizer } from "../data/index.js";

export class GeneratedText {
  /** The tokens so far, without any end token. */
  readonly ids: number[] = [];
  text = "";

  constructor(
    private readonly detokenizer: Detokenizer,
    private readonly ends: readonly number[],
  ) {}

  /** Returns the text that is new. `tokens` begin with those of the last call. */
  extend(tokens: readonly number[]): string {
    let piece = "";
    for (const id of tokens.slice(this.ids.length).filter((token) => !this.ends.includes(token))) {
      this.ids.push(id);
      piece += this.detokenizer.push(id);
    }
    return this.#append(piece);
  }

  /** Like `extend`, for all the tokens. */
  finish(tokens: readonly number[]): string {
    return this.extend(tokens) + this.#append(this.detokenizer.finish());
  }

  #append(piece: string): string {
    this.text += piece;
    return piece;
  }
}
