// Llama (Touvron and others, 2023), and Qwen2, which differs in its biases: decoders with rotary positions.

import { z } from "zod";
import { isMapping } from "../../../util/index.js";
import type { Body, Family } from "./family.js";
import {
  activation,
  count,
  decoderClassifier,
  epsilon,
  joinedProjections,
  only,
  padTokenId,
  rate,
  wordEmbeddingOf,
} from "./family.js";

const positive = z.number().positive();
const ropeShape = { rope_theta: positive.optional(), partial_rotary_factor: only(1) };

/** Old files say `type` for `rope_type`. */
const ropeSchema = z
  .preprocess(
    (rope) => (isMapping(rope) ? { ...rope, rope_type: rope.rope_type ?? rope.type ?? "default" } : rope),
    z.discriminatedUnion("rope_type", [
      z.object({ rope_type: z.literal("default"), ...ropeShape }),
      z.object({
        rope_type: z.literal("llama3"),
        ...ropeShape,
        factor: positive,
        low_freq_factor: positive,
        high_freq_factor: positive,
        original_max_position_embeddings: count,
      }),
    ]),
  )
  .nullish();

const commonSchema = z.object({
  hidden_size: count.default(4096),
  num_hidden_layers: count.default(32),
  num_attention_heads: count.default(32),
  head_dim: count.nullish(),
  rms_norm_eps: epsilon.default(1e-6),
  hidden_act: activation("silu"),
  attention_dropout: rate.default(0),
  tie_word_embeddings: z.boolean().default(false),
  pad_token_id: padTokenId(null),
  is_causal: only(true),
  // Version 4 of transformers writes `rope_theta` and `rope_scaling`, and version 5 puts both in `rope_parameters`.
  ...ropeShape,
  rope_scaling: ropeSchema,
  rope_parameters: ropeSchema,
});

const llamaSchema = commonSchema.extend({
  vocab_size: count.default(32000),
  intermediate_size: count.default(11008),
  max_position_embeddings: count.default(2048),
  num_key_value_heads: count.nullish(),
  attention_bias: z.boolean().default(false),
  mlp_bias: z.boolean().default(false),
});

const qwen2Schema = commonSchema.extend({
  vocab_size: count.default(151936),
  intermediate_size: count.default(22016),
  max_position_embeddings: count.default(32768),
  num_key_value_heads: count.nullable().default(32),
  use_sliding_window: only(false),
  layer_types: z.array(only("full_attention")).nullish(),
});

type Config = Omit<z.output<typeof llamaSchema>, "attention_bias" | "mlp_bias">;

function rotaryOf(config: Config): object {
  const rope = config.rope_scaling ?? config.rope_parameters;
  const base = rope?.rope_theta ?? config.rope_theta ?? 10_000;
  if (rope?.rope_type !== "llama3") return { base };
  const scaling = {
    type: "llama3",
    factor: rope.factor,
    lowFrequencyFactor: rope.low_freq_factor,
    highFrequencyFactor: rope.high_freq_factor,
    originalLength: rope.original_max_position_embeddings,
  };
  return { base, scaling };
}

function bodyOf(config: Config, attentionBias: boolean | string[], mlpBias: boolean): Body {
  const size = config.hidden_size;
  const heads = config.num_attention_heads;
  const keyHeads = config.num_key_value_heads ?? heads;
  const headSize = config.head_dim ?? Math.floor(size / heads);
  const norm = { type: "rmsNorm", epsilon: config.rms_norm_eps };
  const projections = ["q", "k", "v"].map((name) => `layers.*.self_attn.${name}_proj`);
  const rows = [heads, keyHeads, keyHeads].map((some) => some * headSize);
  return {
    prefix: "model.",
    input: { name: "text", vocabularySize: config.vocab_size, positions: config.max_position_embeddings },
    size,
    block: {
      norm1: norm,
      attention: {
        type: "selfAttention",
        heads,
        keyHeads,
        headSize,
        causal: true,
        bias: attentionBias,
        dropout: config.attention_dropout,
        rotary: rotaryOf(config),
      },
      sum1: { type: "add", input: ["input", "attention"] },
      norm2: norm,
      mlp: { type: "gatedFeedForward", size: config.intermediate_size, gate: config.hidden_act, bias: mlpBias },
      sum2: { type: "add", input: ["sum1", "mlp"] },
    },
    layers: {
      words: wordEmbeddingOf(config),
      layers: { type: "block", block: "layer", repeat: config.num_hidden_layers },
      norm,
    },
    names: {
      words: "embed_tokens",
      "layers.*.norm1": "layers.*.input_layernorm",
      ...joinedProjections("layers.*.attention", projections, attentionBias !== false, rows),
      "layers.*.attention.out_proj": "layers.*.self_attn.o_proj",
      "layers.*.norm2": "layers.*.post_attention_layernorm",
      "layers.*.mlp": "layers.*.mlp",
      norm: "norm",
    },
    targets: ["query", "value"],
    paddingId: config.pad_token_id,
    classifier: decoderClassifier,
    language: { isTied: config.tie_word_embeddings },
  };
}

export const llama: Family = {
  architectures: { LlamaModel: "body", LlamaForSequenceClassification: "classifier", LlamaForCausalLM: "language" },
  schema: llamaSchema.transform((config) => bodyOf(config, config.attention_bias, config.mlp_bias)),
};

export const qwen2: Family = {
  architectures: { Qwen2Model: "body", Qwen2ForSequenceClassification: "classifier", Qwen2ForCausalLM: "language" },
  schema: qwen2Schema.transform((config) => bodyOf(config, ["query", "key", "value"], false)),
};
