// What an export to Hugging Face's format holds, and which models it refuses.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { Workspace } from "../../../support/cli.js";
import { runHere } from "../../../support/here.js";
import { heartFiles, trainHere } from "../../../support/runs.js";
import { copyOf, FIXTURES, imported, readJson, weightsIn, writeWeights } from "../support.js";
import { CLASSES, exportOf, tune } from "./support.js";

const work = new Workspace(heartFiles);

test.for(["bert", "gpt2", "llama", "qwen2", "vit"])("%s comes back as it was imported, in f32", async (name) => {
  const { run } = await imported(join(FIXTURES, name));
  const config = readJson(FIXTURES, name, "config.json");
  expect((await exportOf(work, run, name)).stdout).toBe(`Wrote ${name}, a ${config.architectures[0]}\n`);
  expect(await weightsIn(work.path(name))).toEqual(await weightsIn(join(FIXTURES, name)));
  expect(readJson(work.path(name, "config.json"))).toMatchObject({ ...config, dtype: "float32" });
});

test.for([null, 2])("an imported decoder's classifier keeps its pad_token_id of %s", async (id) => {
  const config = { architectures: ["Qwen2ForSequenceClassification"], pad_token_id: id };
  const folder = copyOf("qwen2", { "config.json": config });
  const size = readJson(folder, "config.json").hidden_size;
  const score = { shape: [2, size], values: new Float32Array(2 * size) };
  writeWeights(folder, (await weightsIn(folder)).set("score.weight", score));
  await exportOf(work, (await imported(folder)).run, "classifier", "--overwrite");
  expect(readJson(work.path("classifier", "config.json")).pad_token_id).toBe(id);
});

test("a new classifier skips the end token if there is no padding token, and its export pads with that", async () => {
  const folder = copyOf("gpt2", { "tokenizer_config.json": "{}", "special_tokens_map.json": "{}" });
  const edit = (job) => expect(job.layers.last).toMatchObject({ type: "lastToken", paddingId: 0 });
  await tune(work, "padded", { from: "gpt2", folder, head: { type: "classes", classes: CLASSES }, edit });
  await exportOf(work, "padded", "padded-out");
  expect(readJson(work.path("padded-out", "config.json")).pad_token_id).toBe(0);
  expect(readJson(work.path("padded-out", "tokenizer_config.json")).pad_token).toBe("<|endoftext|>");
});

test("a float that is whole stays a float, which transformers insists on", async () => {
  const folder = copyOf("llama", { "generation_config.json": '{"repetition_penalty": 2.0, "top_k": 20}' });
  await exportOf(work, (await imported(folder)).run, "floats");
  const textOf = (name: string) => readFileSync(work.path("floats", name), "utf8");
  expect(textOf("generation_config.json")).toMatch(/"repetition_penalty": 2\.0,\s+"top_k": 20,/);
  expect(textOf("config.json")).toContain('"factor": 8.0');
});

test("sentence-transformers' do_lower_case goes into the input, and comes back", async () => {
  const { run } = await imported(copyOf("sentence-bert", { "sentence_bert_config.json": { do_lower_case: true } }));
  await exportOf(work, run, "lower");
  expect(readJson(work.path("lower", "sentence_bert_config.json")).do_lower_case).toBe(true);
});

beforeAll(() => tune(work, "adapted", { from: "bert", head: { type: "classes", classes: CLASSES }, lora: {} }));

test("an adapter names its targets and its head, and replaces only an earlier export", async () => {
  await exportOf(work, "adapted", "out");
  expect((await exportOf(work, "adapted", "out", "--adapter")).refusal).toContain("Give --overwrite");
  await exportOf(work, "adapted", "out", "--adapter", "--overwrite");
  expect(readdirSync(work.path("out")).filter((name) => name.includes("model"))).toEqual(["adapter_model.safetensors"]);
  expect(readJson(work.path("out", "adapter_config.json"))).toMatchObject({
    base_model_name_or_path: "bert",
    task_type: "SEQ_CLS",
    r: 2,
    lora_alpha: 3,
    target_modules: ["query", "value"],
    modules_to_save: ["classifier"],
  });
  expect(readJson(work.path("out", "config.json")).id2label).toEqual({ ...CLASSES });
  work.write("out/README.md", "Mine");
  expect((await exportOf(work, "adapted", "out", "--overwrite")).refusal).toContain("holds README.md");
  expect((await exportOf(work, "adapted", "adapted", "--overwrite")).refusal).toContain("which no export wrote");
});

test.for([
  [
    "blocks.layer.layers.up.activation=relu",
    'layer body.layers.0.up has activation "relu", but the config describes "gelu"',
  ],
  ["blocks.layer.layers.sum2.input=[input, drop2]", "describes a layer of type layerNorm where the model has"],
  ["layers.first.mode=mean", 'layer first has mode "mean"'],
  ["layers.drop={type: rowL2Norm}", "describes a layer of type fc where the model has layer drop, of type rowL2Norm"],
])("a model with %s is refused", async ([change, reason]) => {
  const { run } = await imported(join(FIXTURES, "bert"), change);
  expect((await exportOf(work, run, "changed")).refusal).toContain(reason);
  expect(existsSync(work.path("changed"))).toBe(false);
});

test("so are a model of no family, and --adapter where there is none", async () => {
  await trainHere(work, "own", { job: "linear.yaml" });
  expect((await exportOf(work, "own", "none")).refusal).toContain("did not start from a Hugging Face folder");
  const { run } = await imported(join(FIXTURES, "gpt2"), "blocks.layer.layers.drop1.rate=0.5");
  expect((await exportOf(work, run, "none", "--adapter")).refusal).toContain("export it without --adapter");
  const { refusal } = await runHere(work.path(), ["export", "adapted", "--format", "npy", "--adapter"]);
  expect(refusal).toBe("--adapter is for --format huggingface");
});
