// The test score of each example's job, unchanged but for its precision. examples/README.md has those of the CPU.
import { join, resolve } from "node:path";
import { eventIn, here, inScratch, outputOf, printTable, setting } from "./programs.mjs";

const example = (path) => here(`../examples/${path}`);

const SCORES = {
  digits: "accuracy",
  resnet: "accuracy",
  intents: "accuracy",
  word2vec: "perplexity",
  tagging: "accuracy",
  translation: "bleu",
  characters: "perplexity",
  "wide-and-deep": "auc",
  recommender: "rmse",
  a9a: "accuracy",
  agaricus: "accuracy",
};
/** Their solvers refuse any precision but f32. */
const LINEAR = ["a9a", "agaricus"];

function bleuOf(scull, run) {
  const file = join(run, "turkish.jsonl");
  scull("predict", run, example("translation/test.tsv.gz"), "--keep=0,1", `--out=${file}`);
  const found = outputOf(process.execPath, [example("translation/score.mjs"), file]).match(/^model: BLEU (\S+)/);
  return found ? Number(found[1]) : undefined;
}

export function measureAccuracy({ flags, precisions, scull }) {
  function scoreOf(name, precision) {
    if (precision !== "f32" && LINEAR.includes(name)) return;
    const data = name === "recommender" && { "data.dir": resolve(flags.movies) };
    const changes = setting({ "train.precision": precision, ...data });
    const score = inScratch((out) => {
      const done = eventIn(scull("train", example(`${name}/job.yaml`), `--out=${out}`, ...changes), "done");
      return done && (SCORES[name] === "bleu" ? bleuOf(scull, out) : done.test[SCORES[name]]);
    });
    return score?.toPrecision(4);
  }
  const names = Object.keys(SCORES).filter((name) => name !== "recommender" || flags.movies);
  const rows = names.map((name) => [
    `${name}, ${SCORES[name]}`,
    Object.fromEntries(precisions.map((precision) => [precision, scoreOf(name, precision)])),
  ]);
  printTable("The examples' test scores", rows);
}
