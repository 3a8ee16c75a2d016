// Folders as they come in practice give the fixtures' outputs, or an error that names the cause.
import { readFileSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { describe, expect, test } from "vitest";
import {
  architectureOf,
  importHuggingFace,
  importWeights,
  modelOf,
  readPretrained,
} from "../../../dist/convert/index.js";
import { TensorFile } from "../../../dist/files/index.js";
import { Model } from "../../../dist/inference/index.js";
import { bf16ToNumber, numberToBf16 } from "../../../dist/util/index.js";
import { describeOn } from "../../support/devices.js";
import { factsOf, tensorsOf } from "../../support/runs.js";
import { scratchFolder } from "../../support/scratch.js";
import { type Changes, copyOf, expectClose, FIXTURES, imported } from "./support.js";
import {
  jsonLines,
  logSoftmax,
  predictions,
  readJson,
  recordedIn,
  valuesOf,
  weightsIn,
  writeWeights,
} from "./support.js";

const config = (changes: object): Changes => ({ "config.json": changes });
const ones = (...shape: number[]) => ({ shape, values: new Float32Array(shape.reduce((a, b) => a * b)).fill(1) });

/** A copy whose tensors have other names, or with "" are gone, and which has the `added` ones. */
async function renamed(name: string, rename: (tensor: string) => string, added = {}, changes?: Changes) {
  const folder = copyOf(name, changes);
  const kept = [...(await weightsIn(folder))].map(([tensor, values]) => [rename(tensor), values] as const);
  writeWeights(folder, new Map([...kept.filter(([tensor]) => tensor !== ""), ...Object.entries<any>(added)]));
  return folder;
}

const modelIn = async (folder: string) => modelOf(await readPretrained(folder));

describe("the same model, saved in another way", () => {
  const { rope_scaling: scaling, rope_theta } = readJson(FIXTURES, "llama/config.json");
  const noRope = { rope_scaling: undefined, rope_theta: undefined };
  const BOM = "\uFEFF";

  test.for<[string, string, Changes]>([
    ["transformers 5's rotary settings", "llama", config({ ...noRope, rope_parameters: { ...scaling, rope_theta } })],
    ["those with no scaling", "qwen2", config({ ...noRope, rope_parameters: { rope_type: "default", rope_theta } })],
    ["`type` for `rope_type`", "llama", config({ rope_scaling: { ...scaling, rope_type: undefined, type: "llama3" } })],
    [
      "absent defaults",
      "bert",
      config({ hidden_act: undefined, layer_norm_eps: undefined, type_vocab_size: undefined }),
    ],
    ["a byte order mark", "gpt2", { "config.json": BOM + readFileSync(join(FIXTURES, "gpt2/config.json"), "utf8") }],
    [
      "a pooling mode by name",
      "sentence-bert",
      { "1_Pooling/config.json": JSON.stringify({ embedding_dimension: 12, pooling_mode: "mean" }) },
    ],
  ])("%s", async ([, name, changes]) => {
    const [found, expected] = [await modelIn(copyOf(name, changes)), await modelIn(join(FIXTURES, name))];
    expect({ ...found, init: found.init.names }).toEqual({ ...expected, init: expected.init.names });
  });

  test("an old image processor has one size", async () => {
    const old = JSON.stringify({ feature_extractor_type: "ViTFeatureExtractor", size: 12, resample: 2 });
    const { input } = await readPretrained(copyOf("vit", { "preprocessor_config.json": old }));
    expect(input).toMatchObject({ size: [12, 12], resample: "bilinear", mean: 0.5, deviation: 0.5 });
  });
});

describeOn("cpu", "a changed folder", (device) => {
  async function expectSameWeights(folder: string): Promise<void> {
    const weightsOf = async (from: string) => tensorsOf((await imported(from)).run);
    expect(await weightsOf(folder)).toEqual(await weightsOf(join(FIXTURES, basename(folder))));
  }

  test("GPT-2 as it was published: no prefix, saved masks, dropout, and links into a cache", async () => {
    const masks = { "h.0.attn.bias": ones(1, 1, 64, 64), "h.1.attn.masked_bias": ones(1) };
    const dropouts = config({ embd_pdrop: 0.1, attn_pdrop: 0.2, resid_pdrop: 0.3 });
    const folder = await renamed("gpt2", (name) => name.replace("transformer.", ""), masks, dropouts);
    if (process.platform !== "win32") {
      renameSync(join(folder, "model.safetensors"), join(folder, "../blob"));
      symlinkSync("../blob", join(folder, "model.safetensors"));
    }
    await expectSameWeights(folder);
    const { layer, body } = (await modelIn(folder)).blocks;
    expect([body.layers.drop.rate, layer.layers.attention.dropout, layer.layers.drop1.rate]).toEqual([0.1, 0.2, 0.3]);
  });

  test("BERT with TensorFlow's names and saved positions", async () => {
    const rename = (name: string) => name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta");
    await expectSameWeights(await renamed("bert", rename, { "bert.embeddings.position_ids": ones(1, 48) }));
  });

  test("a tied table that is stored as the head", async () => {
    await expectSameWeights(await renamed("qwen2", (name) => name.replace("model.embed_tokens", "lm_head")));
  });

  test("BERT reads pairs with their token types", async () => {
    const { pairs, pairLogits } = recordedIn(join(FIXTURES, "bert"));
    const model = await Model.load((await imported(join(FIXTURES, "bert"), "inputs.text.pair=second")).run, device());
    expectClose(valuesOf(await predictions(model, pairs, { layer: "head" })), pairLogits.flat(), "logits");
  });

  const { rows, pooled } = recordedIn(join(FIXTURES, "sentence-bert"));
  const vectorsOf = async (folder: string, ...set: string[]) =>
    valuesOf(await predictions(await Model.load((await imported(folder, ...set)).run, device()), rows));

  test.for<[string, object]>([
    ["lasttoken", { pooling_mode_lasttoken: true, pooling_mode_mean_tokens: false }],
    ["joined", { pooling_mode_cls_token: true, pooling_mode_max_tokens: true }],
  ])("sentence vectors by %s", async ([mode, flags]) => {
    const modules = JSON.stringify(readJson(FIXTURES, "sentence-bert/modules.json").slice(0, 2));
    const folder = copyOf("sentence-bert", { "1_Pooling/config.json": flags, "modules.json": modules });
    expectClose(await vectorsOf(folder), pooled[mode].flat(), mode);
  });

  test("a masked-word checkpoint gives the mean of its body's tokens, and takes a new head", async () => {
    const rename = (name: string) => (name.startsWith("pooler") ? "" : `bert.${name}`);
    const changes = { ...config({ architectures: ["BertForMaskedLM"] }), "modules.json": null };
    const folder = await renamed("sentence-bert", rename, { "cls.predictions.bias": ones(90) }, changes);
    expectClose(await vectorsOf(folder), pooled.mean.flat(), "vectors");
    const { init, lora } = await modelOf(await readPretrained(folder), { type: "classes", classes: ["a", "b"] });
    expect([init.unused, init.fresh, lora.train]).toEqual([["cls"], ["pooler", "head"], ["pooler", "head"]]);
  });

  test("any end token of generation_config.json ends a text, and its other settings are pointed out", async () => {
    const { rows: texts, greedy } = recordedIn(join(FIXTURES, "llama"));
    const [first, second, third] = greedy[0];
    const changes = { "generation_config.json": { eos_token_id: [0, third], repetition_penalty: 1.1 } };
    const { run, notes } = await imported(copyOf("llama", changes));
    const [{ output }] = await predictions(await Model.load(run, device()), texts.slice(0, 1));
    expect([...output]).toEqual([first, second]);
    expect(notes).toContain("does not apply repetition_penalty 1.1");
  });

  test("a language model's cost and perplexity leave out first tokens, which nothing predicts", async () => {
    const { rows: texts, ids } = recordedIn(join(FIXTURES, "qwen2"));
    const model = await Model.load((await imported(join(FIXTURES, "qwen2"))).run, device());
    const losses = (await predictions(model, texts, { layer: "head" })).flatMap(({ output }, row) =>
      (output as Float32Array[]).map((logits, at) => -logSoftmax([...logits])[ids[row][at]]).slice(1),
    );
    const mean = losses.reduce((a, b) => a + b) / losses.length;
    const { cost, perplexity } = await model.test(join(scratchFolder({ "a.jsonl": jsonLines(texts) }), "a.jsonl"));
    expectClose([cost, Math.log(perplexity)], [mean, mean], "the cost");
  });

  test("a Hugging Face folder is not taken for a run's", async () => {
    const folder = copyOf("bert");
    await expect(Model.load(folder, device())).rejects.toThrow(`scull import ${folder} --out DIR`);
    const request = { file: folder, out: folder, overrides: [], overwrite: true };
    await expect(importHuggingFace(request)).rejects.toThrow("whose weights a run would replace");
    expect(await weightsIn(folder)).toEqual(await weightsIn(join(FIXTURES, "bert")));
  });
});

test("a family that scull does not know is imported with the changed job of a near one", async () => {
  const folder = await renamed("llama", (name) => name.replace(".mlp.", ".ffn."), {}, config({ model_type: "own" }));
  const [jobFile, out] = ["job.yaml", "run"].map((name) => join(folder, "..", name));
  const request = { overrides: [], overwrite: false };
  const { job } = await importHuggingFace({ ...request, file: join(FIXTURES, "llama"), out: jobFile });
  writeFileSync(jobFile, job!.replace("model.layers.*.mlp", "model.layers.*.ffn"));
  await importWeights(jobFile, { ...request, file: folder, out });
  expect(await tensorsOf(out)).toEqual(await tensorsOf((await imported(join(FIXTURES, "llama"))).run));
});

describe("the head", () => {
  const headOf = async (changes: object) => (await readPretrained(copyOf("bert", config(changes)))).head;

  test.for<[object, object]>([
    [{ id2label: undefined }, { type: "classes", classes: ["LABEL_0", "LABEL_1"] }],
    [{ id2label: { 2: "crane", 0: "crane", 1: "None" } }, { type: "classes", classes: ["crane", "None", "crane (2)"] }],
    [{ id2label: { 0: "LABEL_0" } }, { type: "numbers", size: 1 }],
    [{ problem_type: "regression" }, { type: "numbers", size: 3 }],
    [
      { problem_type: "multi_label_classification" },
      { type: "classes", classes: ["poor", "good", "fair"], multiple: true },
    ],
  ])("of a classifier with %j", async ([changes, head]) => expect(await headOf(changes)).toEqual(head));

  test("is known again from the model alone, which holds no path of the folder's", async () => {
    const folder = copyOf("sentence-bert");
    const { head } = await readPretrained(folder);
    const { run } = await imported(folder);
    const facts = await factsOf(run, "model");
    expect(architectureOf(run, facts.pretrained!.files).head).toEqual(head);
    expect(JSON.stringify(facts)).not.toContain(JSON.stringify(folder).slice(1, -1));
  });

  test("cannot predict tokens in an encoder", async () => {
    const pretrained = await readPretrained(join(FIXTURES, "bert"));
    await expect(modelOf(pretrained, { type: "nextToken" })).rejects.toThrow(
      "has no head that predicts the next token",
    );
  });
});

describe("a folder is refused for", () => {
  const SHARD = "model-00002-of-00003.safetensors";
  const INDEX = "model.safetensors.index.json";
  const POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 440449768\n";
  const stages = (...types: string[]) => JSON.stringify(types.map((type) => ({ type, path: "" })));
  const pooling = (changes: object): Changes => ({ "1_Pooling/config.json": changes });
  const processor = (changes: object): Changes => ({ "preprocessor_config.json": changes });

  test.for<[string, string, Changes]>([
    [
      'model_type: expected one of bert, gpt2, llama, qwen2, vit, found "t5". Any other needs a job',
      "bert",
      config({ model_type: "t5" }),
    ],
    ['found "BertForTokenClassification"', "bert", config({ architectures: ["BertForTokenClassification"] })],
    ["quantization_config: scull does not implement", "llama", config({ quantization_config: { bits: 4 } })],
    ["auto_map: scull does not implement", "bert", config({ auto_map: { AutoModel: "own.Model" } })],
    ["pruned_heads: scull does not implement", "bert", config({ pruned_heads: { 0: [1] } })],
    ["add_cross_attention: scull implements only false", "gpt2", config({ add_cross_attention: true })],
    ["is_causal: scull implements only true", "qwen2", config({ is_causal: false })],
    ["per_layer_config: scull does not implement", "llama", config({ per_layer_config: { 0: { head_dim: 2 } } })],
    ["is_decoder: scull implements only false", "bert", config({ is_decoder: true })],
    ["position_embedding_type: scull implements only", "bert", config({ position_embedding_type: "relative_key" })],
    ['found "quick_gelu"', "vit", config({ hidden_act: "quick_gelu" })],
    ["scale_attn_weights: scull implements only true", "gpt2", config({ scale_attn_weights: false })],
    ["scale_attn_by_inverse_layer_idx: scull", "gpt2", config({ scale_attn_by_inverse_layer_idx: true })],
    ['rope_scaling.rope_type: expected "default" or "llama3"', "qwen2", config({ rope_scaling: { type: "yarn" } })],
    ["rope_parameters.rope_type: expected", "qwen2", config({ rope_parameters: { rope_type: "linear", factor: 2 } })],
    ["partial_rotary_factor: scull implements only 1", "llama", config({ partial_rotary_factor: 0.5 })],
    ["use_sliding_window: scull implements only false", "qwen2", config({ use_sliding_window: true })],
    ["layer_types.1: scull", "qwen2", config({ layer_types: ["full_attention", "sliding_attention"] })],
    ["id2label: expected the ids 0 to 2, found none for 0", "bert", config({ id2label: { 1: "a", 2: "b", 3: "c" } })],
    ["hidden_size: expected a number", "bert", config({ hidden_size: "12" })],
    ["expected the shape [21, 12], found [20, 12]", "bert", config({ intermediate_size: 21 })],
    ["has tensors that the model lacks: bert.encoder.layer.1.", "bert", config({ num_hidden_layers: 1 })],
    ["lacks tensors of the model: head.weight (as lm_head.weight)", "qwen2", config({ tie_word_embeddings: false })],
    ["config.json: is not JSON", "bert", { "config.json": "{" }],
    ["has no config.json", "bert", { "config.json": null }],
    ["config.json: no such file", "llama", { "config.json": null }],
    ["tokenizer.json: no such file. Get it", "bert", { "tokenizer.json": null }],
    ["is a Git LFS pointer; fetch the weights with git lfs pull", "bert", { "model.safetensors": POINTER }],
    [`${SHARD}: is a Git LFS pointer`, "llama", { [SHARD]: POINTER }],
    ["only in pytorch_model.bin, a pickle", "bert", { "model.safetensors": null, "pytorch_model.bin": "PK" }],
    ["is a PEFT adapter", "bert", { "model.safetensors": null, "adapter_config.json": "{}" }],
    ["has a config.json, but no model.safetensors", "bert", { "model.safetensors": null }],
    [`${SHARD}: no such file`, "llama", { [SHARD]: null }],
    ["has shards, but not their", "llama", { [INDEX]: null }],
    [`puts other in ${SHARD}, which lacks it`, "llama", { [INDEX]: { weight_map: { other: SHARD } } }],
    ["expected a name within the folder", "llama", { [INDEX]: { weight_map: { other: `../llama/${SHARD}` } } }],
    [
      "found Transformer, Pooling, Dense",
      "sentence-bert",
      { "modules.json": stages("Transformer", "Pooling", "Dense") },
    ],
    ["pooling_mode_weightedmean_tokens: scull", "sentence-bert", pooling({ pooling_mode_weightedmean_tokens: true })],
    ["pooling_mode_mean_sqrt_len_tokens: scull", "sentence-bert", pooling({ pooling_mode_mean_sqrt_len_tokens: true })],
    ["expected a pooling mode that is true", "sentence-bert", pooling({ pooling_mode_mean_tokens: false })],
    ["though modules.json names its folder", "sentence-bert", { "1_Pooling/config.json": null }],
    [
      "default_prompt_name: scull",
      "sentence-bert",
      { "config_sentence_transformers.json": { default_prompt_name: "q" } },
    ],
    ["size: expected the model's 12 × 12, found 16 × 16", "vit", processor({ size: 16 })],
    ["do_center_crop: scull does not implement", "vit", processor({ do_center_crop: true })],
    ["resample: expected 0, 1, 2 or 3, found 5", "vit", processor({ resample: 5 })],
    ['found "CLIPImageProcessor"', "vit", processor({ image_processor_type: "CLIPImageProcessor" })],
  ])("%s", async ([message, name, changes]) => {
    await expect(imported(copyOf(name, changes))).rejects.toMatchObject({
      name: "UsageError",
      message: expect.stringContaining(message),
    });
  });

  test("a name that is no folder", async () => {
    await expect(imported(join(scratchFolder(), "bert-base-uncased"))).rejects.toThrow("scull downloads nothing");
  });
});

describeOn("cpu", "a checkpoint in bf16", (device) => {
  test.for(["llama", "qwen2", "bert", "vit"])("of %s stays so, and gives what its f32 twin does", async (name) => {
    const [narrow, wide] = [copyOf(name), copyOf(name)];
    const weights = await weightsIn(narrow);
    for (const { values } of weights.values()) values.set(values.map((x) => bf16ToNumber(numberToBf16(x))));
    writeWeights(wide, weights);
    writeWeights(narrow, weights, "BF16");
    const [found, expected] = await Promise.all(
      [narrow, wide].map(async (folder) => {
        const { run } = await imported(folder);
        const model = await Model.load(run, device());
        const file = await TensorFile.open(join(run, "model.safetensors"));
        await file.close();
        const outputs = valuesOf(await predictions(model, recordedIn(folder).rows, { layer: "head" }));
        return { outputs, dtype: file.tensors.get("body.layers.0.attention.in_proj_weight")!.dtype };
      }),
    );
    expect([found.dtype, expected.dtype]).toEqual(["BF16", "F32"]);
    expectClose(found.outputs, expected.outputs, "logits");
  });
});
