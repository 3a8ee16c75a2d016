// Prints the test perplexity of guessing each word by its frequency alone, with the vocabulary of job.yaml.
import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";

const MIN_COUNT = 5;

const [train, test] = ["train", "test"].map((name) => {
  const text = gunzipSync(readFileSync(new URL(`../characters/${name}.txt.gz`, import.meta.url))).toString();
  return text.toLowerCase().match(/[\p{L}\p{N}]+/gu);
});

const counts = new Map();
for (const word of train) counts.set(word, (counts.get(word) ?? 0) + 1);
const isKnown = (word) => counts.get(word) >= MIN_COUNT;
const unknown = train.filter((word) => !isKnown(word)).length;
const surprises = test.map((word) => Math.log(train.length / (isKnown(word) ? counts.get(word) : unknown)));
const perplexity = Math.exp(surprises.reduce((a, b) => a + b) / test.length);
console.log(`unigram: perplexity ${perplexity.toFixed(1)} on ${test.length} words`);
