// Generating sequences, by beam search or by sampling, from a model that scores the next token.

import { z } from "zod";
import type { Random } from "../compute/index.js";

/** The job's `generate`. */
export const generationSchema = z.strictObject({
  beam: z.int().positive().max(256).default(4).describe("The sequences that the search keeps; 1 is greedy."),
  lengthPenalty: z
    .number()
    .min(0)
    .default(1)
    .describe("A finished sequence's log probability is divided by its length to this power."),
  temperature: z.number().min(0).default(0).describe("Above 0, samples each token in place of searching."),
  maxLength: z.int().positive().max(100_000).default(100).describe("The most tokens to add."),
  seed: z.int().default(0).describe("For sampling."),
});
export type GenerationOptions = z.output<typeof generationSchema>;

export interface Hypothesis {
  /** The index of its search. */
  readonly row: number;
  /** The tokens added to the prompt, with any end token. */
  readonly tokens: readonly number[];
  readonly logProbability: number;
}

/** The log probability of each token that could follow each hypothesis. */
type Scorer = (hypotheses: readonly Hypothesis[]) => Promise<Float32Array[]>;

/**
 * Runs a search for each of `randoms`, all in step, and returns the best sequence of each. A sequence that ends leaves
 * the beam one narrower, so a search is over when `beam` have ended.
 */
export async function generate(
  score: Scorer,
  randoms: readonly Random[],
  ends: readonly number[],
  options: GenerationOptions,
): Promise<Hypothesis[]> {
  const { beam, temperature, maxLength, lengthPenalty } = options;
  const searches = randoms.map((random, row) => ({
    random,
    live: [{ row, tokens: [], logProbability: 0 }] as Hypothesis[],
    ended: [] as Hypothesis[],
  }));
  for (let length = 0; length < maxLength && searches.some(({ live }) => live.length > 0); length++) {
    const scores = await score(searches.flatMap(({ live }) => live));
    for (const search of searches.filter(({ live }) => live.length > 0)) {
      const { live, ended, random } = search;
      const own = scores.splice(0, live.length);
      const chosen =
        temperature > 0 ? [sample(live[0], own[0], temperature, random)] : bestOf(live, own, beam - ended.length);
      ended.push(...chosen.filter(({ tokens }) => ends.includes(tokens.at(-1)!)));
      search.live = chosen.filter(({ tokens }) => !ends.includes(tokens.at(-1)!));
    }
  }
  const normalized = ({ logProbability, tokens }: Hypothesis): number =>
    logProbability / tokens.length ** lengthPenalty;
  return searches.map(({ live, ended }) =>
    [...ended, ...live].reduce((best, next) => (normalized(next) > normalized(best) ? next : best)),
  );
}

function extended(from: Hypothesis, token: number, scores: Float32Array): Hypothesis {
  return { row: from.row, tokens: [...from.tokens, token], logProbability: from.logProbability + scores[token] };
}

/** The `count` likeliest extensions, of which the earlier wins a tie. */
function bestOf(live: readonly Hypothesis[], scores: readonly Float32Array[], count: number): Hypothesis[] {
  const best: Hypothesis[] = [];
  for (const [i, from] of live.entries()) {
    scores[i].forEach((score, token) => {
      const total = from.logProbability + score;
      if (best.length === count && total <= best[count - 1].logProbability) return;
      const place = best.findLastIndex(({ logProbability }) => logProbability >= total) + 1;
      best.splice(place, 0, extended(from, token, scores[i]));
      best.length = Math.min(best.length, count);
    });
  }
  return best;
}

function sample(from: Hypothesis, scores: Float32Array, temperature: number, random: Random): Hypothesis {
  const peak = scores.reduce((a, b) => Math.max(a, b));
  let total = 0;
  const cumulative = Array.from(scores, (score) => (total += Math.exp((score - peak) / temperature)));
  const drawn = random.uniform() * total;
  // Scores that are not finite still give a real token, and show in its log probability.
  return extended(from, cumulative.findLastIndex((sum) => sum <= drawn) + 1, scores);
}
