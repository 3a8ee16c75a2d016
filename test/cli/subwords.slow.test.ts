// Jobs with a `subwords` input, from training to serving, with the tokenizer's files gone.

import { cpSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { byName, startServer, tensor } from "../serve/support.js";
import { Workspace } from "../support/cli.js";
import { eventsOf, outputOf, refusalOf } from "../support/here.js";
import { areIdentical, factsOf, tensorsOf, trainHere } from "../support/runs.js";

const fixture = (name: string): string => join(import.meta.dirname, "../fixtures/huggingface", name);

const job = (text: object): string =>
  JSON.stringify({
    data: { format: "csv", train: "answers.csv" },
    inputs: { text: { type: "subwords", column: "question", completion: "answer", vocabularySize: 300, ...text } },
    layers: {
      embed: { type: "embedding", input: "text", size: 16 },
      rnn: { type: "gru", size: 24 },
      delay: { type: "delay" },
      out: { type: "fc", size: 300 },
    },
    cost: { type: "crossEntropy", label: "text" },
    optimizer: { type: "adam", learningRate: 0.05 },
    train: { passes: 60, batchSize: 4, checkpointEvery: 1000 },
    cluster: { slices: 2 },
    generate: { beam: 1 },
  });

const answers = ["Café ☕", " no", "the hills", ""];
const work = new Workspace({
  "answers.csv": `question,answer\n${["tea?", "rain?", "where?", "why?"].map((question, i) => `${question},${answers[i]}\n`).join("")}`,
  "questions.csv": "question\ntea?\nrain?\nwhere?\nwhy?\n",
  "job.json": job({ tokenizer: "private/tokenizer" }),
  "further.json": job({}),
  "other.json": job({ tokenizer: fixture("gpt2") }),
});
const options = { job: "job.json" };

beforeAll(async () => {
  cpSync(fixture("llama"), work.path("private/tokenizer"), { recursive: true });
  await Promise.all([
    work.scull("train job.json --out cluster --trainers 2 --pservers 2").succeeds(),
    trainHere(work, "run", options).then(() => trainHere(work, "stopped", { ...options, set: ["train.passes=20"] })),
  ]);
  rmSync(work.path("private"), { recursive: true });
  cpSync(work.path("run/model.safetensors"), work.path("alone/model.safetensors"));
});

test("the model's file alone completes prompts, whether or not a file has the completions", async () => {
  for (const file of ["questions.csv", "answers.csv"])
    expect((await eventsOf(work, `predict alone ${file}`)).map(({ label }) => label)).toEqual(answers);
  expect(await outputOf(work, "predict alone --prompt rain? --temperature 50 --top-k 1")).toBe("rain? no\n");
  expect(await outputOf(work, "predict alone --prompt rain? --temperature 50 --top-p 0")).toBe("rain? no\n");
  expect(await refusalOf(work, "predict alone --prompt rain? --top-p 0.5")).toContain("--top-p is for sampling");
  expect(readFileSync(work.path("alone/model.safetensors"), "latin1")).not.toContain("private");
});

test("only the completions are scored", async () => {
  const generated = await eventsOf(work, "predict alone questions.csv");
  const logProbability = generated.reduce((sum, row) => sum + row.logProbability, 0);
  const tokens = generated.reduce((sum, { output }) => sum + output.length + 1, 0);
  const [{ test: scores }] = await eventsOf(work, "test alone answers.csv");
  expect(scores.cost).toBeCloseTo(-logProbability / tokens, 5);
});

test("a cluster and a resumed run reach the same weights", async () => {
  await trainHere(work, "stopped", { ...options, reuse: "resume" });
  for (const run of ["stopped", "cluster"]) expect(await areIdentical(work.path("run"), work.path(run))).toBe(true);
});

test("a warm start takes the model's tokenizer, or moves each token's row to its id in another", async () => {
  const start = { init: "alone", set: ["train.passes=1", "optimizer.learningRate=1e-30"] };
  await trainHere(work, "further", { ...start, job: "further.json" });
  await trainHere(work, "other", { ...start, job: "other.json" });
  const [before, further] = await Promise.all(["run", "further"].map((run) => factsOf(work.path(run), "model")));
  expect(further.encoding).toEqual(before.encoding);

  const rowOf = async (run: string, tokenizer: string, token: string) => {
    const id = JSON.parse(readFileSync(join(fixture(tokenizer), "tokenizer.json"), "utf8")).model.vocab[token];
    return [id, (await tensorsOf(work.path(run)))["embed.weight"].slice(16 * id, 16 * id + 16)];
  };
  const [[id, row], [otherId, otherRow]] = [await rowOf("run", "llama", "Ġthe"), await rowOf("other", "gpt2", "Ġthe")];
  expect(otherId).not.toBe(id);
  expect(otherRow).toEqual(row);
});

test("a server asks only for the prompt, and takes topK and topP", async () => {
  const server = await startServer(work, "alone");
  expect((await server.ask("/"))[1].columns).toEqual([{ name: "question", type: "subwords", sequence: true }]);
  expect((await server.ask("/predict?temperature=50&topK=1", { question: "tea?" }))[1].label).toBe(answers[0]);
  const inputs = [tensor("question", "BYTES", ["tea?", "where?"])];
  const [, { outputs }] = await server.ask("/v2/models/alone/infer", {
    inputs,
    parameters: { temperature: 50, topP: 0 },
  });
  expect(byName(outputs).label.data).toEqual([answers[0], answers[2]]);
});
