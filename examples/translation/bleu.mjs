// Corpus BLEU (Papineni and others, 2002), with one reference for each sentence and no smoothing.

const ORDERS = [1, 2, 3, 4];

/** @type {(words: string[], n: number) => string[]} */
const gramsOf = (words, n) => words.slice(n - 1).map((_, start) => words.slice(start, start + n).join(" "));

/**
 * From 0 to 100.
 * @param {string[][]} translations
 * @param {string[][]} references
 */
export function bleu(translations, references) {
  const logPrecisions = ORDERS.map((n) => {
    let [matches, total] = [0, 0];
    for (const [i, words] of translations.entries()) {
      // Each n-gram of the reference may be matched once.
      const unmatched = gramsOf(references[i], n);
      for (const gram of gramsOf(words, n)) {
        total++;
        if (unmatched.includes(gram)) matches += unmatched.splice(unmatched.indexOf(gram), 1).length;
      }
    }
    return Math.log(matches / Math.max(1, total));
  });
  const logBrevity = Math.min(0, 1 - references.flat().length / translations.flat().length);
  return 100 * Math.exp(logBrevity + logPrecisions.reduce((a, b) => a + b) / ORDERS.length);
}
