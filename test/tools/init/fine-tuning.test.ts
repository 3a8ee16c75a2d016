// The task, columns and head that `scull init --from` chooses, and what it refuses to guess.
import { readFileSync } from "node:fs";
import Papa from "papaparse";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { runHere } from "../../support/here.js";
import { notes, workspaceWithCheckpoints } from "./fine-tuning.js";

const work = workspaceWithCheckpoints();
const rows = notes(40);

const CELLS: Record<string, (row: (typeof rows)[number]) => string | number> = {
  text: ({ note }) => note,
  reply: ({ id }) => rows.at(-id)!.note,
  more: ({ id }) => rows.at(id - 7)!.note,
  state: ({ state }) => state,
  thing: ({ thing }) => thing,
  grade: ({ id }) => ["fair", "good", "poor"][id % 3],
  number: ({ id }) => Math.sin(id),
  id: ({ id }) => `row-${id}`,
};

/** `columns` are as NAME:CELLS, with spaces between them. */
async function init(columns: string, flags: string) {
  const pairs = columns.split(" ").map((column) => column.split(":"));
  const table = rows.map((row) => pairs.map(([name, kind = name]) => CELLS[kind](row)));
  work.write("rows.csv", Papa.unparse([pairs.map(([name]) => name), ...table]));
  const printed = await runHere(work.path(), `init rows.csv --overwrite --out jobs.yaml ${flags}`.trim().split(" "));
  return { ...printed, job: printed.refusal ? undefined : parse(readFileSync(work.path("jobs.yaml"), "utf8")) };
}

test.for([
  ["id note:text state", "--from bert", "crossEntropy", { column: "note" }],
  ["hypothesis:reply premise:text state", "--from bert", "crossEntropy", { column: "premise", pair: "hypothesis" }],
  ["text reply state", "--from sentence-bert --text reply", "crossEntropy", { column: "reply" }],
  ["text stars:number", "--from sentence-bert", "squaredError", { column: "text" }],
  ["text thing label:state", "--from gpt2", "crossEntropy", { column: "text" }],
  ["answer:reply question:text", "--from sentence-bert", "inBatchSoftmax", { column: "question" }],
  ["text reply state", "--from sentence-bert --task vectors", "inBatchSoftmax", { column: "text" }],
  ["text reply", "--from gpt2 --pair reply --lora 2", "inBatchSoftmax", { column: "text" }],
  ["output:state prompt:text thing", "--from llama", "crossEntropy", { column: "prompt", completion: "output" }],
  ["text thing", "--from qwen2 --completion thing", "crossEntropy", { column: "text", completion: "thing" }],
  ["note:text", "--from gpt2", "crossEntropy", { completion: "note" }],
] as const)("%s, with %s", async ([columns, flags, cost, text]) => {
  const { job, refusal } = await init(columns, flags);
  expect(refusal).toBeUndefined();
  const { column, pair, completion } = job.inputs.text;
  expect([job.cost.type, { column, pair, completion }]).toEqual([cost, text]);
});

test.for([
  ["text state thing", "--from bert", /any of "state", "thing" may be the label; name it with --label/],
  ["text", "--from bert", /no column holds classes or numbers/],
  ["thing state", "--from bert --label state", /no column looks like text; name one with --text/],
  ["text reply more", "--from llama", /3 columns hold text: .* --text and --completion/],
  ["note:text state", "--from llama", /"state" may be a label.* --task completions/],
  ["text reply score:number", "--from sentence-bert", /"score" may be a label.* --task vectors/],
  ["text", "--from bert --task vectors", /name the match for "text" with --pair/],
  ["text reply", "--from bert --task completions", /has no head that predicts the next token/],
  ["text state", "--from vit", /no column holds photos' paths/],
  ["text state", "--from vit --text text", /reads photos, so it is not for --text/],
  ["text reply state", "--from llama --label state --completion reply", /--completion is not for a classifier/],
  ["text reply", "--from bert --text text --pair text", /cannot be both --text and --pair/],
  ["text state", "--from bert --text txet", /did you mean "text"/],
  ["text state", "--lora 4", /--lora needs --from/],
  ["text state", "--from bert --horizon 3", /--from is not for/],
] as const)("refuses %s, with %s", async ([columns, flags, message]) => {
  expect((await init(columns, flags)).refusal).toMatch(message);
});

test("refuses conversations, which would need a chat template", async () => {
  work.write("chats.jsonl", rows.map(({ note }) => JSON.stringify({ messages: [{ content: note }] })).join("\n"));
  expect((await runHere(work.path(), "init chats.jsonl --from llama".split(" "))).refusal).toContain(
    "no chat template",
  );
});

test("keeps the checkpoint's head only for the checkpoint's classes, in their order", async () => {
  const same = await init("text grade", "--from bert");
  expect(same.job.inputs.label.classes).toEqual(["poor", "good", "fair"]);
  expect([same.job.init.names.head, same.job.init.fresh]).toEqual(["classifier", undefined]);
  // As many classes, so the stored head would fit.
  const { job, stdout } = await init("text state", "--from bert");
  expect([job.init.names.head, job.init.fresh, job.init.unused]).toEqual([undefined, ["head"], ["classifier"]]);
  expect(stdout).toContain("gets a new head");
});

test("the schedule ends with the last step, also of passes and batches that are set", async () => {
  const { job } = await init("text state", "--from bert --set train.passes=5 --set train.batchSize=4");
  expect(job.optimizer.schedule).toMatchObject({ warmup: 4, over: (5 * 32) / 4 });
});
