// The `Precompiled` normalizer, which applies SentencePiece's rules as the Rust library does. SentencePiece takes the
// longest rule at each place. The Rust library replaces a short grapheme cluster whole, by the shortest rule that matches
// its start, and treats any other one character by character.

import { isContinuationByte, readCharsmap } from "./charsmap.js";
import { graphemesOf } from "./graphemes.js";

const MAX_CLUSTER_BYTES = 5;

function endOfCharacter(bytes: Buffer, start: number): number {
  let end = start + 1;
  while (end < bytes.length && isContinuationByte(bytes[end])) end++;
  return end;
}

/** Gives the bytes in the cluster that starts at an offset in UTF-8, or 0 if none does. Offsets must not decrease. */
function clusterSizes(text: string): (offset: number) => number {
  const clusters = graphemesOf(text);
  let start = 0;
  let size = 0;
  return (offset) => {
    while (start + size <= offset) {
      start += size;
      size = Buffer.byteLength(clusters.next().value!);
    }
    return start === offset ? size : 0;
  };
}

/** Throws UsageError. */
export function createPrecompiled(charsmap: string): (text: string) => string {
  const findRule = readCharsmap(charsmap);
  return (text) => {
    const bytes = Buffer.from(text);
    const clusterSizeAt = clusterSizes(text);
    let result = "";
    let copied = 0;
    for (let start = 0; start < bytes.length;) {
      let end = endOfCharacter(bytes, start);
      const rule = findRule(bytes, start, Math.min(start + MAX_CLUSTER_BYTES, bytes.length));
      // Finding clusters is slow, and matters only where a short one could hold a second character.
      if (rule && end < bytes.length && endOfCharacter(bytes, end) - start <= MAX_CLUSTER_BYTES) {
        const size = clusterSizeAt(start);
        if (size >= rule.length && size <= MAX_CLUSTER_BYTES) end = start + size;
      }
      if (rule && start + rule.length <= end) {
        result += bytes.toString("utf8", copied, start) + rule.replacement;
        copied = end;
      }
      start = end;
    }
    return copied === 0 ? text : result + bytes.toString("utf8", copied);
  };
}
