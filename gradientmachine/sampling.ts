// Draws a token from a model's scores. The temperature, top-k and top-p apply in that order, as in transformers. Each
// takes time in proportion to the vocabulary, which is never sorted.

export interface SamplingOptions {
  readonly temperature: number;
  readonly topK: number;
  readonly topP: number;
}

/** `scores` are log probabilities, and `uniform` is from 0 up to 1. Scores that are not finite still give a real token. */
export function sampleToken(
  scores: Float32Array,
  { temperature, topK, topP }: SamplingOptions,
  uniform: number,
): number {
  const tokens = topK > 0 && topK < scores.length ? topKTokens(scores, topK) : undefined;
  const weights = tokens ? Float64Array.from(tokens, (token) => scores[token]) : new Float64Array(scores);
  let peak = -Infinity;
  for (let i = 0; i < weights.length; i++) if (weights[i] > peak) peak = weights[i];
  let total = 0;
  for (let i = 0; i < weights.length; i++) total += weights[i] = Math.exp((weights[i] - peak) / temperature);
  if (!(total > 0)) return 0;
  const drawn = uniform * (topP < 1 ? keepNucleus(weights, total, topP) : total);
  let at = 0;
  for (let sum = weights[0]; sum <= drawn && at < weights.length - 1;) sum += weights[++at];
  return tokens?.[at] ?? at;
}

/** In order, the `count` tokens that score highest, and any that tie with the last of them. */
function topKTokens(scores: Float32Array, count: number): number[] {
  // Each of `count` blocks has a score that reaches the least of their maxima, so no lower score is wanted.
  const blockSize = Math.floor(scores.length / count);
  let floor = Infinity;
  for (let block = 0; block < count; block++) {
    let peak = -Infinity;
    for (let i = block * blockSize; i < (block + 1) * blockSize; i++) if (scores[i] > peak) peak = scores[i];
    floor = Math.min(floor, peak);
  }
  const tokens: number[] = [];
  for (let token = 0; token < scores.length; token++) if (scores[token] >= floor) tokens.push(token);
  const values = Float64Array.from(tokens, (token) => scores[token]);
  const { last } = quickselect(values, count, "count");
  return tokens.filter((token) => scores[token] >= last);
}

/** Zeroes all but the fewest `weights` that make up `share` of their `total`, and returns the sum of those. */
function keepNucleus(weights: Float64Array, total: number, share: number): number {
  // All the weights below this are together less than what is dropped.
  const floor = Math.min(1, ((1 - share) * total) / weights.length);
  const large = new Float64Array(weights.length);
  let count = 0;
  for (let i = 0; i < weights.length; i++) if (weights[i] >= floor) large[count++] = weights[i];
  const { last, missing } = quickselect(large.subarray(0, count), share * total, "sum");
  let ties = Math.max(1, Math.ceil(missing / last));
  let kept = 0;
  for (let i = 0; i < weights.length; i++) {
    if (weights[i] > last || (weights[i] === last && ties-- > 0)) kept += weights[i];
    else weights[i] = 0;
  }
  return kept;
}

/**
 * Quickselect, which reorders `values`. Taken from the largest down until their count or sum reaches `needed`, they end
 * with `last`. Those above it leave `missing` to be reached.
 */
function quickselect(values: Float64Array, needed: number, by: "count" | "sum"): { last: number; missing: number } {
  const isSum = by === "sum";
  for (let [start, end] = [0, values.length]; ;) {
    // At the golden section, no sorted or periodic order makes every pivot a poor one.
    const pivot = values[start + Math.floor((end - start) * 0.618)];
    let firstEqual = start;
    let firstSmaller = end;
    let above = 0;
    for (let i = start; i < firstSmaller;) {
      const value = values[i];
      if (value > pivot) {
        above += isSum ? value : 1;
        values[i++] = values[firstEqual];
        values[firstEqual++] = value;
      } else if (value < pivot) {
        values[i] = values[--firstSmaller];
        values[firstSmaller] = value;
      } else i++;
    }
    const reached = above + (firstSmaller - firstEqual) * (isSum ? pivot : 1);
    if (above >= needed && firstEqual > start) end = firstEqual;
    else if (reached >= needed || firstSmaller === end) return { last: pivot, missing: needed - above };
    else {
      needed -= reached;
      start = firstSmaller;
    }
  }
}
