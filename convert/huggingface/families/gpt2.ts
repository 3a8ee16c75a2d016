// GPT-2 (Radford and others, 2019): a decoder with learned positions, whose files hold matrices as [in, out].

import { z } from "zod";
import {
  activation,
  type Body,
  count,
  decoderClassifier,
  epsilon,
  type Family,
  only,
  padTokenId,
  rate,
} from "./family.js";

const configSchema = z.object({
  vocab_size: count.default(50257),
  n_embd: count.default(768),
  n_layer: count.default(12),
  n_head: count.default(12),
  n_positions: count.default(1024),
  n_inner: count.nullish(),
  layer_norm_epsilon: epsilon.default(1e-5),
  activation_function: activation("gelu_new"),
  embd_pdrop: rate.default(0.1),
  attn_pdrop: rate.default(0.1),
  resid_pdrop: rate.default(0.1),
  tie_word_embeddings: z.boolean().default(true),
  pad_token_id: padTokenId(null),
  is_causal: only(true),
  scale_attn_weights: only(true),
  scale_attn_by_inverse_layer_idx: only(false),
});

function bodyOf(config: z.output<typeof configSchema>): Body {
  const size = config.n_embd;
  const norm = { type: "layerNorm", epsilon: config.layer_norm_epsilon };
  const dropout = { type: "dropout", rate: config.resid_pdrop };
  return {
    prefix: "transformer.",
    input: { name: "text", vocabularySize: config.vocab_size, positions: config.n_positions },
    size,
    block: {
      norm1: norm,
      attention: { type: "selfAttention", heads: config.n_head, causal: true, dropout: config.attn_pdrop },
      drop1: dropout,
      sum1: { type: "add", input: ["input", "drop1"] },
      norm2: norm,
      up: { type: "fc", size: config.n_inner ?? 4 * size, activation: config.activation_function },
      down: { type: "fc", size },
      drop2: dropout,
      sum2: { type: "add", input: ["sum1", "drop2"] },
    },
    layers: {
      words: { type: "embedding", size, rows: config.vocab_size },
      positions: { type: "positions", learned: config.n_positions },
      drop: { type: "dropout", rate: config.embd_pdrop },
      layers: { type: "block", block: "layer", repeat: config.n_layer },
      norm,
    },
    names: {
      words: "wte",
      positions: "wpe",
      "layers.*.norm1": "h.*.ln_1",
      "layers.*.attention.in_proj_weight": { from: "h.*.attn.c_attn.weight", transpose: true },
      "layers.*.attention.in_proj_bias": "h.*.attn.c_attn.bias",
      "layers.*.attention.out_proj": { from: "h.*.attn.c_proj", transpose: true },
      "layers.*.norm2": "h.*.ln_2",
      "layers.*.up": { from: "h.*.mlp.c_fc", transpose: true },
      "layers.*.down": { from: "h.*.mlp.c_proj", transpose: true },
      norm: "ln_f",
    },
    targets: ["query", "key", "value"],
    paddingId: config.pad_token_id,
    classifier: decoderClassifier,
    language: { isTied: config.tie_word_embeddings },
  };
}

export const gpt2: Family = {
  architectures: { GPT2Model: "body", GPT2ForSequenceClassification: "classifier", GPT2LMHeadModel: "language" },
  schema: configSchema.transform(bodyOf),
};
