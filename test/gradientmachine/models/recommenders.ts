import { classes, dense, frames, type Model, words } from "../support.js";

const ids = (count: number) => ({ type: "ids", below: 3, count }) as const;
const vectors = (input: string | string[], more = {}) => ({ type: "embedding", input, size: 2, ...more });
const levels = { ...dense(2), transform: { type: "quantile", quantiles: [], extrapolates: false } } as const;

export const models: Record<string, Model> = {
  "fields, and experts for two tasks": {
    inputs: { slots: ids(2), shares: dense(2), levels, label: classes(2), kind: classes(5) },
    layers: {
      slotVectors: vectors(["slots", "shares"]),
      levelVectors: { type: "piecewiseLinear", input: "levels", size: 2, bins: 3 },
      sum: { type: "fm", input: ["slotVectors", "levelVectors"] },
      pairs: { type: "dotInteraction", input: ["slotVectors", "levelVectors"] },
      crossed: { type: "cross", input: ["sum", "pairs"], rank: 1 },
      experts: { type: "mixtureOfExperts", experts: 2, size: 5, tasks: ["a", "b"] },
      first: { type: "slice", input: "experts.a", size: 1 },
      second: { type: "slice", input: "experts.b", start: 4 },
      both: { type: "logitProduct", input: ["first", "second"] },
    },
    cost: [
      { type: "logistic", label: "label" },
      { type: "crossEntropy", input: "experts.b", label: "kind", labelSmoothing: 0.2 },
    ],
  },
  "retrieval in groups of rows, from a history": {
    inputs: { history: frames(2), wish: dense(2), item: ids(1) },
    layers: {
      query: { type: "targetAttention", input: ["wish", "history"], size: 2 },
      candidate: vectors("item"),
    },
    cost: { type: "inBatchSoftmax", input: ["query", "candidate"], item: "item", group: 3, temperature: 0.5 },
  },
  "retrieval of the next token": {
    inputs: { items: words(4) },
    layers: { candidate: vectors("items"), query: { type: "scaleShift", perChannel: true } },
    cost: { type: "inBatchSoftmax", input: ["query", "candidate"], item: "items", group: 2 },
  },
};
