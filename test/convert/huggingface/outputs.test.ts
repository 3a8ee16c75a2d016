// From raw text and photos, an imported checkpoint gives what transformers gave.
import { join } from "node:path";
import { expect, test } from "vitest";
import { Model } from "../../../dist/inference/index.js";
import { describeOn } from "../../support/devices.js";
import { runHere } from "../../support/here.js";
import { factsOf } from "../../support/runs.js";
import { scratchFolder } from "../../support/scratch.js";
import { CHECKPOINTS, checkpoints, expectRecordedOutputs, FIXTURES, imported, predictions } from "./support.js";

describeOn("cpu", "transformers' outputs", (device) => {
  test.for(checkpoints)("%s", (name) => expectRecordedOutputs(join(CHECKPOINTS, name), device()));
});

test("a sentence model trims its texts, and a file of weights asks for its folder", async () => {
  const job = async (name: string) => (await factsOf((await imported(join(FIXTURES, name))).run, "model")).job;
  expect((await job("sentence-bert")).inputs.text.trim).toBe(true);
  expect((await job("qwen2")).inputs.text.trim).toBeUndefined();
  const { refusal } = await runHere(FIXTURES, ["import", "bert/model.safetensors", "--out", scratchFolder()]);
  expect(refusal).toContain("Give their Hugging Face folder");
});

describeOn("cpu", "trim", (device) => {
  test("gives a padded text the tokens of the bare one", async () => {
    const generated = async (...set: string[]) => {
      const model = await Model.load((await imported(join(FIXTURES, "qwen2"), ...set)).run, device());
      const rows = [{ text: "tea" }, { text: " tea \n" }];
      return (await predictions(model, rows, { generate: { maxLength: 1 } })).map((one) => one.logProbability);
    };
    expect(new Set(await generated()).size).toBe(2);
    expect(new Set(await generated("inputs.text.trim=true")).size).toBe(1);
  });
});
