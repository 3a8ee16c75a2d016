// The job's `generate` for a checkpoint: how transformers' `generate` would choose its tokens.

import { z } from "zod";
import { CONFIG_FILE, GENERATION_FILE } from "../../checkpoint/index.js";
import { type GenerationOptions, generationSchema } from "../../gradientmachine/index.js";
import type { Settings } from "./settings.js";

export interface Generation {
  readonly options: Partial<GenerationOptions>;
  /** Lines for the user: that the model samples, and the settings that it does not apply. */
  readonly notes: readonly string[];
}

/** The option for each setting that scull implements, besides `do_sample`. */
const OPTIONS: Readonly<Record<string, keyof GenerationOptions>> = {
  num_beams: "beam",
  length_penalty: "lengthPenalty",
  temperature: "temperature",
  top_k: "topK",
  top_p: "topP",
  max_new_tokens: "maxLength",
};

/** transformers' defaults for sampling. */
const SAMPLING = { temperature: 1, topK: 50 };

/** The value at which each of these settings does nothing. They are also the others that a config.json may hold. */
const NEUTRAL: Readonly<Record<string, unknown>> = {
  max_length: null,
  min_length: 0,
  early_stopping: false,
  num_beam_groups: 1,
  diversity_penalty: 0,
  typical_p: 1,
  repetition_penalty: 1,
  no_repeat_ngram_size: 0,
  num_return_sequences: 1,
  remove_invalid_values: false,
  bad_words_ids: null,
  forced_bos_token_id: null,
  forced_eos_token_id: null,
  exponential_decay_length_penalty: null,
  suppress_tokens: null,
  begin_suppress_tokens: null,
};

/** The keys that change no token, and the end tokens, which the input has. */
const INERT = /^(_|transformers_version$|use_cache$|cache_|output_|return_dict|(bos|eos|pad)_token_id$)/;

const configSchema = z.looseObject({ do_sample: z.boolean().nullish() });

/** A folder that has no generation config may have such settings in its model's config. */
export function generationIn(settings: Settings): Generation {
  const file = settings.has(GENERATION_FILE) ? GENERATION_FILE : CONFIG_FILE;
  const { do_sample: samples, ...config } = settings.read(file, configSchema);
  const isSetting = (key: string): boolean =>
    file === GENERATION_FILE ? !INERT.test(key) : Object.hasOwn(OPTIONS, key) || Object.hasOwn(NEUTRAL, key);
  const options: Partial<GenerationOptions> = { beam: 1, ...(samples && SAMPLING) };
  const unapplied: string[] = [];
  for (const [key, value] of Object.entries(config)) {
    if (!isSetting(key) || value === null || value === NEUTRAL[key]) continue;
    // transformers does not use these either.
    if ((key === "temperature" && !samples) || (key === "max_length" && config.max_new_tokens)) continue;
    const option = Object.hasOwn(OPTIONS, key) ? OPTIONS[key] : undefined;
    const isBeamSampling = samples && option === "beam" && value !== 1;
    if (option && !isBeamSampling && generationSchema.shape[option].safeParse(value).success)
      options[option] = value as number;
    else unapplied.push(`${key} ${JSON.stringify(value)}`);
  }
  const notes = [
    options.temperature ? "the model samples its tokens, as do_sample says; --temperature 0 makes it greedy" : [],
    options.beam! > 1 ? "a sequence that ends leaves the beam one narrower, so transformers may find another" : [],
    unapplied.length > 0 ? `scull does not apply ${unapplied.join(", ")}, so transformers may give other text` : [],
  ];
  return { options, notes: notes.flat().map((note) => settings.about(file, note)) };
}
