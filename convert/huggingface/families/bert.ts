// BERT (Devlin and others, 2019): an encoder with a norm after each sum.

import { z } from "zod";
import type { Body, Family } from "./family.js";
import { activation, count, epsilon, joinedProjections, only, padTokenId, rate, wordEmbeddingOf } from "./family.js";

const configSchema = z.object({
  vocab_size: count.default(30522),
  hidden_size: count.default(768),
  num_hidden_layers: count.default(12),
  num_attention_heads: count.default(12),
  intermediate_size: count.default(3072),
  max_position_embeddings: count.default(512),
  type_vocab_size: count.default(2),
  layer_norm_eps: epsilon.default(1e-12),
  hidden_act: activation("gelu"),
  hidden_dropout_prob: rate.default(0.1),
  attention_probs_dropout_prob: rate.default(0.1),
  classifier_dropout: rate.nullish(),
  pad_token_id: padTokenId(0),
  position_embedding_type: only("absolute"),
  is_decoder: only(false),
});

function bodyOf(config: z.output<typeof configSchema>): Body {
  const size = config.hidden_size;
  const norm = { type: "layerNorm", epsilon: config.layer_norm_eps };
  const dropout = { type: "dropout", rate: config.hidden_dropout_prob };
  const stored = "encoder.layer.*";
  const projections = ["query", "key", "value"].map((name) => `${stored}.attention.self.${name}`);
  return {
    prefix: "bert.",
    input: { name: "text", vocabularySize: config.vocab_size, positions: config.max_position_embeddings },
    size,
    block: {
      attention: {
        type: "selfAttention",
        heads: config.num_attention_heads,
        dropout: config.attention_probs_dropout_prob,
      },
      drop1: dropout,
      sum1: { type: "add", input: ["input", "drop1"] },
      norm1: norm,
      up: { type: "fc", size: config.intermediate_size, activation: config.hidden_act },
      down: { type: "fc", size },
      drop2: dropout,
      sum2: { type: "add", input: ["norm1", "drop2"] },
      norm2: norm,
    },
    layers: {
      words: wordEmbeddingOf(config),
      positions: { type: "positions", learned: config.max_position_embeddings },
      types: { type: "tokenTypes", input: "input", size, rows: config.type_vocab_size },
      sum: { type: "add", input: ["positions", "types"] },
      norm,
      drop: dropout,
      layers: { type: "block", block: "layer", repeat: config.num_hidden_layers },
    },
    names: {
      words: "embeddings.word_embeddings",
      positions: "embeddings.position_embeddings",
      types: "embeddings.token_type_embeddings",
      norm: "embeddings.LayerNorm",
      ...joinedProjections("layers.*.attention", projections, true),
      "layers.*.attention.out_proj": `${stored}.attention.output.dense`,
      "layers.*.norm1": `${stored}.attention.output.LayerNorm`,
      "layers.*.up": `${stored}.intermediate.dense`,
      "layers.*.down": `${stored}.output.dense`,
      "layers.*.norm2": `${stored}.output.LayerNorm`,
    },
    poolerSize: size,
    targets: ["query", "value"],
    classifier: {
      layers: () => ({
        first: { type: "sequencePool", mode: "first" },
        pooler: { type: "fc", size, activation: "tanh" },
        drop: { type: "dropout", rate: config.classifier_dropout ?? config.hidden_dropout_prob },
      }),
      names: { pooler: "pooler.dense" },
      name: "classifier",
      bias: true,
    },
  };
}

export const bert: Family = {
  architectures: {
    BertModel: "body",
    BertForMaskedLM: "body",
    BertForPreTraining: "body",
    BertForSequenceClassification: "classifier",
  },
  schema: configSchema.transform(bodyOf),
};
