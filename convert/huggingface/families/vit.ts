// ViT (Dosovitskiy and others, 2021): an encoder of an image's patches, with a norm before each part.

import { z } from "zod";
import { sidesOf } from "../../../data/index.js";
import { activation, type Body, count, epsilon, type Family, joinedProjections, rate } from "./family.js";

const sidesSchema = z.union([count, z.tuple([count, count])]);

const configSchema = z.object({
  hidden_size: count.default(768),
  num_hidden_layers: count.default(12),
  num_attention_heads: count.default(12),
  intermediate_size: count.default(3072),
  layer_norm_eps: epsilon.default(1e-12),
  hidden_act: activation("gelu"),
  hidden_dropout_prob: rate.default(0),
  attention_probs_dropout_prob: rate.default(0),
  image_size: sidesSchema.default(224),
  patch_size: sidesSchema.default(16),
  num_channels: z.literal([1, 3]).default(3),
  pooler_output_size: count.nullish(),
  qkv_bias: z.boolean().default(true),
});

function bodyOf(config: z.output<typeof configSchema>): Body {
  const size = config.hidden_size;
  const image = sidesOf(config.image_size);
  const [down, across] = sidesOf(config.patch_size).map((side, axis) => Math.floor(image[axis] / side));
  const norm = { type: "layerNorm", epsilon: config.layer_norm_eps };
  const dropout = { type: "dropout", rate: config.hidden_dropout_prob };
  const stored = "encoder.layer.*";
  const projections = ["query", "key", "value"].map((name) => `${stored}.attention.attention.${name}`);
  return {
    prefix: "vit.",
    input: { name: "image", size: image, channels: config.num_channels },
    size,
    block: {
      norm1: norm,
      attention: {
        type: "selfAttention",
        heads: config.num_attention_heads,
        bias: config.qkv_bias || ["output"],
        dropout: config.attention_probs_dropout_prob,
      },
      drop1: dropout,
      sum1: { type: "add", input: ["input", "drop1"] },
      norm2: norm,
      up: { type: "fc", size: config.intermediate_size, activation: config.hidden_act },
      down: { type: "fc", size },
      drop2: dropout,
      sum2: { type: "add", input: ["sum1", "drop2"] },
    },
    layers: {
      patches: { type: "patches", size: config.patch_size, features: size, classToken: true },
      positions: { type: "positions", learned: down * across + 1 },
      drop: dropout,
      layers: { type: "block", block: "layer", repeat: config.num_hidden_layers },
      norm,
    },
    names: {
      patches: "embeddings.patch_embeddings.projection",
      "patches.class_token": { from: "embeddings.cls_token", dropAxes: 2 },
      "positions.weight": { from: "embeddings.position_embeddings", dropAxes: 1 },
      "layers.*.norm1": `${stored}.layernorm_before`,
      ...joinedProjections("layers.*.attention", projections, config.qkv_bias),
      "layers.*.attention.out_proj": `${stored}.attention.output.dense`,
      "layers.*.norm2": `${stored}.layernorm_after`,
      "layers.*.up": `${stored}.intermediate.dense`,
      "layers.*.down": `${stored}.output.dense`,
      norm: "layernorm",
    },
    poolerSize: config.pooler_output_size ?? size,
    targets: ["query", "value"],
    classifier: { layers: () => ({ first: { type: "sequencePool", mode: "first" } }), name: "classifier", bias: true },
  };
}

export const vit: Family = {
  architectures: { ViTModel: "body", ViTForImageClassification: "classifier" },
  schema: configSchema.transform(bodyOf),
};
