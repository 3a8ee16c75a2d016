// Sampling and beam search, beside versions that sort.

import fc from "fast-check";
import { expect, test } from "vitest";
import { Random } from "../../dist/compute/index.js";
import { generate, generationSchema, type Hypothesis } from "../../dist/gradientmachine/index.js";
import { type SamplingOptions, sampleToken } from "../../dist/gradientmachine/sampling.js";

const sum = (values: number[]): number => values.reduce((a, b) => a + b, 0);

function probabilitiesOf(scores: Float32Array, { temperature, topK, topP }: SamplingOptions): number[] {
  const order = [...scores.keys()].sort((a, b) => scores[b] - scores[a]);
  const weightOf = (token: number): number => Math.exp((scores[token] - scores[order[0]]) / temperature);
  const likeliest = order.filter((token) => !topK || topK >= order.length || scores[token] >= scores[order[topK - 1]]);
  const total = sum(likeliest.map(weightOf));
  const kept = likeliest.filter((_, i) => i === 0 || sum(likeliest.slice(0, i).map(weightOf)) < topP * total);
  return Array.from(scores, (_, token) => (kept.includes(token) ? weightOf(token) / sum(kept.map(weightOf)) : 0));
}

test("each token takes its share of the random numbers, after the temperature, top-k and top-p", () => {
  const options = fc.record({
    temperature: fc.constantFrom(0.3, 1, 7),
    topK: fc.nat(45),
    topP: fc.constantFrom(0, 0.0123, 0.3217, 0.7713, 0.9871, 1),
  });
  const score = fc.oneof(
    fc.integer({ min: -12, max: 0 }),
    fc.nat(1e4).map((n) => -n / 997),
    fc.constant(-Infinity),
  );
  const property = fc.property(fc.array(score, { maxLength: 40, size: "max" }), options, (some, settings) => {
    const scores = Float32Array.from([...some, -3]);
    let start = 0;
    for (const [token, share] of probabilitiesOf(scores, settings).entries()) {
      const draws = share > 1e-9 ? [start + 1e-10, start + share - 1e-10] : [];
      expect(draws.map((uniform) => sampleToken(scores, settings, uniform))).toEqual(draws.map(() => token));
      start += share;
    }
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});

test.for([
  [{ topK: 2 }, [1, 3]],
  [{ topK: 3 }, [0, 1, 3, 4]],
  [{ topP: 0.6 }, [1, 3]],
  [{ topP: 0.39 }, [1]],
  // Of what top-k leaves, the first token has 0.4 / 0.65.
  [{ topK: 2, topP: 0.6 }, [1]],
  [{ temperature: 0.5, topP: 0.59 }, [1]],
] as const)("%o draws the tokens %o", ([options, tokens]) => {
  const scores = Float32Array.from([0.15, 0.4, 0.05, 0.25, 0.15], Math.log);
  const settings = { temperature: 1, topK: 0, topP: 1, ...options };
  const drawn = Array.from({ length: 100 }, (_, i) => sampleToken(scores, settings, i / 100));
  expect([...new Set(drawn)]).toEqual(tokens);
});

test.for([{ topK: 2 }, { topP: 0.5 }, { beam: 2, temperature: 0 }])(
  "scores of NaN show in the result of %o",
  async (options) => {
    const score = async (live: readonly Hypothesis[]) => live.map(() => new Float32Array(9).fill(NaN));
    const settings = generationSchema.parse({ temperature: 1, maxLength: 2, ...options });
    expect(await generate(score, [new Random(1)], [], settings)).toEqual([
      { row: 0, tokens: [0, 0], logProbability: NaN },
    ]);
  },
);

/** Scores that depend on all the tokens so far. */
function scoresAfter({ row, tokens }: Hypothesis): Float32Array {
  const random = new Random(row, ...tokens);
  return new Float32Array(6).map(() => -3 * random.uniform());
}
const scoreAll = async (live: readonly Hypothesis[]) => live.map(scoresAfter);
const randoms = () => Array.from({ length: 30 }, (_, row) => new Random(row));

test("any of the end tokens ends a text", async () => {
  const best = await generate(scoreAll, randoms(), [1, 4], generationSchema.parse({ beam: 1 }));
  expect(new Set(best.map(({ tokens }) => tokens.at(-1)))).toEqual(new Set([1, 4]));
  expect(best.flatMap(({ tokens }) => tokens.slice(0, -1)).filter((token) => token === 1 || token === 4)).toEqual([]);
});

test("a beam keeps the likeliest extensions, and settles only on what its result begins with", async () => {
  const steps: (readonly (readonly number[])[])[] = [];
  let expected: number[][] | undefined;
  function score(live: readonly Hypothesis[]) {
    const own = live.filter(({ row }) => row === 0);
    if (expected) expect(own.map(({ tokens }) => tokens)).toEqual(expected);
    expected = own
      .flatMap((from) =>
        Array.from(scoresAfter(from), (value, token) => ({ from, token, total: from.logProbability + value })),
      )
      .sort((a, b) => b.total - a.total)
      .slice(0, 3)
      .map(({ from, token }) => [...from.tokens, token]);
    return scoreAll(live);
  }
  const settings = generationSchema.parse({ beam: 3, maxLength: 12 });
  await generate(score, randoms(), [], settings);
  const best = await generate(scoreAll, randoms(), [5], settings, async (settled) => void steps.push(settled));
  for (const settled of steps)
    expect(settled).toEqual(settled.map(({ length }, row) => best[row].tokens.slice(0, length)));
  expect(steps[3].some(({ length }) => length > 0)).toBe(true);
});
