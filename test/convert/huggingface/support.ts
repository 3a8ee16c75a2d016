// The checkpoints that transformers saved, what it recorded of them, and changed copies of them.
import { cpSync, existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect } from "vitest";
import { concatChunks } from "../../../dist/checkpoint/state.js";
import { openWeights } from "../../../dist/checkpoint/weights/open.js";
import type { Device } from "../../../dist/compute/index.js";
import { importHuggingFace } from "../../../dist/convert/index.js";
import { Model } from "../../../dist/inference/index.js";
import { parseOverride } from "../../../dist/job/index.js";
import { numberToBf16 } from "../../../dist/util/index.js";
import { fixture, largestDifference, safetensors } from "../../checkpoint/weights/support.js";
import { scratchFolder } from "../../support/scratch.js";

export const LIMIT = 1e-4;
export const FIXTURES = fixture("huggingface");

/** A folder that record.py wrote for a seed. */
export const hasOtherCheckpoints = process.env.SCULL_TEST_CHECKPOINTS !== undefined;
export const CHECKPOINTS = resolve(process.env.SCULL_TEST_CHECKPOINTS ?? FIXTURES);
export const checkpoints = readdirSync(CHECKPOINTS).filter((name) => existsSync(join(CHECKPOINTS, name, "recorded")));

export const readJson = (...path: string[]) => JSON.parse(readFileSync(join(...path), "utf8"));
export const recordedIn = (folder: string) => readJson(folder, "recorded/values.json");

/** As `scull import FOLDER`. */
export async function imported(folder: string, ...set: string[]): Promise<{ run: string; notes: string }> {
  const run = join(scratchFolder(), "run");
  const request = { file: folder, overrides: set.map(parseOverride), out: run, overwrite: false };
  return { run, notes: (await importHuggingFace(request)).notes.join("\n") };
}

/** A photo's path is from the folder of all checkpoints. */
export function jsonLines(rows: Record<string, string>[]): string {
  return rows
    .map((row) => JSON.stringify(row.image ? { ...row, image: join(CHECKPOINTS, row.image) } : row))
    .join("\n");
}

/** The rows go through the model as one file, so those of different lengths share a batch. */
export async function predictions(model: Model, rows: Record<string, string>[], options = {}) {
  const file = join(scratchFolder({ "rows.jsonl": jsonLines(rows) }), "rows.jsonl");
  const all = [];
  for await (const batch of model.predict(file, options)) all.push(...batch);
  return all;
}

export const valuesOf = (all: { output: Float32Array | Float32Array[] }[]): number[] =>
  all.flatMap(({ output }) => [output].flat().flatMap((values) => [...values]));

export function logSoftmax(logits: readonly number[]): number[] {
  const total = Math.log(logits.reduce((sum, logit) => sum + Math.exp(logit), 0));
  return logits.map((logit) => logit - total);
}

export function expectClose(found: readonly number[], expected: readonly number[], what: string): void {
  expect(expected.length, what).toBeGreaterThan(0);
  expect(largestDifference(found, expected), what).toBeLessThan(LIMIT);
}

export async function expectRecordedOutputs(folder: string, device: Device): Promise<void> {
  const recorded = recordedIn(folder);
  const model = await Model.load((await imported(folder)).run, device);
  const predict = (options = {}) => predictions(model, recorded.rows, options);
  if (recorded.vectors) return expectClose(valuesOf(await predict()), recorded.vectors.flat(), "vectors");

  const logits = await predict({ layer: "head" });
  if (recorded.logits) {
    expectClose(valuesOf(logits), recorded.logits.flat(), "logits");
    const found = await predict();
    expectClose(valuesOf(found), recorded.logits.flatMap(logSoftmax).map(Math.exp), "probabilities");
    const { id2label } = readJson(folder, "config.json");
    const best = recorded.logits.map((row: number[]) => id2label[row.indexOf(Math.max(...row))]);
    return expect(found.map(({ label }) => label)).toEqual(best);
  }

  // The output at a token is transformers' at the one before.
  const sampled = (token: Float32Array) => logSoftmax([...token]).filter((_, id) => id % recorded.idStride === 0);
  const found = logits.flatMap(({ output }) => (output as Float32Array[]).slice(1).flatMap(sampled));
  const expected = recorded.logProbabilities.flatMap((tokens: number[][]) => tokens.slice(0, -1).flat());
  expectClose(found, expected, "log-probabilities");

  const generated = await predict({ generate: { maxLength: recorded.newTokens } });
  const ends = [readJson(folder, "generation_config.json").eos_token_id].flat();
  const tokens = recorded.greedy.map((ids: number[]) => ids.filter((id) => !ends.includes(id)));
  expect(generated.map(({ output }) => [...output])).toEqual(tokens);
  expect(generated.map(({ label }) => label)).toEqual(recorded.greedyTexts);
}

export type Weights = Map<string, { shape: number[]; values: Float32Array }>;

export async function weightsIn(path: string): Promise<Weights> {
  const file = await openWeights(path);
  const weights: Weights = new Map();
  for (const [name, { shape, dtype }] of file.tensors)
    if (dtype === "F32") weights.set(name, { shape, values: await concatChunks(file.chunks(name)) });
  await file.close();
  return weights;
}

/** Puts these in place of a folder's weights. */
export function writeWeights(folder: string, weights: Weights, dtype: "F32" | "BF16" = "F32"): void {
  for (const name of readdirSync(folder)) if (name.includes(".safetensors")) rmSync(join(folder, name));
  const tensors = [...weights].map(([name, { shape, values }]) => [
    name,
    [dtype, shape, dtype === "F32" ? values : Uint16Array.from(values, numberToBf16)],
  ]);
  writeFileSync(join(folder, "model.safetensors"), safetensors(Object.fromEntries(tensors)));
}

/** A file's new text, keys to merge into its JSON, or null to remove it. An undefined key is removed. */
export type Changes = Record<string, string | object | null>;

export function copyOf(name: string, changes: Changes = {}, root = FIXTURES): string {
  const folder = join(scratchFolder(), name);
  cpSync(join(root, name), folder, { recursive: true });
  for (const [file, change] of Object.entries(changes)) {
    const path = join(folder, file);
    if (change === null) rmSync(path);
    else writeFileSync(path, typeof change === "string" ? change : JSON.stringify({ ...readJson(path), ...change }));
  }
  return folder;
}
