// The baselines that the examples are measured against, on cases that are small enough to work by hand.
import { describe, expect, test } from "vitest";
import { perplexity, trigramModel } from "../examples/characters/kneser-ney.mjs";
import { bleu } from "../examples/translation/bleu.mjs";
import { learnDictionary, lookUp } from "../examples/translation/dictionary.mjs";

const sentences = (text: string): string[][] => text.split(", ").map((line) => line.match(/\S+/g) ?? []);

describe("BLEU", () => {
  test.for([
    ["is full for the reference", "a b c d", "a b c d", 1],
    ["is the geometric mean of four precisions", "a b c d x", "a b c d e", ((4 * 3 * 2) / (5 * 4 * 3 * 2)) ** 0.25],
    ["matches a repeat only once", "a b c d a b", "a b c d e f", ((4 * 3 * 2) / (6 * 5 * 4 * 3)) ** 0.25],
    ["penalises a short translation", "a b c d", "a b c d e f", Math.exp(1 - 6 / 4)],
    ["adds counts and lengths over the corpus", "a b c d, f e, ", "a b c d, e f, g", Math.exp(-1 / 6) * 0.75 ** 0.25],
    ["is zero without a matching 4-gram", "a b c x d", "a b c d", 0],
    ["is zero for no words", "", "a b c d", 0],
  ] as const)("%s", ([, translations, references, expected]) => {
    expect(bleu(sentences(translations), sentences(references))).toBeCloseTo(100 * expected, 10);
  });
});

describe("the dictionary", () => {
  test("first shares each target word evenly among its sources", () => {
    // "a" gets 1/3 + 1/2 of "x", and 1/3 of "y".
    const dictionary = learnDictionary([sentences("a b, x y"), sentences("a, x")], 1);
    expect(dictionary.get("a")).toEqual({ target: "x", chance: expect.closeTo(5 / 7, 10) });
    expect(lookUp(dictionary, ["b", "a", "new"], 0.6)).toEqual(["x", "new"]);
  });

  test("then gives a word what the others do not explain", () => {
    const dictionary = learnDictionary([sentences("a b, x y"), sentences("a, x")]);
    expect(lookUp(dictionary, ["b", "a"], 0.6)).toEqual(["y", "x"]);
  });
});

describe("the trigram model", () => {
  // Trigrams: aba twice, bab twice, abb once. So "b" is followed by a and by b, each in one context; "a" by b in one.
  const chance = trigramModel([..."abababb"]);
  const alone = { a: (0.5 + 1 / 3) / 3, b: (1.5 + 1 / 3) / 3, z: 1 / 3 / 3 };
  const aAfterB = (0.5 + alone.a) / 2;
  const aAfterAb = (1.5 + aAfterB) / 3;

  test.for([
    ["", "a", alone.a],
    ["", "z", alone.z],
    ["b", "a", aAfterB],
    ["ab", "a", aAfterAb],
    ["zb", "a", aAfterB],
    ["zz", "b", alone.b],
  ] as const)('after "%s", gives %s its chance', ([before, token, expected]) => {
    expect(chance([...before], token, 0.5)).toBeCloseTo(expected, 10);
  });

  test.for(["", "a", "ab", "ba", "bb", "zz"])('after "%s", its chances add up to 1', (before) => {
    expect([..."abz"].reduce((sum, token) => sum + chance([...before], token, 0.75), 0)).toBeCloseTo(1, 10);
  });

  test("counts every token in the perplexity", () => {
    const bAfterA = 0.5 + 0.5 * alone.b;
    expect(perplexity(chance, [..."aba"], 0.5)).toBeCloseTo((alone.a * bAfterA * aAfterAb) ** (-1 / 3), 10);
  });
});
