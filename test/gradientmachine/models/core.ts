import { classes, dense, type Model } from "../support.js";

const POOLS = ["max", "mean", "sum", "first", "last"];

/** A layer with no weights follows one that has some, whose gradient must pass through it. */
export const models: Record<string, Model> = {
  "fc, add and dropout": {
    inputs: { x: dense(3), label: classes(3) },
    layers: {
      first: { type: "fc", size: 5, activation: "tanh" },
      second: { type: "fc", size: 5, bias: false, activation: "relu" },
      sum: { type: "add", input: ["first", "second", "first"] },
      drop: { type: "dropout", rate: 0.3 },
      out: { type: "fc", size: 3 },
    },
    cost: "crossEntropy",
  },
  "oblong convolutions, strided and padded past their size": {
    inputs: { image: { type: "dense", shape: [2, 5, 4], dtype: "uint8", divideBy: 255 }, label: dense(2, 2, 3) },
    layers: {
      first: { type: "conv", filters: 3, size: [2, 3], padding: [0, 1], activation: "sigmoid" },
      second: { type: "conv", filters: 2, size: [3, 1], stride: [2, 3], padding: 2, bias: false },
      pool: { type: "avgPool", size: [2, 1], stride: 1, activation: "softmax" },
    },
    cost: "squaredError",
  },
  "overlapping and gapped pools, joined with a vector": {
    inputs: { image: dense(1, 5, 6), extra: dense(2), label: classes(2) },
    layers: {
      conv: { type: "conv", input: "image", filters: 2, size: 1 },
      peak: { type: "maxPool", size: [3, 2], stride: [2, 1], padding: 1 },
      mean: { type: "avgPool", size: 2, stride: [1, 3], padding: [1, 0] },
      sparse: { type: "maxPool", input: "conv", size: [1, 2], stride: 3 },
      all: { type: "concat", input: ["mean", "extra", "sparse"] },
      out: { type: "fc", size: 1 },
    },
    cost: "logistic",
  },
  "batchNorm of channels and of features": {
    inputs: { image: dense(2, 3, 2), label: dense(3) },
    layers: {
      conv: { type: "conv", filters: 3, size: 2, activation: "tanh" },
      channels: { type: "batchNorm", epsilon: 0.1 },
      drop: { type: "dropout", rate: 0.2 },
      fc: { type: "fc", size: 3, activation: "softmax" },
      features: { type: "batchNorm", momentum: 1, epsilon: 0.01 },
    },
    cost: "squaredError",
  },
  "an LSTM both ways, dropout of tokens, and every pool": {
    inputs: { words: { type: "ids", below: 4 }, label: classes(2) },
    layers: {
      embed: { type: "embedding", size: 2, rows: 5 },
      drop: { type: "dropout", rate: 0.2 },
      lstm: { type: "lstm", size: 1, bidirectional: true, peepholes: true },
      ...Object.fromEntries(POOLS.map((mode) => [mode, { type: "sequencePool", input: "lstm", mode }])),
      all: { type: "concat", input: POOLS },
      out: { type: "fc", size: 1 },
    },
    cost: "logistic",
  },
  "a GRU in reverse under an RNN, beside ids in slots": {
    inputs: { words: { type: "ids", below: 3 }, slots: { type: "ids", below: 2, count: 3 }, label: dense(5) },
    layers: {
      embed: { type: "embedding", input: "words", size: 4 },
      norm: { type: "batchNorm", epsilon: 0.1 },
      gru: { type: "gru", size: 2, reverse: true },
      rnn: { type: "rnn", size: 2, bias: false },
      last: { type: "sequencePool", mode: "last" },
      fixed: { type: "embedding", input: "slots", size: 1 },
      all: { type: "concat", input: ["last", "fixed"] },
    },
    cost: "squaredError",
  },
};
