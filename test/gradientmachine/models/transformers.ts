import { classes, dense, frames, type Model, typedWords, words } from "../support.js";

const llama3 = { type: "llama3", factor: 4, lowFrequencyFactor: 1, highFrequencyFactor: 4, originalLength: 16 };

export const models: Record<string, Model> = {
  "a decoder with rotary positions, scored on completions": {
    inputs: { label: typedWords(3) },
    layers: {
      embed: { type: "embedding", size: 3 },
      types: { type: "tokenTypes", input: "label", size: 3 },
      both: { type: "add", input: ["embed", "types"] },
      norm: { type: "rmsNorm", epsilon: 0.1 },
      attention: {
        type: "selfAttention",
        heads: 2,
        keyHeads: 1,
        headSize: 4,
        causal: true,
        bias: ["query", "value"],
        rotary: { base: 10, scaling: llama3 },
      },
      mlp: { type: "gatedFeedForward", size: 2, bias: true },
      before: { type: "delay" },
      out: { type: "fc", size: 3 },
    },
    cost: { type: "crossEntropy", label: "label", classWeights: [1, 0.25, 3] },
  },
  "patches as tokens": {
    inputs: { x: dense(2, 5, 4), label: classes(2) },
    layers: {
      patches: { type: "patches", size: 2, features: 2, classToken: true },
      places: { type: "positions", learned: 5 },
      attention: { type: "selfAttention", bias: false },
      first: { type: "sequencePool", mode: "first" },
    },
    cost: "crossEntropy",
  },
  "adapters on every kind of projection": {
    inputs: { words: words(3), x: frames(2), label: frames(2) },
    layers: {
      embed: { type: "embedding", input: "words", size: 2 },
      own: { type: "selfAttention", input: "x", heads: 2, keyHeads: 1 },
      across: { type: "crossAttention", input: ["own", "embed"] },
      additive: { type: "attention", input: ["own", "embed"], size: 2 },
      mlp: { type: "gatedFeedForward", input: "across", size: 2 },
      hidden: { type: "fc", input: ["mlp", "additive"], size: 2 },
      out: { type: "fc", input: ["hidden", "own"], size: 2 },
    },
    lora: {
      rank: 2,
      alpha: 0.5,
      dropout: 0.2,
      targets: ["own.query", "own.value", "own.output", "across.value", "additive.key", "*.up_proj", "hidden"],
      train: ["out"],
    },
    cost: "squaredError",
  },
};
