// The job's input for a checkpoint: its tokenizer, or what its image processor does.

import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { z } from "zod";
import { CONFIG_FILE, GENERATION_FILE, MODULES_FILE, PROCESSOR_FILE, readSettings } from "../../checkpoint/index.js";
import { readTokenizerFiles, TOKENIZER_FILE, tokenizerOf } from "../../data/index.js";
import { absent, type Body, count } from "./families/family.js";
import { sentenceInputIn } from "./sentence-transformers.js";
import type { Settings } from "./settings.js";

/** An input as a job writes it. */
export type WrittenInput = { type: string; [option: string]: unknown };
type InputOf<Name> = Extract<Body["input"], { name: Name }>;

const id = z.int().min(0);
const endsSchema = z.object({ eos_token_id: z.union([id, z.array(id)]).nullish() });
/** A tokenizer with no limit says 1e30. */
const tokenizerSchema = z.object({ model_max_length: z.number().min(1).nullish() });

export async function textInput(settings: Settings, text: InputOf<"text">, generates: boolean): Promise<WrittenInput> {
  const { folder } = settings;
  if (!existsSync(join(folder, TOKENIZER_FILE)))
    throw settings.error(
      TOKENIZER_FILE,
      "no such file. Get it from the model's repository, or make it of vocab.txt or the like. " +
        "In Python: AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)",
    );
  const file = join(folder, "tokenizer_config.json");
  const limit = existsSync(file) ? (await readSettings(file, tokenizerSchema)).model_max_length : undefined;
  const sentences = sentenceInputIn(settings);
  const maxLength = Math.floor(Math.min(sentences.maxLength ?? limit ?? Infinity, text.positions));
  const endTokens = generates ? endTokensIn(settings, text.vocabularySize) : [];
  return {
    type: "subwords",
    tokenizer: resolve(folder),
    maxLength,
    ...(settings.has(MODULES_FILE) && { trim: true }),
    ...(sentences.lowercase && { lowercase: true }),
    vocabularySize: text.vocabularySize,
    ...(endTokens.length > 0 && { endTokens }),
  };
}

/** The end tokens within the vocabulary. A config's default `eos_token_id` may lie outside it. */
function endTokensIn(settings: Settings, vocabularySize: number): number[] {
  const [own, usual] = [GENERATION_FILE, CONFIG_FILE].map((name) => settings.read(name, endsSchema).eos_token_id);
  return [own ?? usual ?? []].flat().filter((end) => end < vocabularySize);
}

/** For a decoder: its tokenizer's padding token, or else the config's, or else an end token. This builds the tokenizer. */
export async function readPaddingId(
  folder: string,
  { paddingId }: Body,
  { endTokens = [] }: WrittenInput,
): Promise<number | undefined> {
  const { files, file } = await readTokenizerFiles(folder);
  const { padding, end } = tokenizerOf(files, file);
  return padding ?? paddingId ?? end ?? (endTokens as number[]).at(0);
}

/** The resampling filters, indexed by Pillow's constants for them. */
export const PILLOW_FILTERS = ["nearest", "lanczos", "bilinear", "bicubic"] as const;
const perChannel = z.union([z.number(), z.array(z.number())]).nullish();

const processorSchema = z.object({
  image_processor_type: z
    .enum(["ViTImageProcessor", "ViTImageProcessorFast", "ViTImageProcessorPil", "ViTFeatureExtractor"])
    .nullish(),
  feature_extractor_type: z.literal("ViTFeatureExtractor").nullish(),
  size: z.union([count, z.object({ height: count, width: count }), z.tuple([count, count])]).nullish(),
  resample: z.literal([0, 1, 2, 3]).default(2),
  do_rescale: z.boolean().default(true),
  rescale_factor: z
    .number()
    .positive()
    .default(1 / 255),
  do_normalize: z.boolean().default(true),
  image_mean: perChannel,
  image_std: perChannel,
  do_center_crop: absent("a crop after resizing"),
  do_pad: absent("padding after resizing"),
});

export function imageInput(settings: Settings, { size, channels }: InputOf<"image">): WrittenInput {
  if (!settings.has(PROCESSOR_FILE))
    settings.note(PROCESSOR_FILE, "no such file, so pixels are scaled to run from -1 to 1, as ViT's usually are");
  const config = settings.read(PROCESSOR_FILE, processorSchema);
  const given = typeof config.size === "number" ? [config.size, config.size] : Object.values(config.size ?? size);
  if (given.join() !== size.join())
    throw settings.error(PROCESSOR_FILE, `size: expected the model's ${size.join(" × ")}, found ${given.join(" × ")}`);

  // The input always divides pixels by 255, so another factor goes into the mean and the deviation.
  const scale = 255 * (config.do_rescale ? config.rescale_factor : 1);
  const scaled = (values: number | number[]): number | number[] =>
    Array.isArray(values) ? values.map((value) => value / scale) : values / scale;
  return {
    type: "image",
    size,
    channels,
    fit: "stretch",
    resample: PILLOW_FILTERS[config.resample],
    mean: scaled(config.do_normalize ? (config.image_mean ?? 0.5) : 0),
    deviation: scaled(config.do_normalize ? (config.image_std ?? 0.5) : 1),
  };
}
