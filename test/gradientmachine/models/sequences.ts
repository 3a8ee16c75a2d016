import { classes, dense, frames, type Model, tags, words } from "../support.js";

const embed = { type: "embedding", input: "words", size: 2 };

export const models: Record<string, Model> = {
  "layers that look along a sequence": {
    inputs: { words: words(4), row: dense(2), label: tags(3) },
    layers: {
      embed,
      waves: { type: "positions" },
      places: { type: "positions", learned: 4 },
      late: { type: "delay", by: 2 },
      near: { type: "context", input: "places", offsets: [-1, 0, 2] },
      centred: { type: "conv1d", filters: 2, size: 2, dilation: 3 },
      causal: { type: "conv1d", filters: 2, size: 3, causal: true, bias: false },
      shares: { type: "sequenceSoftmax" },
      own: { type: "scaleShift", input: "row", perChannel: true },
      spread: { type: "expand", input: ["own", "words"] },
      final: { type: "lastToken", input: ["places", "words"], paddingId: 1 },
      all: { type: "concat", input: ["late", "centred", "shares", "spread", "own", "final"] },
      out: { type: "fc", size: 3 },
    },
    cost: { type: "crossEntropy", label: "label", classWeights: [1, 0.25, 3] },
  },
  "a repeated block of causal attention, with tied weights": {
    inputs: { label: words(3) },
    blocks: {
      attend: {
        defaults: { heads: 1 },
        layers: {
          attention: { type: "selfAttention", heads: "$heads", causal: true, dropout: 0.2 },
          sum: { type: "add", input: ["input", "attention"] },
        },
      },
    },
    layers: {
      embed: { type: "embedding", size: 4 },
      before: { type: "delay" },
      stack: { type: "block", block: "attend", with: { heads: 2 }, repeat: 2, activation: "tanh" },
      out: { type: "fc", size: 3, bias: false },
    },
    parameters: { "out.weight": { sameAs: "embed.weight" }, "stack.0.attention.out_proj": { frozen: true } },
    cost: "crossEntropy",
  },
  "a decoder that attends, in a recurrent group": {
    inputs: { words: words(3), x: frames(2), label: frames(2) },
    layers: {
      embed: { ...embed, activation: "exponential" },
      summary: { type: "sequencePool", mode: "mean" },
      decoder: {
        type: "recurrentGroup",
        input: "x",
        memories: { state: { of: "gru", size: 2, start: "summary" } },
        step: {
          seen: { type: "attention", input: ["state", "embed"], size: 3 },
          both: { type: "concat", input: ["x", "seen", "summary"] },
          gru: { type: "gruStep", input: ["both", "state"] },
        },
      },
      across: { type: "crossAttention", input: ["decoder", "embed"], bias: false },
      out: { type: "add", input: ["decoder", "across"] },
    },
    cost: { type: "huber", label: "label", delta: 0.5 },
  },
  "a group of two cells in reverse": {
    inputs: { x: frames(2), label: classes(2) },
    layers: {
      group: {
        type: "recurrentGroup",
        reverse: true,
        memories: { h: { of: "lstm", size: 1 }, c: { of: "lstm.cell", size: 1 }, r: { of: "rnn", size: 1 } },
        step: { lstm: { type: "lstmStep", input: ["x", "h", "c"] }, rnn: { type: "rnnStep", input: ["lstm", "r"] } },
      },
      first: { type: "sequencePool", mode: "first" },
    },
    cost: "modifiedHuber",
  },
};
