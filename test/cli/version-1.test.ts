// A run that the first release saved must predict and resume in every later one.
import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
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
