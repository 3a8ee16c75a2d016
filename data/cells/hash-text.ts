// A 64-bit hash of text. Saved hash tables hold its results, so it can never change.

import { hashWords } from "../../compute/index.js";

export function hashText(text: string): [low: number, high: number] {
  let low = 1;
  let high = 2;
  for (let i = 0; i < text.length; i++) {
    low = hashWords(low, text.charCodeAt(i));
    high = hashWords(high, low);
  }
  return [hashWords(low, high), high];
}
