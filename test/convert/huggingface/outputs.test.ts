// From raw text and photos, an imported checkpoint gives what transformers gave.
import { rmSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { modelOf, readPretrained } from "../../../dist/convert/index.js";
import { Model } from "../../../dist/inference/index.js";
import { describeOn } from "../../support/devices.js";
import { runHere } from "../../support/here.js";
import { factsOf } from "../../support/runs.js";
import { scratchFolder } from "../../support/scratch.js";
import { CHECKPOINTS, checkpoints, copyOf, expectRecordedOutputs, FIXTURES, imported, predictions } from "./support.js";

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

test("only a new classifier makes a decoder's job read its tokenizer", async () => {
  const pretrained = await readPretrained(copyOf("qwen2", { "tokenizer.json": "{}" }));
  expect((await modelOf(pretrained)).layers.head).toMatchObject({ type: "fc", bias: false });
  await expect(modelOf(pretrained, { type: "numbers", size: 1 })).rejects.toThrow("tokenizer.json");
});

describe("generation settings", () => {
  const instruct = { do_sample: true, temperature: 0.7, top_k: 20, top_p: 0.8, repetition_penalty: 1.05 };
  const folderWith = (settings: object) => copyOf("qwen2", { "generation_config.json": settings });

  test("go into the imported model, and those that it lacks are listed", async () => {
    const { run, notes } = await imported(folderWith(instruct));
    expect((await factsOf(run, "model")).job.generate).toMatchObject({ temperature: 0.7, topK: 20, topP: 0.8 });
    expect(notes).toMatch(/samples its tokens[^]*does not apply repetition_penalty 1.05,/);
  });

  test.for([
    [{ do_sample: true }, { temperature: 1, topK: 50 }, undefined],
    [{ temperature: 0.6, top_p: 0.9, repetition_penalty: 1 }, { topP: 0.9 }, undefined],
    [{ do_sample: false, max_new_tokens: 2048, max_length: 9 }, { maxLength: 2048 }, undefined],
    [{ num_beams: 3, length_penalty: -1 }, { beam: 3 }, "length_penalty -1"],
    [{ do_sample: true, top_k: 0, num_beams: 3 }, { temperature: 1, topK: 0 }, "num_beams 3"],
    [{ forced_eos_token_id: 0, min_p: 0.1 }, {}, "forced_eos_token_id 0, min_p 0.1"],
  ] as const)("%j", async ([settings, expected, unapplied]) => {
    const { options, notes } = (await readPretrained(folderWith(settings))).generation!;
    expect(options).toEqual({ beam: 1, ...expected });
    expect(/does not apply (.*), so/.exec(notes.join("\n"))?.[1]).toBe(unapplied);
  });

  test("are config.json's in a folder that has no others", async () => {
    const folder = copyOf("qwen2", { "config.json": instruct });
    rmSync(join(folder, "generation_config.json"));
    const { options, notes } = (await readPretrained(folder)).generation!;
    expect(options).toEqual({ beam: 1, temperature: 0.7, topK: 20, topP: 0.8 });
    expect(notes.at(-1)).toContain("config.json: scull does not apply repetition_penalty 1.05, so");
  });
});

describeOn("cpu", "a .txt file", (device) => {
  const texts = ['tea, "hot', "[1] more tea"];
  const lines = texts.join("\n");
  const records = texts.map((review) => JSON.stringify({ review })).join("\n");
  test.for([
    ["csv", 'id;Review\n1;"tea, ""hot"\n2;[1] more tea\n'],
    ["jsonl", records],
  ])("has a text on each line, unless it is the job's %s", async ([format, table]) => {
    const { run } = await imported(join(FIXTURES, "qwen2"), "inputs.text.column=review", `data.format=${format}`);
    const model = await Model.load(run, device());
    const folder = scratchFolder({ "lines.txt": lines, "table.txt": table });
    for (const name of ["lines.txt", "table.txt"]) {
      const read: string[] = [];
      for await (const batch of model.predict(join(folder, name), { keep: ["review"], generate: { maxLength: 1 } }))
        read.push(...batch.map(({ kept }) => kept[0]));
      expect(read).toEqual(texts);
      expect(model.takeOmissions().join().includes("read as plain text")).toBe(name === "lines.txt");
    }
  });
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
