// Small jobs that between them hold every layer, option, cost and kind of input that can be exported.
import { Random, range } from "../../../dist/compute/index.js";
import { activations } from "../../../dist/gradientmachine/activations.js";

type Layers = Record<string, { type: string; [option: string]: unknown }>;

/** An input's options, and a way to make up its cell. `isNew` is true of the rows that training does not see. */
type Column = [options: object, cell: (random: Random, isNew: boolean, steps: number) => unknown];

export interface Case {
  inputs: Record<string, Column>;
  layers: Layers;
  cost?: object;
  [key: string]: unknown;
}

const normals = (random: Random, count: number) => range(count).map(() => random.normal());
const pick = <T>(random: Random, items: T[]) => items[random.below(items.length)];

const dense = (...shape: number[]): Column => [
  { type: "dense", shape },
  (random) =>
    normals(
      random,
      shape.reduce((a, b) => a * b),
    ),
];
const frames = (size: number, options = {}): Column => [
  { type: "dense", shape: [size], sequence: true, ...options },
  (random, _, steps) => range(steps).map(() => normals(random, size)),
];
const oneOf = (options: object, known: unknown[], others: unknown[] = []): Column => [
  options,
  (random, isNew) => pick(random, isNew ? [...known, ...others] : known),
];
const listOf = (options: object, known: unknown[], others: unknown[] = []): Column => [
  options,
  (random, isNew, steps) => range(steps).map(() => oneOf({}, known, others)[1](random, isNew, 1)),
];
const classes = (count: number) => oneOf({ type: "class", classes: count }, range(count));
const tags = listOf({ type: "class", classes: 3, sequence: true }, range(3));
const ids = listOf({ type: "ids", sequence: true, below: 5 }, range(5));
const share: Column = [{ type: "dense" }, (random) => random.uniform()];

const TEXTS = [
  "The cat's hat",
  "",
  " CAFE\u0301 au lait, s'il vous plaît ",
  "constructor __proto__",
  "a b a b a\nb a <end>",
];
const text = (options: object) => oneOf({ type: "text", ...options }, TEXTS, ["café toString", "?!", "Ünseen cat"]);
const KEYS = [0, 7, "7.0", "007", "-3.0", "", null, "__proto__", "e\u0301", "9007199254740993", "18446744073709551615"];
const NEW_KEYS = [8, "7", "-3", "é", "toString", "9007199254740992"];

/** Each of `layers` reads `input` unless it names its own, and all of them shape the output. */
function each(input: string | string[], layers: Layers[string][], before: Layers = {}, size = 3): Layers {
  const named = Object.fromEntries(layers.map((layer, i) => [`${layer.type}${i}`, { input, ...layer }]));
  return { ...before, ...named, out: { type: "fc", input: Object.keys(named), size } };
}

const squaredError = { type: "squaredError", label: "label" };
const vectors = { a: dense(6), b: dense(6), w: dense(1), label: dense(3) };
const tokens = { x: frames(4), row: dense(4), label: frames(3) };

/** The layers that treat a vector's features as they do an image's channels. */
const BY_CHANNEL = [
  { type: "batchNorm", epsilon: 0.1 },
  { type: "layerNorm", epsilon: 0.1 },
  { type: "layerNorm", bias: false },
  { type: "rmsNorm", epsilon: 0.1 },
  { type: "localResponseNorm", size: 2, alpha: 0.5, beta: 0.6, k: 2 },
  { type: "localResponseNorm", size: 7, alpha: 0.5 },
  { type: "rowL2Norm" },
  { type: "scaleShift", perChannel: true },
  { type: "scaleShift", bias: false },
  { type: "prelu" },
  { type: "prelu", perChannel: true },
  { type: "maxout", pieces: 2 },
  { type: "slice", start: 1, size: 2 },
  { type: "slice", start: 2 },
  { type: "repeat", times: 2 },
  { type: "repeat", times: 3, each: true },
  { type: "add", bias: true, activation: "softmax" },
  { type: "dropout" },
];
const POOLS = ["maxPool", "avgPool"].flatMap((type) => [
  { type, size: 2 },
  { type, size: [3, 2], stride: [2, 1], padding: 1 },
  { type, size: [2, 3], stride: 2, ceil: true },
  { type, size: [2, 4], stride: 3, padding: 1, ceil: true },
]);
const SEQUENCE_POOLS = ["max", "mean", "sum", "first", "last"].map((mode) => ({ type: "sequencePool", mode }));

const fc = (size: number, input = "x") => ({ type: "fc", input, size });
const judged = (cost: object, size: number, label: Column, x = dense(4)): Case => ({
  inputs: { x, label },
  layers: { out: fc(size) },
  cost: { label: "label", ...cost },
});

const cases: Record<string, Case> = {
  activations: {
    inputs: { a: dense(6), label: dense(3) },
    layers: each("a", [
      ...Object.keys(activations).map((activation) => ({ type: "add", activation })),
      { type: "slopeIntercept", slope: 20, intercept: 1, activation: "brelu" },
    ]),
  },
  "features of vectors": { inputs: { a: dense(6), label: dense(3) }, layers: each("a", BY_CHANNEL) },
  "arithmetic on vectors": {
    inputs: { ...vectors, k: dense(3), choice: classes(2) },
    layers: each(
      ["a", "b"],
      [
        ...["add", "multiply", "dotProd", "l2Distance", "outProd", "concat"].map((type) => ({ type })),
        { type: "cosSim", input: ["k", "a"], size: 2, scale: 3 },
        { type: "linearComb", input: ["k", "a"] },
        { type: "convShift", input: ["a", "k"] },
        { type: "tensor", input: ["a", "k"], size: 2 },
        { type: "tensor", size: 1, bias: false },
        { type: "factorizationMachine", input: "a", factors: 3 },
        { type: "multiplex", input: ["choice", "a", "b"] },
        { type: "power", input: ["positive", "a"] },
        { type: "clip", input: "a", min: -0.5 },
        { type: "clip", input: "a", max: 0.5 },
        { type: "sumToOneNorm", input: "rectified" },
        { type: "maxId", input: "a" },
        { type: "fc", size: 2, bias: false },
      ],
      {
        positive: { type: "add", input: "w", activation: "sigmoid" },
        rectified: { type: "slice", input: "k", size: 2, activation: "relu" },
      },
    ),
  },
  "channels of images": {
    inputs: { x: dense(4, 2, 3), y: dense(4, 2, 3), w: dense(1), label: dense(3) },
    layers: each(
      "x",
      [
        ...BY_CHANNEL,
        { type: "scaling", input: ["w", "x"] },
        { type: "multiply", input: ["gate", "x", "w"] },
        { type: "multiply", input: ["column", "plane"] },
        { type: "interpolation", input: ["w", "x", "y"] },
        { type: "multiplex", input: ["w", "x", "y", "x"] },
        { type: "concat", input: ["x", "y"], flatten: false },
        { type: "transpose" },
        { type: "transpose", input: "matrix" },
        { type: "layerNorm", input: "matrix" },
      ],
      {
        matrix: { type: "reshape", input: "x", shape: [3, 8] },
        gate: { type: "fc", input: "y", size: 4, activation: "sigmoid" },
        column: { type: "reshape", input: "gate", shape: [4, 1, 1] },
        plane: { type: "slice", input: "y", size: 1 },
      },
    ),
  },
  convolutions: {
    inputs: { x: dense(4, 5, 6), label: dense(3) },
    layers: each("x", [
      { type: "conv", filters: 2, size: [2, 3], stride: [2, 1], padding: [0, 3] },
      { type: "conv", filters: 2, size: 2, dilation: [2, 1], groups: 2, bias: false },
      { type: "convTranspose", filters: 2, size: 2, stride: 2, dilation: [1, 2], groups: 2, outputPadding: [1, 0] },
      { type: "convTranspose", filters: 1, size: [3, 2], padding: [1, 0], bias: false },
      { type: "bilinearResize", size: [7, 4] },
      { type: "bilinearResize", size: [1, 8], alignCorners: true },
      { type: "pad", channels: [1, 0], height: 1, width: [0, 2], value: 0.5 },
      { type: "crop", size: [2, 3] },
      { type: "crop", size: 2, offset: [3, 0] },
      { type: "augment", size: [4, 7], padding: [0, 2] },
    ]),
  },
  pools: {
    inputs: { x: dense(2, 5, 6), label: dense(3) },
    layers: each(
      "x",
      [
        ...POOLS,
        ...["max", "mean"].flatMap((mode) => [
          { type: "globalPool", mode },
          { type: "spp", levels: 3, mode },
        ]),
        { type: "maxPool", input: "framed", size: 2 },
        { type: "avgPool", input: "bordered", size: 3 },
      ],
      { framed: { type: "pad", input: "x", height: 1, width: 1 }, bordered: { type: "pad", input: "x", height: 1 } },
    ),
  },
  "a residual net of repeated blocks": {
    inputs: { x: dense(2, 4, 4), label: classes(3) },
    blocks: {
      residual: {
        layers: {
          conv: { type: "conv", filters: 2, size: 3, padding: 1, bias: false },
          norm: { type: "batchNorm" },
          sum: { type: "add", input: ["input", "norm"] },
        },
      },
    },
    layers: {
      stack: { type: "block", block: "residual", repeat: 2, activation: "relu" },
      pool: { type: "globalPool", mode: "mean" },
      out: { type: "fc", size: 3 },
    },
    parameters: { "stack.0.conv": { frozen: true } },
    cost: { type: "crossEntropy", label: "label" },
  },
  "recurrent layers": {
    inputs: { x: tokens.x, label: tokens.label },
    layers: each(
      "x",
      [
        { type: "lstm", size: 2, bidirectional: true, peepholes: true },
        { type: "lstm", input: "below", size: 3, reverse: true, bias: false },
        { type: "gru", size: 3, reverse: true, bias: false },
        { type: "rnn", size: 2, bidirectional: true, nonlinearity: "relu" },
        { type: "rnn", size: 3, reverse: true, bias: false },
      ],
      { below: { type: "gru", input: "x", size: 2, bidirectional: true } },
    ),
  },
  "recurrent steps outside a group": {
    inputs: vectors,
    layers: each(
      ["a", "b"],
      [{ type: "rnnStep" }, { type: "gruStep" }, { type: "add", input: ["step", "step.cell"] }],
      { step: { type: "lstmStep", input: ["w", "a", "b"], peepholes: true } },
    ),
  },
  "layers that look along a sequence": {
    inputs: { ...tokens, like: ids },
    layers: each("x", [
      { type: "positions" },
      { type: "positions", learned: 5 },
      { type: "delay", by: 2 },
      { type: "context", offsets: [-1, 0, 2, 9] },
      { type: "conv1d", filters: 2, size: 2, dilation: 3 },
      { type: "conv1d", filters: 2, size: 3, causal: true, bias: false },
      { type: "sequenceSoftmax" },
      { type: "expand", input: ["row", "like"] },
      { type: "multiply", input: ["row", "x"] },
      { type: "batchNorm" },
    ]),
  },
  attention: {
    inputs: { ...tokens, other: frames(4, { maxLength: 3 }) },
    layers: each("x", [
      { type: "selfAttention", heads: 2, dropout: 0.2 },
      { type: "selfAttention", causal: true, bias: false },
      { type: "selfAttention", heads: 2, keyHeads: 1 },
      { type: "selfAttention", heads: 3, headSize: 4, bias: ["query", "value"], rotary: { base: 10 } },
      { type: "gatedFeedForward", size: 3, bias: true },
      ...["x", "row"].flatMap((query) => [
        { type: "crossAttention", input: [query, "other"], heads: 2 },
        { type: "attention", input: [query, "other"], size: 3 },
      ]),
    ]),
  },
  "patches and token types": {
    inputs: { x: dense(2, 5, 4), ids, label: dense(3) },
    layers: {
      types: { type: "tokenTypes", input: "ids", size: 2 },
      ofTypes: { type: "sequencePool", mode: "sum" },
      words: { type: "embedding", input: "ids", size: 2, paddingId: 1 },
      ofWords: { type: "lastToken", input: ["words", "ids"], paddingId: 1 },
      plain: { type: "patches", input: "x", size: [2, 1], features: 2 },
      ofPlain: { type: "sequencePool", mode: "last" },
      patches: { type: "patches", input: "x", size: 2, features: 4, classToken: true },
      places: { type: "positions", learned: 5 },
      attention: { type: "selfAttention", heads: 2 },
      first: { type: "sequencePool", mode: "first" },
      out: { type: "fc", input: ["ofTypes", "ofWords", "ofPlain", "first"], size: 3 },
    },
  },
  adapters: {
    inputs: tokens,
    layers: each("x", [
      { type: "selfAttention", heads: 2 },
      { type: "fc", input: ["x", "row"], size: 2 },
    ]),
    lora: { rank: 2, targets: ["*.query", "*.value", "fc1"], train: ["out"], bits: 16 },
    parameters: { "*.lora_B": { initializer: { type: "normal" } } },
  },
  "texts, pooled": {
    inputs: {
      words: text({}),
      spaced: text({ tokens: "spaces", lowercase: false, end: true, maxLength: 4 }),
      letters: text({ tokens: "characters", maxWords: 9 }),
      label: dense(3),
    },
    layers: each(
      "embed",
      [
        ...SEQUENCE_POOLS,
        { type: "embedding", input: "spaced", size: 2, pool: "mean", sparse: true },
        { type: "embedding", input: "letters", size: 2, pool: "sum", capacity: 64 },
      ],
      { embed: { type: "embedding", input: "words", size: 2 } },
    ),
  },
  "ids, classes and keys": {
    inputs: {
      slots: [{ type: "ids" }, (random) => [random.below(4), 3]],
      color: oneOf({ type: "class" }, ["red", "1.0", "green"]),
      flag: oneOf({ type: "class", positive: ["yes", 1], negative: "maybe" }, ["yes", "no", "+1"], ["maybe"]),
      marks: oneOf({ type: "class", multiple: true, separator: "|" }, ["a|b", "", "c"]),
      path: listOf({ type: "class", sequence: true }, ["up", "down"]),
      pair: oneOf({ type: "ids", columns: ["pair", "user"] }, KEYS, NEW_KEYS),
      shared: oneOf({ type: "ids", columns: ["shared", "user"], sharedKeys: true }, KEYS, NEW_KEYS),
      user: oneOf({ type: "ids" }, KEYS, NEW_KEYS),
      history: listOf({ type: "ids", sequence: true, maxLength: 3 }, KEYS, NEW_KEYS),
      small: oneOf({ type: "ids", keys: false }, [1, 3, 20], [2]),
      label: dense(3),
    },
    layers: each("slots", [
      { type: "embedding", size: 2, rows: 6 },
      { type: "embedding", size: 2, pool: "mean" },
      { type: "embedding", input: "color", size: 2 },
      { type: "embedding", input: "flag", size: 2 },
      { type: "embedding", input: "path", size: 2, pool: "sum" },
      { type: "embedding", input: "pair", size: 2, capacity: 256, admitAfter: 5 },
      { type: "embedding", input: "pair", size: 1, capacity: 256, pool: "sum" },
      { type: "embedding", input: "shared", size: 2, capacity: 256 },
      { type: "embedding", input: "history", size: 1, capacity: 256, pool: "mean" },
      { type: "embedding", input: "user", size: 1, capacity: 256 },
      { type: "embedding", input: "small", size: 2, capacity: 256 },
      { type: "add", input: "marks" },
    ]),
    parameters: { "embedding9.weight": { sameAs: "embedding8.weight" } },
  },
  "scaled, filled and sparse numbers": {
    inputs: {
      time: oneOf({ type: "dense", standardize: true, fill: "mean" }, [1.7e9 + 1, 1.7e9 + 5, 1.7e9 + 30, null]),
      age: oneOf({ type: "dense", columns: ["age", "bytes"], standardize: true, fill: 30 }, [20, 50, null]),
      bytes: oneOf({ type: "dense", dtype: "uint8", divideBy: 255, fill: 9 }, [0, 255, null]),
      output: frames(2, { standardize: true }),
      indexed: oneOf({ type: "sparse", indexFrom: 1 }, [{ 1: 0.5, 4: -2 }, {}, { 2: 1 }], [{ 2: 3, 9: 1 }]),
      named: oneOf({ type: "sparse" }, [{ a: 1, b: 2 }, { c: -1 }], [{ a: 2, z: 1 }]),
      wide: oneOf({ type: "sparse", columns: ["wide", "bytes"] }, [0, 2]),
      label: frames(3),
    },
    layers: {
      small: { type: "fc", input: "wide", size: 2, activation: "tanh" },
      out: { type: "fc", input: ["time", "indexed", "age", "bytes", "output", "named", "small"], size: 3 },
    },
  },
  "a linear model from a solver": {
    ...judged({ type: "logistic" }, 1, classes(2), oneOf({ type: "sparse" }, [{ 0: 1, 3: 2 }, { 1: -1 }, {}])),
    optimizer: { type: "coordinateDescent", l2: 0.1 },
  },
  "a language model with tied weights": {
    inputs: { label: ids },
    layers: { embed: { type: "embedding", size: 4 }, before: { type: "delay" }, out: { type: "fc", size: 5 } },
    parameters: { "out.weight": { sameAs: "embed.weight" } },
    cost: { type: "crossEntropy", label: "label" },
  },
  "fields and experts": {
    inputs: {
      a: oneOf({ type: "ids", below: 4 }, range(4)),
      bag: ids,
      weights: listOf({ type: "dense", sequence: true }, [0.5, 2]),
      levels: [{ type: "dense", transform: "quantile" }, (random) => [random.normal(), pick(random, [0, 0, 0.1, 7])]],
      label: dense(3),
    },
    layers: {
      one: { type: "embedding", input: "a", size: 3 },
      mean: { type: "embedding", input: ["bag", "weights"], size: 3, pool: "mean" },
      two: { type: "piecewiseLinear", input: "levels", size: 3, bins: 5 },
      ...each(
        ["one", "mean", "two"],
        [
          { type: "fm" },
          { type: "dotInteraction" },
          { type: "cross", depth: 2 },
          { type: "cross", rank: 2 },
          { type: "mixtureOfExperts", experts: 2, size: [4, 2], tasks: ["only"] },
          { type: "logitProduct", input: ["fm0", "fm0"] },
        ],
      ),
    },
  },
  "the ends of histories that may be empty": {
    inputs: {
      item: dense(3),
      seen: oneOf(
        { type: "ids", sequence: true, maxLength: 2, keep: "last" },
        ["", "a", "a b c", "c b"],
        ["z", "a b z"],
      ),
      label: dense(3),
    },
    layers: each(
      ["item", "vectors"],
      [
        { type: "targetAttention" },
        { type: "targetAttention", softmax: true },
        { type: "crossAttention" },
        ...["first", "max", "mean"].map((mode) => ({ type: "sequencePool", input: "vectors", mode })),
      ],
      { vectors: { type: "embedding", input: "seen", size: 3, capacity: 128 } },
    ),
  },
  "features that the job makes": {
    inputs: {
      price: [
        { type: "dense", transform: "log", standardize: true, fill: "mean" },
        (random) => pick(random, [null, 0.1 + 50 * random.uniform()]),
      ],
      change: [{ type: "dense", transform: "log1p" }, (random) => 30 * random.normal()],
      sizes: [{ type: "buckets", columns: ["sizes", "price"], count: 4 }, (random) => random.normal()],
      city: oneOf({ type: "ids", columns: ["city", "shop"], cross: true }, ["Oslo", "NA", "Lima"], ["Pune", null]),
      shop: oneOf({ type: "class" }, [1, "2.0"]),
      when: oneOf(
        { type: "date" },
        ["2019-03-01", "2020-02-29T13:30:00+02:00", "2019-07-04 05:00", "2019-12-31", 1.57e9, null],
        ["2031-01-01"],
      ),
      label: [{ type: "dense", transform: "quantile" }, (random) => normals(random, 3)],
    },
    layers: {
      buckets: { type: "embedding", input: "sizes", size: 2 },
      crossed: { type: "embedding", input: "city", size: 2, capacity: 128 },
      out: { type: "fc", input: ["price", "change", "buckets", "crossed", "when"], size: 3 },
    },
  },
  "a label's logarithm": judged({ type: "huber" }, 2, [
    { ...dense(2)[0], transform: "log1p", standardize: true },
    dense(2)[1],
  ]),
  "a label of times, which needs doubles": judged(
    { type: "huber" },
    1,
    oneOf({ type: "dense", standardize: true }, [1.7e9 + 1, 1.7e9 + 2, 1.7e9 + 5]),
  ),
  "some of the negatives": judged({ type: "logistic", negativesKept: 0.1 }, 1, classes(2)),
  modifiedHuber: judged({ type: "modifiedHuber" }, 1, classes(2)),
  multiLabel: judged({ type: "multiLabel" }, 1, share),
  huber: judged({ type: "huber" }, 2, dense(2)),
  smoothL1: judged({ type: "smoothL1" }, 2, dense(2)),
  nce: judged({ type: "nce" }, 3, classes(6)),
  "nce with Zipf's noise": judged({ type: "nce", noise: "zipf" }, 3, classes(6)),
  hsigmoid: judged({ type: "hsigmoid" }, 3, tags, frames(2)),
  ctc: judged({ type: "ctc" }, 3, oneOf({ type: "class", sequence: true }, ["a", "b"]), frames(2)),
  lambda: judged({ type: "lambda" }, 1, listOf({ type: "dense", sequence: true }, [0, 1, 2]), frames(2)),
  "a standardized label of tokens": judged({ type: "huber" }, 2, frames(2, { standardize: true }), frames(2)),
  "an input and a standardized mask that follow an augmented image": {
    inputs: {
      x: dense(2, 6, 5),
      depth: dense(1, 6, 5),
      label: [{ ...dense(1, 6, 5)[0], standardize: true }, dense(30)[1]],
    },
    layers: {
      vary: { type: "augment", input: "x", size: [3, 7], padding: [0, 2] },
      both: { type: "concat", input: ["vary", "depth"], flatten: false },
      out: { type: "conv", filters: 1, size: 1 },
    },
  },
  "rank, beside a cost whose layers cannot be exported": {
    inputs: { x: dense(2), y: dense(2), label: share },
    layers: { left: fc(1), right: fc(1, "y"), drawn: { type: "samplingId", input: "x" } },
    cost: [
      { type: "rank", input: ["left", "right"], label: "label" },
      { ...squaredError, input: "drawn" },
    ],
  },
};

export const models = Object.entries(cases).map(([name, { inputs, ...model }]) => {
  const random = new Random(name);
  const rows = (count: number, isNew: boolean) =>
    range(count).map((row) =>
      Object.fromEntries(
        Object.entries(inputs).map(([input, [, cell]]) => [input, cell(random, isNew, 1 + (row % 5))]),
      ),
    );
  const job = {
    data: { format: "jsonl", train: "train.jsonl" },
    inputs: Object.fromEntries(Object.entries(inputs).map(([input, [options]]) => [input, options])),
    cost: squaredError as object,
    // A few steps take every tensor away from its first value.
    optimizer: { type: "adam", learningRate: 0.02 },
    train: { passes: 3, batchSize: 40 },
    ...model,
  };
  return { name, job, train: rows(40, false), test: rows(30, true) };
});
