// A checkpoint's folder as Hugging Face's libraries save it: weights in one file or in shards, and settings in JSON.

import { existsSync } from "node:fs";
import { join, posix } from "node:path";
import { z } from "zod";
import { describeExcess, exceededLimit, type JsonLimits, readBounded, UsageError } from "../../files/index.js";
import { checkOptions } from "../../job/index.js";
import { LazyStateDict, type LazyTensor, lazyTensor, lazyTensors, type StateDict } from "./state-dict.js";

export const CONFIG_FILE = "config.json";
export const GENERATION_FILE = "generation_config.json";
export const PROCESSOR_FILE = "preprocessor_config.json";
export const WEIGHTS_FILE = "model.safetensors";
const INDEX_FILE = "model.safetensors.index.json";
export const MODULES_FILE = "modules.json";
const SETTINGS_FILES = [
  CONFIG_FILE,
  GENERATION_FILE,
  PROCESSOR_FILE,
  "sentence_bert_config.json",
  "config_sentence_transformers.json",
  MODULES_FILE,
];

/** A config with ImageNet's 21,843 classes takes under 2 MB. */
const MAX_SETTINGS_BYTES = 8 * 2 ** 20;
const JSON_LIMITS: JsonLimits = { depth: 32, objects: 2 ** 16, lists: 2 ** 16, keys: 2 ** 18, values: 2 ** 20 };
/** Shards are limited because all their files are open at once. */
const MAX_SHARDS = 200;
const MAX_MODULES = 8;

/** A name that cannot lead out of the folder. */
const PLAIN_NAME = /^(?!\.\.?$)[^/\\:\0]*$/;
const plainName = z.string().regex(PLAIN_NAME, "expected a name within the folder");
const indexSchema = z.object({ weight_map: z.record(z.string(), plainName) });
const modulesSchema = z.array(z.object({ path: plainName })).max(MAX_MODULES);

export function isHuggingFaceFolder(folder: string): boolean {
  const has = (name: string): boolean => existsSync(join(folder, name));
  return has(INDEX_FILE) || (has(CONFIG_FILE) && has(WEIGHTS_FILE));
}

/** Says what to do with a folder whose `names` are those of a checkpoint in a form that cannot be read. */
export function refuseOtherCheckpoints(folder: string, names: readonly string[]): void {
  const refuse = (cause: string): UsageError => new UsageError(`${folder}: ${cause}`);
  const save = (model: string): string => `In Python: ${model}.save_pretrained(NEW_FOLDER)`;
  const pickle = names.find((name) => /^pytorch_model.*\.bin$/.test(name));
  if (pickle)
    throw refuse(
      `has its weights only in ${pickle}, a pickle, which can hold code. Get the repository's ${WEIGHTS_FILE}, ` +
        `or convert it with the class that ${CONFIG_FILE} names in \`architectures\`. ${save("CLASS.from_pretrained(FOLDER)")}`,
    );
  if (names.includes("adapter_config.json"))
    throw refuse(`is a PEFT adapter; merge it into its base model. ${save("model.merge_and_unload()")}`);
  if (names.includes("snapshots"))
    throw refuse(`is a model's cache; give the folder that is in ${join(folder, "snapshots")}`);
  if (names.includes(WEIGHTS_FILE) && names.includes("resolved-job.json"))
    throw refuse("is a run's folder; scull export --format huggingface makes a checkpoint of one");
  if (names.includes(WEIGHTS_FILE)) throw refuse(`has no ${CONFIG_FILE}, which should come with its ${WEIGHTS_FILE}`);
  if (names.some((name) => /^model-\d+-of-\d+\.safetensors$/.test(name)))
    throw refuse(`has shards, but not their ${INDEX_FILE}`);
  if (names.includes(CONFIG_FILE)) throw refuse(`has a ${CONFIG_FILE}, but no ${WEIGHTS_FILE} or ${INDEX_FILE}`);
}

/** Reads only the files' headers. As in transformers, a whole file is preferred to shards. */
export async function openHuggingFace(
  folder: string,
  openFile: (file: string) => Promise<StateDict>,
): Promise<StateDict> {
  const opened = new Map<string, StateDict>();
  async function close(): Promise<void> {
    await Promise.all(Array.from(opened.values(), (file) => file.close()));
  }
  async function open(name: string): Promise<StateDict> {
    if (!opened.has(name)) opened.set(name, await openFile(join(folder, name)));
    return opened.get(name)!;
  }
  try {
    const isWhole = existsSync(join(folder, WEIGHTS_FILE));
    const tensors = isWhole ? lazyTensors(await open(WEIGHTS_FILE)) : await findInShards(folder, open);
    const renamed = [...tensors].map(([name, tensor]) => [currentName(name), tensor] as const);
    return new LazyStateDict(folder, new Map(renamed), { metadata: opened.get(WEIGHTS_FILE)?.metadata ?? {}, close });
  } catch (error) {
    await close();
    throw error;
  }
}

/** Checkpoints that came from TensorFlow have its names for a norm's tensors. */
const currentName = (name: string): string =>
  name.replace(/LayerNorm\.gamma$/, "LayerNorm.weight").replace(/LayerNorm\.beta$/, "LayerNorm.bias");

async function findInShards(
  folder: string,
  open: (name: string) => Promise<StateDict>,
): Promise<Map<string, LazyTensor>> {
  const file = join(folder, INDEX_FILE);
  const { weight_map: shardOf } = await readSettings(file, indexSchema);
  if (new Set(Object.values(shardOf)).size > MAX_SHARDS)
    throw new UsageError(`${file}: expected at most ${MAX_SHARDS} shards`);
  const tensors = new Map<string, LazyTensor>();
  for (const [name, shardName] of Object.entries(shardOf)) {
    const shard = await open(shardName);
    if (!shard.tensors.has(name)) throw new UsageError(`${file}: puts ${name} in ${shardName}, which lacks it`);
    tensors.set(name, lazyTensor(shard, name));
  }
  return tensors;
}

/** The text of each file that describes the model, by its path in the folder. The tokenizer's are its input's. */
export async function readSettingsFiles(folder: string): Promise<Record<string, string>> {
  const files: Record<string, string> = {};
  async function add(name: string): Promise<void> {
    if (existsSync(join(folder, name))) files[name] = await readText(join(folder, name));
  }
  for (const name of SETTINGS_FILES) await add(name);
  const modules = parseSettings(join(folder, MODULES_FILE), files[MODULES_FILE] ?? "[]", modulesSchema);
  for (const { path } of modules) await add(posix.join(path, CONFIG_FILE));
  return files;
}

async function readText(file: string): Promise<string> {
  return new TextDecoder().decode(await readBounded(file, "a JSON file", MAX_SETTINGS_BYTES));
}

export async function readSettings<T>(file: string, schema: z.ZodType<T>): Promise<T> {
  return parseSettings(file, await readText(file), schema);
}

/** `file` names the `text` in errors. */
export function parseSettings<T>(file: string, text: string, schema: z.ZodType<T>): T {
  const limit = exceededLimit(Buffer.from(text), JSON_LIMITS);
  if (limit) throw new UsageError(`${file}: has ${describeExcess(limit, JSON_LIMITS)}`);
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch (cause) {
    throw new UsageError(`${file}: is not JSON in UTF-8: ${(cause as Error).message}`, { cause });
  }
  return checkOptions(file, schema, value);
}
