// The jobs of `scull init --from` train as they are, and learn.
import { describe, expect, test } from "vitest";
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
