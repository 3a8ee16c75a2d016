// Trains each example briefly, and uses its model as its README does.
import { execFile } from "node:child_process";
import { cpSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { gunzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { Workspace } from "./support/cli.js";
import { tensorsOf } from "./support/runs.js";
import { ratings } from "./pserver/tables/support.js";

const work = new Workspace();
cpSync(join(import.meta.dirname, "../examples"), work.path(), { recursive: true });

const textOf = (file: string): string => gunzipSync(readFileSync(work.path(file))).toString();

async function events(line: string) {
  const command = work.scull(`${line} --json`);
  await command.succeeds();
  return command.events;
}

/** Returns the test scores. */
async function train(name: string, passes: number, ...changes: string[]): Promise<Record<string, number>> {
  const flags = [`train.passes=${passes}`, ...changes].map((change) => `--set ${change}`).join(" ");
  return (await events(`train ${name}/job.yaml --out runs/${name} ${flags}`)).at(-1)!.test;
}

async function node(line: string): Promise<string> {
  return (await promisify(execFile)(process.execPath, line.split(" "), { cwd: work.path() })).stdout;
}

const numbersIn = (text: string): number[] => text.match(/\d+(\.\d+)?/g)!.map(Number);

describe.concurrent("examples", { timeout: 600_000 }, () => {
  test("characters: beats the trigram model on the same targets, and continues a prompt", async () => {
    const scores = await train("characters", 1, "optimizer.schedule=null", "layers.stack.repeat=1");
    const [trigram, targets] = numbersIn(await node("characters/trigram.mjs"));
    expect(scores.perplexity).toBeLessThan(trigram);
    // A model that could see its target would come near 1.
    expect(scores.perplexity).toBeGreaterThan(4);
    const windows = await events("predict runs/characters characters/test.txt.gz --layer embed");
    expect(windows.flatMap(({ tokens }) => tokens)).toHaveLength(targets);

    const [{ label }] = await events("predict runs/characters --prompt movi --beam 2 --max-length 80");
    expect(label).toMatch(/^(e|ng).{78,}$/s);
  });

  test("translation: beam search beats the dictionary", async () => {
    await train("translation", 2, "optimizer.learningRate=0.01");
    work.write("some.tsv", textOf("translation/test.tsv.gz").split("\n").slice(0, 192).join("\n"));
    await events("predict runs/translation some.tsv --keep 0,1 --beam 2 --max-length 15 --out turkish.jsonl");
    const [model, dictionary] = numbersIn(await node("translation/score.mjs turkish.jsonl"));
    expect(dictionary).toBeGreaterThan(0);
    expect(model).toBeGreaterThan(dictionary);
  });

  test("tagging: gets 97.5% of the tags, and predicts those that it was scored on", async () => {
    const { accuracy } = await train("tagging", 2);
    expect(accuracy).toBeGreaterThan(0.975);
    const predictions = await events("predict runs/tagging tagging/test.conllu.gz --keep upos");
    const isRight = predictions.flatMap(({ label, kept }) => kept.upos.split(" ").map((tag, i) => tag === label[i]));
    expect(isRight.filter(Boolean).length / isRight.length).toBeCloseTo(accuracy, 6);
  });

  test("word2vec: beats word frequencies, and puts like words together", async () => {
    const scores = await train("word2vec", 3, "data.validation=null", "train.best=null");
    const [unigram, targets] = numbersIn(await node("word2vec/unigram.mjs"));
    expect(scores.perplexity).toBeLessThan(unigram);
    await events("predict runs/word2vec characters/test.txt.gz --layer vectors --out vectors.jsonl");
    const windows = readFileSync(work.path("vectors.jsonl"), "utf8").trim().split("\n");
    expect(windows.flatMap((line) => JSON.parse(line).tokens)).toHaveLength(targets);
    expect(await node("word2vec/neighbours.mjs vectors.jsonl film his")).toMatch(/^film:.* movie\b.*\nhis:.* her\b/);
  });

  test("resnet: beats a linear model, and predicts the digits that it was scored on", async () => {
    const { accuracy } = await train("resnet", 3, "optimizer.schedule.over=3");
    expect(accuracy).toBeGreaterThan(0.95);
    const predictions = await events("predict runs/resnet digits/optdigits.tes.gz --keep 64");
    expect(predictions.filter(({ label, kept }) => label === kept[64]).length / 1797).toBeCloseTo(accuracy, 6);
  });

  test("digits: beats a linear model", async () => {
    expect((await train("digits", 6)).accuracy).toBeGreaterThan(0.95);
  });

  test("intents: gets most of 77 classes after one pass", async () => {
    expect((await train("intents", 1)).accuracy).toBeGreaterThan(0.6);
  });

  test("wide-and-deep: beats logistic regression", async () => {
    expect((await train("wide-and-deep", 2)).auc).toBeGreaterThan(0.91);
  });

  test("recommender: learns made-up ratings better than any sum of two biases can", async () => {
    work.write("ratings.csv", ratings(10_000, "example"));
    expect(numbersIn(await node("recommender/split.mjs ratings.csv recommender"))).toEqual([8000, 2000]);
    expect((await train("recommender", 3)).rmse).toBeLessThan(0.4);
  });

  test.for(["owlqn", "coordinateDescent", "shotgun"])("a9a: %s gets an accuracy of 0.849", async (type) => {
    const run = await events(`train a9a/job.yaml --out runs/${type} --set optimizer.type=${type}`);
    expect(run.at(-1)!.test.accuracy).toBeGreaterThan(0.849);
  });

  // LIBLINEAR 2.3 with -s 6 -c 0.05 -e 1e-9 ends at |w|₁ + C·Σloss = 552.556754, with 45 weights that are not zero.
  test("a9a: OWL-QN reaches LIBLINEAR's objective without a bias, on 2 servers", async () => {
    const [scale, out] = [0.05 * 32_561, "runs/liblinear"];
    const changes = `--set layers.out.bias=false --set optimizer.l1=${1 / scale} --pservers 2`;
    const passes = (await events(`train a9a/job.yaml --out ${out} ${changes}`)).filter(({ event }) => event === "pass");
    expect(Math.abs((passes.findLast(({ accepted }) => accepted)!.objective * scale) / 552.556754 - 1)).toBeLessThan(
      1e-4,
    );
    expect(passes.some(({ accepted }) => !accepted)).toBe(true);
    // Features that repeat one another can share a weight in several ways.
    expect((await tensorsOf(work.path(out)))["out.weight"].filter((weight) => weight !== 0).length).toBeLessThan(50);
  });

  test("agaricus: is almost always right, with few weights, which it names", async () => {
    expect((await train("agaricus", 200)).accuracy).toBeGreaterThan(0.995);
    const { stdout } = await work.scull("export runs/agaricus --format weights").succeeds();
    expect(stdout.split("\n").filter((line) => !line.endsWith(",0")).length).toBeLessThan(25);
    expect(stdout).toMatch(/^odor=none,1,-/m);
  });

  test("the table has a row for every example", () => {
    const folders = readdirSync(work.path(), { withFileTypes: true }).filter((entry) => entry.isDirectory());
    const listed = readFileSync(work.path("README.md"), "utf8").match(/(?<=^\| \[)[\w-]+/gm)!;
    expect(listed.toSorted()).toEqual(
      folders
        .map(({ name }) => name)
        .filter((name) => name !== "runs")
        .sort(),
    );
  });
});
