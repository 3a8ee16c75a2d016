// Generating sequences, by beam search or by sampling, from a model that scores the next token.

import { z } from "zod";
import type { Random } from "../compute/index.js";
import { sampleToken } from "./sampling.js";

/** The job's `generate`. */
export const generationSchema = z.strictObject({
  beam: z.int().positive().max(256).default(4).describe("The sequences that the search keeps; 1 is greedy."),
  lengthPenalty: z
    .number()
    .min(0)
    .default(1)
    .describe("A finished sequence's log probability is divided by its length to this power."),
  temperature: z.number().min(0).default(0).describe("Above 0, samples each token in place of searching."),
  topK: z.int().min(0).default(0).describe("Above 0, samples only among this many of the likeliest tokens."),
  topP: z
    .number()
    .min(0)
    .max(1)
    .default(1)
    .describe("Samples only among the fewest of those whose probabilities add up to this."),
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

/** Gets, after each step, the tokens with which each search's result is sure to begin. It may end the work by throwing. */
export type StepListener = (settled: readonly (readonly number[])[]) => Promise<void>;

/**
 * Runs a search for each of `randoms`, all in step, and returns the best sequence of each. A sequence that ends leaves
 * the beam one narrower, so a search is over when `beam` have ended.
 */
export async function generate(
  score: Scorer,
  randoms: readonly Random[],
  ends: readonly number[],
  options: GenerationOptions,
  onStep?: StepListener,
): Promise<Hypothesis[]> {
  const { beam, temperature, maxLength, lengthPenalty } = options;
  const normalized = ({ logProbability, tokens }: Hypothesis): number =>
    logProbability / tokens.length ** lengthPenalty;
  const better = (best: Hypothesis, next: Hypothesis): Hypothesis =>
    normalized(next) > normalized(best) ? next : best;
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
        temperature > 0
          ? [extended(live[0], sampleToken(own[0], options, random.uniform()), own[0])]
          : bestOf(live, own, beam - ended.length);
      ended.push(...chosen.filter(({ tokens }) => ends.includes(tokens.at(-1)!)));
      search.live = chosen.filter(({ tokens }) => !ends.includes(tokens.at(-1)!));
    }
    await onStep?.(
      searches.map(({ live, ended }) => commonStart(ended.length > 0 ? [ended.reduce(better), ...live] : live)),
    );
  }
  return searches.map(({ live, ended }) => [...ended, ...live].reduce(better));
}

function commonStart([{ tokens }, ...others]: readonly Hypothesis[]): readonly number[] {
  const length = tokens.findIndex((token, at) => others.some((other) => other.tokens[at] !== token));
  return length < 0 ? tokens : tokens.slice(0, length);
}

function extended(from: Hypothesis, token: number, scores: Float32Array): Hypothesis {
  return { row: from.row, tokens: [...from.tokens, token], logProbability: from.logProbability + scores[token] };
}

/** The `count` likeliest extensions, of which the earlier wins a tie. */
function bestOf(live: readonly Hypothesis[], scores: readonly Float32Array[], count: number): Hypothesis[] {
  const best: { parent: number; token: number; total: number }[] = [];
  // Until there are `count`, even a score that is not finite is taken, which then shows in the result.
  let worst: number | undefined;
  for (const [parent, { logProbability }] of live.entries()) {
    const own = scores[parent];
    for (let token = 0; token < own.length; token++) {
      const total = logProbability + own[token];
      if (worst !== undefined && !(total > worst)) continue;
      let place = best.length;
      while (place > 0 && best[place - 1].total < total) place--;
      best.splice(place, 0, { parent, token, total });
      if (best.length > count) best.pop();
      worst = best.at(count - 1)?.total;
    }
  }
  return best.map(({ parent, token }) => extended(live[parent], token, scores[parent]));
}
