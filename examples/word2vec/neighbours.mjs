// Prints the nearest words to some, by the cosine of the vectors in a file from `scull predict --layer vectors --json`.
import { readFileSync } from "node:fs";

const [file, ...words] = process.argv.slice(2);
if (words.length === 0) {
  console.error("expected the path of a file from `scull predict --layer vectors --json`, and some words");
  process.exit(2);
}

/** @type {Map<string, number[]>} */
const vectors = new Map();
for (const line of readFileSync(file, "utf8").trim().split("\n")) {
  const { tokens, output } = JSON.parse(line);
  for (const [i, token] of tokens.entries()) vectors.set(token, output[i]);
}

const dot = (a, b) => a.reduce((sum, value, i) => sum + value * b[i], 0);
const cosine = (a, b) => dot(a, b) / Math.sqrt(dot(a, a) * dot(b, b));

function neighboursOf(word) {
  const others = [...vectors.keys()].filter((other) => other !== word);
  const closeness = new Map(others.map((other) => [other, cosine(vectors.get(word), vectors.get(other))]));
  return others.sort((a, b) => closeness.get(b) - closeness.get(a)).slice(0, 5);
}

for (const word of words)
  console.log(`${word}: ${vectors.has(word) ? neighboursOf(word).join(" ") : "(not among the file's known words)"}`);
