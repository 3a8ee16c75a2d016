// Prints a trigram model's perplexity on the characters that job.yaml is tested on. The dev set chooses its discount.
import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { perplexity, trigramModel } from "./kneser-ney.mjs";

const [train, dev, test] = ["train", "dev", "test"].map((name) => {
  const text = gunzipSync(readFileSync(new URL(`${name}.txt.gz`, import.meta.url))).toString();
  return [...text.trimEnd().toLowerCase()];
});

const model = trigramModel(train);
const discounts = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1];
const devScores = discounts.map((discount) => perplexity(model, dev, discount));
const discount = discounts[devScores.indexOf(Math.min(...devScores))];
console.log(`trigram: perplexity ${perplexity(model, test, discount).toFixed(3)} on ${test.length} characters`);
