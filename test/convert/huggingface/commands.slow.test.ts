// `scull import FOLDER` as users run it: the model is served without its folder, and its job can be changed and trained.
import { cpSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { startServer } from "../../serve/support.js";
import { Workspace } from "../../support/cli.js";
import { factsOf, tensorsOf, trainHere } from "../../support/runs.js";
import { expectClose, FIXTURES, imported, logSoftmax, recordedIn } from "./support.js";

const work = new Workspace({ "jobs/train.csv": "text,label\nThe tea was good.,fair\nno,good\n" });

test("an imported classifier is served after its folder is gone", async () => {
  cpSync(join(FIXTURES, "bert"), work.path("gone"), { recursive: true });
  const { stderr } = await work.scull("import gone --out served").succeeds();
  expect(stderr).toContain("The model reads the column text, and gives classes");
  rmSync(work.path("gone"), { recursive: true });

  const { rows, logits } = recordedIn(join(FIXTURES, "bert"));
  const [status, predictions] = await (await startServer(work, "served")).ask("/predict", rows);
  expect(status).toBe(200);
  const found = predictions.flatMap(({ output }: { output: number[] }) => output);
  expectClose(found, logits.flatMap(logSoftmax).map(Math.exp), "probabilities");
});

test("the job that it writes finds the folder, keeps its classes in order, and resumes with its settings", async () => {
  cpSync(join(FIXTURES, "bert"), work.path("bert"), { recursive: true });
  await work.scull("import bert --out jobs/bert.yaml").succeeds();
  expect(readFileSync(work.path("jobs/bert.yaml"), "utf8")).toContain("norm1: { type: layerNorm, epsilon: 1e-12 }");

  const options = { job: "jobs/bert.yaml", set: ["optimizer.learningRate=1e-7"] };
  await trainHere(work, "tuned", options);
  await trainHere(work, "tuned", { ...options, set: [...options.set, "train.passes=2"], reuse: "resume" });
  const { encoding, pretrained } = await factsOf(work.path("tuned"), "model");
  expect(encoding.label).toMatchObject({ classes: ["poor", "good", "fair"] });
  expect(pretrained.files).toEqual({ "config.json": readFileSync(work.path("bert/config.json"), "utf8") });

  const { run } = await imported(work.path("bert"));
  const flat = async (folder: string) => Object.values(await tensorsOf(folder)).flatMap((values) => [...values]);
  expectClose(await flat(work.path("tuned")), await flat(run), "the weights");

  await trainHere(work, "again", { ...options, init: "tuned" });
  expect((await factsOf(work.path("again"), "model")).pretrained).toEqual(pretrained);
});
