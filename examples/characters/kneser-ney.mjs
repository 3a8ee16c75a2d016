// A trigram model with interpolated Kneser-Ney smoothing (Chen and Goodman, 1998).

/** @typedef {(before: string[], token: string, discount: number) => number} Model */

/**
 * Gives the chance of a token after at most two others. All tokens that `tokens` lacks count as one.
 * @param {string[]} tokens
 * @returns {Model}
 */
export function trigramModel(tokens) {
  /** By context: how often each token follows it or, for a shorter context, in how many longer ones it does. */
  const contexts = new Map();
  const add = (before, token) => {
    const key = JSON.stringify(before);
    const context = contexts.get(key) ?? { total: 0, counts: new Map() };
    const count = context.counts.get(token) ?? 0;
    contexts.set(key, context);
    context.counts.set(token, count + 1);
    context.total++;
    if (count === 0 && before.length > 0) add(before.slice(1), token);
  };
  for (let i = 2; i < tokens.length; i++) add(tokens.slice(i - 2, i), tokens[i]);

  const uniform = 1 / (new Set(tokens).size + 1);
  return function chance(before, token, discount) {
    const lower = before.length > 0 ? chance(before.slice(1), token, discount) : uniform;
    const context = contexts.get(JSON.stringify(before));
    if (!context) return lower;
    const { counts, total } = context;
    return (Math.max(0, (counts.get(token) ?? 0) - discount) + discount * counts.size * lower) / total;
  };
}

/**
 * Over every token, the first too.
 * @param {Model} chance
 * @param {string[]} tokens
 * @param {number} discount
 */
export function perplexity(chance, tokens, discount) {
  const logChance = (token, i) => Math.log(chance(tokens.slice(Math.max(0, i - 2), i), token, discount));
  return Math.exp(-tokens.map(logChance).reduce((a, b) => a + b) / tokens.length);
}
