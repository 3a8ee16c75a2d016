// A word-for-word dictionary, learned from pairs of sentences by IBM model 1 (Brown and others, 1993).

/** @typedef {Map<string, { target: string, chance: number }>} Dictionary */

/** The null word, which every source sentence has, for target words that translate nothing. */
const NO_WORD = "";

/**
 * Each source word's likeliest translation.
 * @param {[source: string[], target: string[]][]} pairs
 * @returns {Dictionary}
 */
export function learnDictionary(pairs, iterations = 10) {
  /** @type {Map<string, Map<string, number>>} */
  let chances = new Map();
  for (let iteration = 0; iteration < iterations; iteration++) {
    const counts = new Map();
    for (const [words, targets] of pairs) {
      const sources = [NO_WORD, ...words];
      for (const target of targets) {
        const shares = sources.map((source) => chances.get(source)?.get(target) ?? 1);
        const total = shares.reduce((a, b) => a + b);
        for (const [i, source] of sources.entries()) {
          const row = counts.get(source) ?? new Map();
          counts.set(source, row.set(target, (row.get(target) ?? 0) + shares[i] / total));
        }
      }
    }
    for (const row of counts.values()) {
      const total = [...row.values()].reduce((a, b) => a + b);
      for (const [target, count] of row) row.set(target, count / total);
    }
    chances = counts;
  }
  return new Map(
    Array.from(chances, ([source, row]) => {
      const [target, chance] = [...row].reduce((best, next) => (next[1] > best[1] ? next : best));
      return [source, { target, chance }];
    }),
  );
}

/**
 * Copies an unknown word, and drops one whose translation has less than the `least` chance.
 * @param {Dictionary} dictionary
 * @param {string[]} words
 * @param {number} least
 */
export function lookUp(dictionary, words, least) {
  return words.flatMap((word) => {
    const { target, chance } = dictionary.get(word) ?? { target: word, chance: 1 };
    return chance < least ? [] : [target];
  });
}
