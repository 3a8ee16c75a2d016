// Prints the BLEU of a file from `scull predict --keep 0,1 --json`, and that of a dictionary on the same sentences.
import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { bleu } from "./bleu.mjs";
import { learnDictionary, lookUp } from "./dictionary.mjs";

const linesOf = (bytes) => String(bytes).trim().split("\n");
/** Letter case is ignored, since a dictionary cannot know where a sentence starts. */
const wordsOf = (text) => text.toLocaleLowerCase("tr").match(/\S+/g) ?? [];
const pairsIn = (name) =>
  linesOf(gunzipSync(readFileSync(new URL(name, import.meta.url)))).map((line) => line.split("\t").map(wordsOf));

const [file] = process.argv.slice(2);
const predictions = file ? linesOf(readFileSync(file)).map((line) => JSON.parse(line)) : [];
if (predictions[0]?.kept?.[0] === undefined || predictions[0].kept[1] === undefined) {
  console.error("expected the path of a file from `scull predict --keep 0,1 --json`");
  process.exit(2);
}
const test = predictions.map(({ kept }) => [kept[0], kept[1]].map(wordsOf));
const bleuOn = (pairs, translate) =>
  bleu(
    pairs.map(([source], i) => translate(source, i)),
    pairs.map(([, target]) => target),
  );

// Turkish has no word for "the" or "to". The dev set chooses how doubtful an entry must be for its word to be dropped.
const [dictionary, dev] = [learnDictionary(pairsIn("train.tsv.gz")), pairsIn("dev.tsv.gz")];
const wordForWord = (pairs, least) => bleuOn(pairs, (source) => lookUp(dictionary, source, least));
const devScores = Array.from({ length: 20 }, (_, i) => wordForWord(dev, i / 20));
const least = devScores.indexOf(Math.max(...devScores)) / 20;

console.log(`model: BLEU ${bleuOn(test, (_, i) => wordsOf(predictions[i].label)).toFixed(1)}`);
console.log(`dictionary: BLEU ${wordForWord(test, least).toFixed(1)}`);
