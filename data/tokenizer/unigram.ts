// The Unigram model, which cuts a word into the pieces whose scores have the highest sum. The JavaScript library's own
// differs from the Rust one's in its scores, and has no byte fallback.

import { UsageError } from "../../files/index.js";
import type { UnigramConfig } from "./schema.js";
import { createTrie, NONE, ROOT } from "./trie.js";

/** An unknown character scores this much less than the rarest piece. */
const UNKNOWN_PENALTY = 10;

const POWERS_OF_TEN = Array.from({ length: 309 }, (_, exponent) => Number(`1e${exponent}`));

/**
 * The Rust library's JSON parser rounds a number's digits to a double, and then divides by a power of ten. That can be
 * off in the last bit, which decides between two orders of the same pieces, such as `0 00` and `00 0`.
 */
function asParsedInRust(score: number): number {
  const [mantissa, exponent = "0"] = String(score).split("e");
  const [whole, fraction = ""] = mantissa.split(".");
  const divisor: number | undefined = POWERS_OF_TEN[fraction.length - Number(exponent)];
  return divisor ? Number(whole + fraction) / divisor : score;
}

const byteToken = (byte: number): string => `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`;

/** Throws UsageError. */
export function createUnigram(config: UnigramConfig): (word: string) => number[] {
  const { vocab, unk_id: unknown } = config;
  if (unknown >= vocab.length)
    throw new UsageError(`model.unk_id: expected an id below the ${vocab.length} pieces of vocab, found ${unknown}`);
  const scores = Float64Array.from(vocab, ([, score]) => asParsedInRust(score));
  const unknownScore = scores.reduce((lowest, score) => Math.min(lowest, score)) - UNKNOWN_PENALTY;
  // A piece that is listed twice has its last id and score.
  const ids = new Map(vocab.map(([piece], id) => [piece, id]));
  const trie = createTrie(ids);
  const byteIds = config.byte_fallback ? Array.from({ length: 256 }, (_, byte) => ids.get(byteToken(byte))) : undefined;

  /** Viterbi's algorithm. For each position, the start and the id of the last piece on the best path to it. */
  function findBestPaths(word: string): { starts: Int32Array; lastIds: Int32Array } {
    const starts = new Int32Array(word.length + 1).fill(NONE);
    const lastIds = new Int32Array(word.length + 1);
    const sums = new Float64Array(word.length + 1);
    function consider(start: number, end: number, id: number, score: number): void {
      const sum = sums[start] + score;
      // In a tie the longer piece stays, which came first.
      if (starts[end] !== NONE && sum <= sums[end]) return;
      starts[end] = start;
      lastIds[end] = id;
      sums[end] = sum;
    }
    for (let start = 0; start < word.length;) {
      const next = start + (word.codePointAt(start)! > 0xffff ? 2 : 1);
      let isKnown = false;
      let node = ROOT;
      for (let end = start + 1; end <= word.length; end++) {
        node = trie.child(node, word.charCodeAt(end - 1));
        if (node === NONE) break;
        const id = trie.ids[node];
        if (id === NONE) continue;
        consider(start, end, id, scores[id]);
        isKnown ||= end === next;
      }
      if (!isKnown) consider(start, next, unknown, unknownScore);
      start = next;
    }
    return { starts, lastIds };
  }

  /** A run of unknown characters is one token, which may even be a piece. It falls back to bytes whole or not at all. */
  function encodeUnknown(run: string): number[] {
    const id = ids.get(run);
    if (id !== undefined) return [id];
    const bytes = byteIds && Array.from(Buffer.from(run), (byte) => byteIds[byte]);
    return bytes?.every((one) => one !== undefined) ? bytes : [unknown];
  }

  return (word) => {
    const { starts, lastIds } = findBestPaths(word);
    const reversed: number[] = [];
    for (let end = word.length; end > 0;) {
      let start = starts[end];
      if (lastIds[end] === unknown) {
        while (start > 0 && lastIds[start] === unknown) start = starts[start];
        for (const id of encodeUnknown(word.slice(start, end)).reverse()) reversed.push(id);
      } else reversed.push(lastIds[end]);
      end = start;
    }
    return reversed.reverse();
  };
}
