// A run that the first release saved must predict and resume in every later one.
import { cpSync, mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { TensorFile, writeTensors } from "../../dist/files/index.js";
import { Workspace } from "../support/cli.js";

const work = new Workspace();
cpSync(join(import.meta.dirname, "../fixtures/version-1"), work.path(), { recursive: true });

async function expectPredictions(file: string): Promise<void> {
  const command = work.scull("predict run rows.csv --json");
  await command.succeeds();
  const lines = readFileSync(work.path(file), "utf8").trimEnd().split("\n");
  const recorded = lines.map((line) => JSON.parse(line));
  expect(command.events).toMatchObject(
    recorded.map(({ label, output }) => ({ label, output: output.map((value: number) => expect.closeTo(value, 5)) })),
  );
}

test("a run in format version 1 predicts as it did, and resumes as it would have", async () => {
  await expectPredictions("after-2-passes.jsonl");
  const { stdout } = await work.scull("train job.yaml --out run --resume --set train.passes=4").succeeds();
  expect(stdout).toContain("from step 6");
  await expectPredictions("after-4-passes.jsonl");
});

test("a model of that version predicts only its first cost, whatever others it has named", async () => {
  const file = await TensorFile.open(join(import.meta.dirname, "../fixtures/version-1/run/model.safetensors"));
  const facts = JSON.parse(file.metadata["scull.model"]);
  facts.job.cost = [facts.job.cost, { ...facts.job.cost, name: "second" }];
  const tensors = Array.from(file.tensors, ([name, { shape }]) => ({ name, shape, chunks: () => file.chunks(name) }));
  mkdirSync(work.path("named"));
  await writeTensors(work.path("named/model.safetensors"), tensors, {
    "scull.version": "1",
    "scull.model": JSON.stringify(facts),
  });
  await file.close();
  expect((await work.scull("predict named rows.csv").succeeds()).stdout).toMatch(/^prediction,p_/);
});
