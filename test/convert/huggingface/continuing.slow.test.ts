// Runs that start from another run of one checkpoint, or from another checkpoint than their job was written for.
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { compareRuns } from "../../../dist/tools/index.js";
import { Workspace } from "../../support/cli.js";
import { type Options, tensorsOf, trainHere } from "../../support/runs.js";
import { CLASSES, exportOf, tune } from "./export/support.js";
import { copyOf, FIXTURES, imported, readJson } from "./support.js";

const work = new Workspace({});
const head = { type: "classes", classes: CLASSES } as const;

async function notesOf(out: string, options: Options): Promise<string> {
  const notes: string[] = [];
  const watch = (event) => event.event === "note" && notes.push(event.message);
  await trainHere(work, out, { job: "lora.json", reuse: "overwrite", watch, ...options });
  return notes.join("\n");
}

beforeAll(() => tune(work, "lora", { from: "bert", head, lora: {} }));

test("an adapter's base is the folder, until a run changes the weights that it freezes", async () => {
  const baseAfter = async (init: string, ...set: string[]) => {
    await notesOf("next", { init, set });
    await exportOf(work, "next", "adapter", "--adapter", "--overwrite");
    return readJson(work.path("adapter", "adapter_config.json")).base_model_name_or_path;
  };
  expect(await baseAfter("lora")).toBe("bert");
  expect(await baseAfter("lora", "lora.rank=3")).toBe("lora");
  await notesOf("full", { init: "lora", set: ["lora=null"] });
  expect(await baseAfter("full")).toBe("full");
});

test("a job with a new head starts from the checkpoint's imported model", async () => {
  const { run } = await imported(join(FIXTURES, "bert"));
  await notesOf("again", { init: run });
  const [found, expected] = await Promise.all([work.path("again"), run].map((folder) => tensorsOf(folder)));
  expect(found["body.words.weight"]).toEqual(expected["body.words.weight"]);
  expect(await exportOf(work, "again", "out", "--adapter")).toMatchObject({
    stderr: expect.stringContaining("of bert"),
  });
});

test("another checkpoint's settings and tokenizer are noted, and a copy's are not", async () => {
  expect(await notesOf("copy", { init: copyOf("bert") })).not.toContain("--from");
  const { normalizer } = readJson(FIXTURES, "bert", "tokenizer.json");
  const other = copyOf("bert", {
    "config.json": { layer_norm_eps: 0.5 },
    "tokenizer.json": { normalizer: { ...normalizer, lowercase: !normalizer.lowercase } },
  });
  const notes = await notesOf("other", { init: other });
  expect(notes).toContain("its config makes blocks.layer.layers.norm1.epsilon 0.5, but the job has 1e-12");
  expect(notes).toContain("its tokenizer is not the job's");
});

test("a run resumes with its blocks recomputed", async () => {
  await notesOf("resumed", {});
  await notesOf("resumed", { reuse: "resume", set: ["train.passes=2", "blocks.body.layers.layers.recompute=true"] });
  await notesOf("unbroken", { set: ["train.passes=2"] });
  expect(await tensorsOf(work.path("resumed"))).toEqual(await tensorsOf(work.path("unbroken")));
});

test("the majority's accuracy counts only the tokens of completions", async () => {
  work.write("short.jsonl", '{"text": "The tea was good.", "second": ""}\n'.repeat(4));
  const edit = (job) => {
    job.inputs.text = { ...job.inputs.text, column: "text", completion: "second" };
    Object.assign(job, { data: { ...job.data, test: "short.jsonl" }, evaluators: ["accuracy"] });
  };
  await tune(work, "completions", { from: "llama", lora: {}, edit });
  // An empty completion is its end token.
  expect((await compareRuns([work.path("completions")])).runs[0].baseline!.score).toBe(1);
});
