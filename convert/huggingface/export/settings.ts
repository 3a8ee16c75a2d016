// The files that describe an exported checkpoint: those that it began with, changed to fit the model as it is now.

import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { CONFIG_FILE, GENERATION_FILE, PROCESSOR_FILE, type RunMetadata } from "../../../checkpoint/index.js";
import { type Encoding, type InputOptions, sidesOf, tokenizerFilesOf, tokenizerOf } from "../../../data/index.js";
import type { Head } from "../heads.js";
import { PILLOW_FILTERS } from "../inputs.js";
import { classNameOf } from "../pretrained.js";
import { sentenceFilesFor } from "../sentence-transformers.js";
import { Settings } from "../settings.js";
import type { Checkpoint } from "./checkpoint.js";

type Json = Record<string, unknown>;
type TextEncoding = Extract<Encoding[string], { type: "subwords" }>;

export interface ExportedSettings {
  /** The text of each file, by its path in the folder. */
  readonly files: Record<string, string>;
  readonly notes: readonly string[];
}

export const jsonText = (value: unknown): string => `${JSON.stringify(value, null, 2)}\n`;

/** JavaScript writes 2.0 as 2, which Python reads as an int, and transformers refuses for a `repetition_penalty`. */
function withFloatsOf(original: string, text: string): string {
  const keys = new Set(Array.from(original.matchAll(/("\w+")\s*:\s*-?\d+[.eE]/g), ([, key]) => key));
  return text.replaceAll(/(?<=^ *("\w+"): )-?\d+(?=,?$)/gm, (whole, key: string) =>
    keys.has(key) ? `${whole}.0` : whole,
  );
}

export function settingsOf(
  checkpoint: Checkpoint,
  { pretrained, job, encoding }: RunMetadata<"model">,
): ExportedSettings {
  const { head, input, original, paddingId } = checkpoint;
  const options = job.inputs[input];
  const own = encoding[input];
  const tokenizerFiles = own.type === "subwords" ? tokenizerFilesOf(own) : {};
  const settings = new Settings("", { ...pretrained!.files, ...tokenizerFiles });
  const read = (name: string): Json => settings.read(name, z.record(z.string(), z.unknown()));
  const config = configOf(checkpoint, read(CONFIG_FILE));
  const values: Record<string, unknown> = { [CONFIG_FILE]: config };
  const notes: string[] = [];

  if (options.type === "image") {
    values[PROCESSOR_FILE] = processorOf(options);
    if (head.type === "vectors")
      notes.push(`transformers gives a vector for each token, which the model pools by ${head.modes.join(", ")}`);
    if (options.fit !== "stretch" || !options.resample)
      notes.push(
        "transformers stretches a photo to the model's size with Pillow, so one of another size gives other pixels " +
          `than inputs.${input} does, unless that has fit: stretch and a resample`,
      );
  } else if (own.type === "subwords" && options.type === "subwords") {
    const { maxLength } = options;
    const isDecoderClassifier = original.body.language && (head.type === "classes" || head.type === "numbers");
    const { tokens, padding } = tokenizerOf(own.files);
    if (isDecoderClassifier) config.pad_token_id = paddingId ?? null;
    if (head.type === "nextToken") values[GENERATION_FILE] = generationOf(own, config, read(GENERATION_FILE));
    else
      values["tokenizer_config.json"] = {
        ...read("tokenizer_config.json"),
        ...(maxLength && { model_max_length: maxLength }),
        ...(padding === undefined && paddingId !== undefined && tokens[paddingId] && { pad_token: tokens[paddingId] }),
      };
    if (head.type === "vectors" && !options.trim)
      notes.push(
        `sentence-transformers trims white space from a text's ends, which inputs.${input} does only with trim: true`,
      );
    if (head.type !== "vectors" && options.lowercase)
      notes.push(
        `inputs.${input} brings texts to lower case, which you must do for transformers, unless its tokenizer does`,
      );
    if (head.type === "vectors") Object.assign(values, sentenceFilesFor(head, original.body.size, options, settings));
  }
  const texts = Object.entries(values).map(
    ([name, value]) => [name, withFloatsOf(settings.files[name] ?? "", jsonText(value))] as const,
  );
  return { files: { ...tokenizerFiles, ...Object.fromEntries(texts) }, notes };
}

function configOf({ original, head, isTied }: Checkpoint, earlier: Json): Json {
  const { id2label: _labels, label2id: _ids, num_labels: _count, problem_type: _problem, ...headless } = earlier;
  return {
    // An unchanged head keeps the original labels, since the import renamed any duplicates among them.
    ...(isDeepStrictEqual(head, original.head) ? earlier : { ...headless, ...labelsOf(head) }),
    architectures: [classNameOf(original.family, head)],
    ...(head.type === "nextToken" && { tie_word_embeddings: isTied }),
    // Older versions of transformers know only the second key.
    dtype: "float32",
    torch_dtype: "float32",
  };
}

function labelsOf(head: Head): Json {
  if (head.type !== "classes" && head.type !== "numbers") return {};
  const names = head.type === "classes" ? head.classes : Array.from({ length: head.size }, (_, id) => `LABEL_${id}`);
  return {
    id2label: Object.fromEntries(names.entries()),
    label2id: Object.fromEntries(names.map((name, id) => [name, id])),
    problem_type: head.type === "numbers" ? "regression" : `${head.multiple ? "multi" : "single"}_label_classification`,
  };
}

function generationOf({ ends }: TextEncoding, { bos_token_id, pad_token_id }: Json, earlier: Json): Json {
  const { _from_model_config: _, ...kept } = earlier;
  return { bos_token_id, pad_token_id, ...kept, eos_token_id: ends.length > 1 ? ends : ends.at(0) };
}

function processorOf({
  channels,
  size,
  resample = "lanczos",
  mean = 0,
  deviation = 1,
}: InputOptions & { type: "image" }): Json {
  const [height, width] = sidesOf(size);
  const byChannel = (given: number | number[]): number[] =>
    Array.isArray(given) ? given : Array<number>(channels).fill(given);
  return {
    image_processor_type: "ViTImageProcessor",
    do_resize: true,
    size: { height, width },
    resample: PILLOW_FILTERS.indexOf(resample),
    do_rescale: true,
    rescale_factor: 1 / 255,
    do_normalize: true,
    image_mean: byChannel(mean),
    image_std: byChannel(deviation),
  };
}
