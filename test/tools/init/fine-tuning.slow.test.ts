// The jobs of `scull init --from` train as they are, and learn.
import { cpSync, readFileSync, rmSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { runHere } from "../../support/here.js";
import { trainHere } from "../../support/runs.js";
import { notes, shades, workspaceWithCheckpoints } from "./fine-tuning.js";

const rows = notes(160);
const work = workspaceWithCheckpoints({
  "states.csv": rows.map(({ note, state }) => ({ note, state })),
  "both.csv": rows.map(({ note, state }, i) => ({ premise: rows.at(-i)!.note, hypothesis: note, state })),
  "matches.csv": rows.map(({ note, thing, state }) => ({ query: note, passage: `${state} ${thing}` })),
  "answers.csv": rows.map(({ note, state }) => ({ prompt: note, completion: ` very ${state}` })),
});
work.write("notes.txt", rows.map(({ note }) => `${note}\n`).join(""));
for (const [name, photo] of Object.entries(await shades("shades", 90))) work.write(name, photo);

/** The validation scores after each pass. */
async function train(job: string, out: string, set: string[]): Promise<Record<string, number>[]> {
  const events = await trainHere(work, out, { job, set });
  return events.filter(({ event }) => event === "pass").map(({ validation }) => validation);
}

describe.for([
  ["states.csv --from bert", 0.3],
  ["both.csv --from bert --lora 4", 0.5],
  ["states.csv --from gpt2 --label state --lora 4", 0.3],
  ["shades --from vit", 0.3],
  ["matches.csv --from sentence-bert", 0.5],
  ["answers.csv --from llama --lora 4", 0.8],
  ["notes.txt --from gpt2", 0.5],
] as const)("scull init %s", ([line, share]) => {
  // Random weights have nothing to fine-tune, so they learn only at the rate of a model that starts from nothing.
  test("lowers the validation cost at its own rate, and learns at a higher one", async () => {
    const name = line.replaceAll(/\W+/g, "-");
    const job = `jobs/${name}.yaml`;
    work.write(job, "");
    expect((await runHere(work.path(), `init ${line} --overwrite --out ${job}`.split(" "))).refusal).toBeUndefined();
    const unedited = await train(job, name, ["train.passes=2"]);
    expect(unedited.at(-1)!.cost).toBeLessThan(unedited[0].cost);
    const faster = await train(job, `${name}-faster`, ["optimizer.learningRate=0.02"]);
    expect(faster.at(-1)!.cost).toBeLessThan(share * unedited[0].cost);
  });
});

/** Drafts a job for texts of 400 words. A draft reads no weight, so a larger config stands for a larger checkpoint. */
async function draftFor(family: string, sizes: object, flags: string) {
  cpSync(work.path(family), work.path("large"), { recursive: true });
  const config = JSON.parse(readFileSync(work.path(family, "config.json"), "utf8"));
  work.write("large/config.json", JSON.stringify({ ...config, ...sizes, max_position_embeddings: 512 }));
  work.write("large/tokenizer_config.json", "{}");
  work.write(
    "long.csv",
    `text,pair,label\n${rows
      .map(({ note, id }) => `${`${note} `.repeat(70)},${note},${id % 2}\n`)
      .slice(0, 60)
      .join("")}`,
  );
  const run = (line: string) => runHere(work.path(), line.split(" "));
  const { stdout, refusal } = await run(`init long.csv --from large --overwrite --out large.yaml ${flags}`);
  expect(refusal).toBeUndefined();
  rmSync(work.path("large"), { recursive: true });
  return { stdout, job: parse(readFileSync(work.path("large.yaml"), "utf8")) };
}

describe("memory", () => {
  const wide = { hidden_size: 768, intermediate_size: 2 ** 15 };

  test("a step that is too large for the CPU is accumulated, or for vectors recomputed", async () => {
    const { job, stdout } = await draftFor("bert", wide, "--text text --label label");
    expect(job.train.batchSize * job.train.accumulate).toBe(16);
    expect(job.blocks.body.layers.layers.recompute).toBeUndefined();
    expect(stdout).not.toContain("GPU");
    const { job: pairs } = await draftFor(
      "bert",
      { hidden_size: 384, intermediate_size: 4096, num_hidden_layers: 4 },
      "--task vectors",
    );
    expect([pairs.blocks.body.layers.layers.recompute, pairs.cost.group]).toEqual([true, pairs.train.batchSize]);
  });

  test("a large model needs a GPU, or with LoRA is held in 16 bits", async () => {
    const large = { hidden_size: 1024, vocab_size: 140_000 };
    const full = await draftFor("llama", large, "--text pair --completion text");
    expect(full.stdout).toContain("Train it on a GPU, or try --lora 8");
    const { job, stdout } = await draftFor("llama", large, "--text pair --completion text --lora 8");
    expect([job.lora.bits, job.blocks.body.layers.layers.recompute]).toEqual([16, true]);
    expect(stdout).not.toContain("GPU");
  });
});
