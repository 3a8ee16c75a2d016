// Reads what a Hugging Face folder says of its model, and none of its weights.

import { z } from "zod";
import { CONFIG_FILE, listHuggingFaceTensors, readSettingsFiles } from "../../checkpoint/index.js";
import { bert } from "./families/bert.js";
import { absent, type Body, type Family, only } from "./families/family.js";
import { gpt2 } from "./families/gpt2.js";
import { llama, qwen2 } from "./families/llama.js";
import { vit } from "./families/vit.js";
import { type Generation, generationIn } from "./generation.js";
import { type Head, headIn } from "./heads.js";
import { imageInput, textInput, type WrittenInput } from "./inputs.js";
import { Settings } from "./settings.js";

const families = { bert, gpt2, llama, qwen2, vit } satisfies Record<string, Family>;
export type FamilyName = keyof typeof families;

const familySchema = z.object({
  model_type: z.custom<FamilyName>((name) => typeof name === "string" && Object.hasOwn(families, name), {
    error: ({ input }) =>
      `expected one of ${Object.keys(families).join(", ")}, found ${JSON.stringify(input) ?? "nothing"}. ` +
      'Any other needs a job of its own: see "Another family" in docs/pretrained.md',
  }),
  auto_map: absent("a model whose code comes with its folder"),
  quantization_config: absent("quantized weights"),
  pruned_heads: absent("pruned heads"),
  per_layer_config: absent("settings that differ between layers"),
  add_cross_attention: only(false),
});

/** What a checkpoint's settings alone say. */
export interface Architecture {
  readonly family: FamilyName;
  readonly body: Body;
  /** The checkpoint's own. One with none that scull can use gives vectors. */
  readonly head: Head;
}

export interface Pretrained extends Architecture {
  readonly folder: string;
  /** The job's input, which is named `body.input.name`. */
  readonly input: WrittenInput;
  /** For a decoder. */
  readonly generation?: Generation;
  /** The names of the folder's tensors. */
  readonly tensors: readonly string[];
  /** Whether all its matrices are stored as bf16, so that keeping them in 16 bits loses nothing. */
  readonly isBf16: boolean;
  readonly notes: readonly string[];
}

function architectureIn(settings: Settings): Architecture {
  const { model_type: family } = settings.read(CONFIG_FILE, familySchema);
  const body = settings.read(CONFIG_FILE, families[family].schema);
  return { family, body, head: headIn(settings, families[family], body) };
}

/** For the `pretrained.files` of a model's metadata. `source` names them in errors. */
export const architectureOf = (source: string, files: Readonly<Record<string, string>>): Architecture =>
  architectureIn(new Settings(source, files));

/** transformers' class for a family's model with this head. */
export function classNameOf(family: FamilyName, { type }: Head): string {
  const kind = { classes: "classifier", numbers: "classifier", vectors: "body", nextToken: "language" }[type];
  const { architectures }: Family = families[family];
  return Object.keys(architectures).find((name) => architectures[name] === kind)!;
}

/** Refuses a folder whose weights cannot be opened, or that has a setting which scull does not implement. */
export async function readPretrained(folder: string): Promise<Pretrained> {
  const stored = await listHuggingFaceTensors(folder);
  const floats = [...stored.values()].filter(({ dtype }) => dtype.includes("F"));
  const isBf16 = floats.every(({ dtype, shape }) => dtype === "BF16" || shape.length < 2);
  const settings = new Settings(folder, await readSettingsFiles(folder));
  if (!settings.has(CONFIG_FILE)) throw settings.error(CONFIG_FILE, "no such file");
  const architecture = architectureIn(settings);
  const { body } = architecture;
  const input =
    body.input.name === "text"
      ? await textInput(settings, body.input, body.language !== undefined)
      : imageInput(settings, body.input);
  const generation = body.language && generationIn(settings);
  const tensors = [...stored.keys()];
  return { ...architecture, folder, input, generation, tensors, isBf16, notes: settings.notes };
}
