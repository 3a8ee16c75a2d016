// The time of a training step in TensorFlow.js or jax-js on WebAssembly, for a model of torch_step.py.
//   node bench/js-step.mjs FOLDER tfjs|jax MODEL [BATCH]
// The libraries are installed in FOLDER. A step is: copy the batch in, forward, backward, momentum SGD, all in f32. It prints
// a JSON line with the median of 5 runs (fewer where 5 would take over 12 s), or with an error. BATCH is a multiple of 4.
import { resolveObjectURL } from "node:buffer";
import { createRequire } from "node:module";
import { availableParallelism } from "node:os";
import { resolve } from "node:path";
import { Worker as WorkerClient } from "node:worker_threads";

const [folder, peer, name, batchSize] = process.argv.slice(2);
const load = createRequire(resolve(folder, "package.json"));

const [RATE, MOMENTUM, BUDGET_MS] = [1e-3, 0.9, 12_000];
const conv = (units, size, stride = 1, pad = 0) => ({ kind: "conv", units, size, stride, pad });
const [max, avg] = ["max", "avg"].map((kind) => (size, stride, pad = 0) => ({ kind, size, stride, pad }));
const embed = (rows, units) => ({ kind: "embed", rows, units });
const lstm = (units, sequence) => ({ kind: "lstm", units, sequence });
const dense = (...sizes) => sizes.map((units, i) => ({ kind: "dense", units, relu: i < sizes.length - 1 }));
// Images are [height, width, channels]. Neither peer has sparse gradients: ctr updates its whole table, with plain SGD.
const MODELS = {
  mlp: { shape: [256, 784], layers: dense(1024, 1024, 10) },
  lenet: { shape: [128, 28, 28, 1], layers: [conv(20, 5), max(2, 2), conv(50, 5), max(2, 2), ...dense(500, 10)] },
  smallnet: {
    shape: [128, 32, 32, 3],
    layers: [
      conv(32, 5, 1, 2),
      max(3, 2, 1),
      conv(32, 5, 1, 2),
      avg(3, 2, 1),
      conv(64, 3, 1, 1),
      avg(3, 2, 1),
      ...dense(64, 10),
    ],
  },
  alexnet: {
    shape: [128, 227, 227, 3],
    layers: [
      conv(96, 11, 4),
      max(3, 2),
      conv(256, 5, 1, 2),
      max(3, 2),
      conv(384, 3, 1, 1),
      conv(384, 3, 1, 1),
      conv(256, 3, 1, 1),
      max(3, 2),
      ...dense(4096, 4096, 1000),
    ],
  },
  lstm: { shape: [64, 100], layers: [embed(30000, 128), lstm(512, true), lstm(512, false), ...dense(2)] },
  ctr: { shape: [4096, 26], layers: [embed(4_000_000, 16), ...dense(400, 400, 400, 2)], plain: true },
};
const product = (sizes) => sizes.reduce((a, b) => a * b, 1);
const random = (Type, count, low, high) => new Type(count).map(() => low + Math.random() * (high - low));

// Each peer gives back train(steps), which takes that many steps, waits for the device and returns the last loss.
async function tfjs({ shape, layers, plain }, batch, labels) {
  const [tf, tfl] = [load("@tensorflow/tfjs-core"), load("@tensorflow/tfjs-layers")];
  load("@tensorflow/tfjs-backend-wasm");
  tf.enableProdMode();
  if (!(await tf.setBackend("wasm"))) throw new Error("no wasm back end");
  const pool = (l) => ({ poolSize: l.size, strides: l.stride, padding: l.pad ? "same" : "valid" });
  const make = {
    conv: (l) => tfl.layers.conv2d({ ...pool(l), filters: l.units, kernelSize: l.size, activation: "relu" }),
    max: (l) => tfl.layers.maxPooling2d(pool(l)),
    avg: (l) => tfl.layers.averagePooling2d(pool(l)),
    embed: (l) => tfl.layers.embedding({ inputDim: l.rows, outputDim: l.units }),
    lstm: (l) =>
      tfl.layers.lstm({
        units: l.units,
        returnSequences: l.sequence,
        recurrentActivation: "sigmoid",
        recurrentInitializer: "glorotUniform",
      }),
    dense: (l) => tfl.layers.dense({ units: l.units, activation: l.relu ? "relu" : "linear" }),
  };
  const inputs = tfl.input({ shape: shape.slice(1), dtype: layers[0].rows ? "int32" : "float32" });
  const flat = (x) => (x.shape.length > 2 ? tfl.layers.flatten().apply(x) : x);
  const outputs = layers.reduce((x, l) => make[l.kind](l).apply(l.kind === "dense" ? flat(x) : x), inputs);
  const model = tfl.model({ inputs, outputs }),
    targets = tf.cast(tf.oneHot(labels, layers.at(-1).units), "float32");
  const optimizer = plain ? tf.train.sgd(RATE) : tf.train.momentum(RATE, MOMENTUM);
  const step = () =>
    tf.tidy(() => {
      const raw = tf.tensor(batch, shape); // Bytes are widened to int32 on the host: there is no 8-bit type.
      const x = batch instanceof Uint8Array ? tf.mul(tf.cast(raw, "float32"), 1 / 255) : raw;
      return optimizer.minimize(() => tf.losses.softmaxCrossEntropy(targets, model.apply(x, { training: true })), true);
    });
  return async (steps) => {
    for (let i = 1; i < steps; i++) step().dispose();
    const loss = step(); // Its read is queued behind the update.
    return (await loss.data().finally(() => loss.dispose()))[0];
  };
}

async function jax({ shape, layers, plain }, batch, labels) {
  globalThis.Worker ??= WebWorker;
  const { blockUntilReady, defaultDevice, init, jit, lax, nn, numpy: np, tree, valueAndGrad } = load("@jax-js/jax");
  if (!(await init("wasm")).includes("wasm")) throw new Error("no wasm back end");
  defaultDevice("wasm");
  const uniform = (dims, bound) => np.array(random(Float32Array, product(dims), -bound, bound), { shape: dims });
  const affine = (dims, fanIn, units) => [uniform(dims, fanIn ** -0.5), uniform([units], fanIn ** -0.5)];
  const [count, ...input] = shape.length === 4 ? [shape[0], shape[3], shape[1], shape[2]] : shape; // Channels first.
  let dims = input;
  const weights = layers.map(({ kind, units, rows, size, stride, pad, sequence }) => {
    const from = dims;
    if (size) dims = [units ?? from[0], ...from.slice(1).map((n) => Math.floor((n + 2 * pad - size) / stride) + 1)];
    else dims = rows || sequence ? [from[0], units] : [units];
    if (kind === "conv") return affine([units, from[0], size, size], from[0] * size * size, units);
    if (kind === "lstm")
      return [...affine([from[1], 4 * units], units, 4 * units), uniform([units, 4 * units], units ** -0.5)];
    if (kind === "dense") return affine([product(from), units], product(from), units);
    return rows ? [uniform([rows, units], 1)] : [];
  });
  const pool =
    (reduce) =>
    (x, _, { size, stride, pad }) =>
      lax.reduceWindow(
        pad
          ? np.pad(x, [
              [0, 0],
              [0, 0],
              [pad, pad],
              [pad, pad],
            ])
          : x,
        reduce,
        [size, size],
        [stride, stride],
      );
  const apply = {
    conv: (x, [w, b], { stride, pad }) =>
      nn.relu(
        lax
          .convGeneralDilated(
            x,
            w,
            [stride, stride],
            [
              [pad, pad],
              [pad, pad],
            ],
          )
          .add(b.reshape([-1, 1, 1])),
      ),
    max: pool(np.max), // Padding with zeros is exact after a ReLU.
    avg: pool(np.mean),
    embed: (x, [table]) => np.take(table, x, 0).mul(0.5), // Without an operation here, jit fails on the gradient.
    dense: (x, [w, b], { relu }) => (relu ? nn.relu : (y) => y)(np.dot(x.reshape([count, -1]), w).add(b)),
    lstm(x, [w, b, u], { units, sequence }) {
      // Unrolled, as there is no scan.
      let h = np.zeros([count, units]),
        c = np.zeros([count, units]);
      const length = x.shape[1],
        projected = np
          .dot(x.reshape([count * length, -1]), w)
          .add(b)
          .reshape([count, -1]);
      const states = np.split(projected, length, 1).map((word) => {
        const [i, f, g, o] = np.split(np.dot(h, u.ref).add(word), 4, 1);
        c = nn
          .sigmoid(f)
          .mul(c)
          .add(nn.sigmoid(i).mul(np.tanh(g)));
        h = nn.sigmoid(o).mul(np.tanh(c.ref));
        return sequence ? h.ref : null;
      });
      tree.dispose([u, c, sequence ? h : []]);
      return sequence ? np.stack(states, 1) : h;
    },
  };
  // There is no 8-bit type: bytes travel four to a word and are unpacked on the device.
  const bytes = batch instanceof Uint8Array,
    host = bytes ? new Uint32Array(batch.buffer) : batch;
  const unpack = (x) =>
    np.bitwiseAnd(np.rightShift(x.reshape([-1, 1]), np.arange(0, 32, 8, { dtype: np.uint32 })), 255);
  const lossOf = (params, x, y) => {
    const logits = layers.reduce((h, l, i) => apply[l.kind](h, params[i], l), x.reshape([count, ...input]));
    return nn
      .logSoftmax(logits)
      .mul(nn.oneHot(y, layers.at(-1).units))
      .sum()
      .mul(-1 / count);
  };
  const step = jit(([velocity, params], x, y) => {
    const [loss, grads] = valueAndGrad(lossOf)(
      tree.ref(params),
      bytes
        ? unpack(x)
            .astype(np.float32)
            .mul(1 / 255)
        : x,
      y,
    );
    const moves = plain ? grads : tree.map((v, g) => v.mul(MOMENTUM).add(g), velocity, grads);
    return [[plain ? [] : tree.ref(moves), tree.map((p, v) => p.sub(v.mul(RATE)), params, moves)], loss];
  });
  const targets = np.array(labels);
  let state = [plain ? [] : tree.map((p) => np.zeros(p.shape), weights), weights];
  return async (steps) => {
    let read;
    for (let i = 0; i < steps; i++) {
      // Work is lazy: reading a loss submits its step, which runs while the next is built.
      const [next, loss] = step(state, np.array(host), targets.ref),
        previous = read;
      [state, read] = [next, loss.data()];
      await previous;
    }
    return (await read.finally(() => blockUntilReady(state)))[0];
  };
}

class WebWorker {
  // As much of a browser's Worker as jax-js needs to use every core.
  constructor(url) {
    const prelude = `const self = require('node:worker_threads').parentPort, postMessage = (m) => self.postMessage(m);`;
    const start = (code) =>
      new WorkerClient(prelude + code, { eval: true }).on("message", (data) => this.onmessage({ data }));
    this.thread = resolveObjectURL(url).text().then(start);
  }
  postMessage(message) {
    this.thread.then((thread) => thread.postMessage(message));
  }
}

async function measure() {
  globalThis.navigator ??= { userAgent: "Node.js", hardwareConcurrency: availableParallelism() };
  const {
      layers,
      shape: [count, ...input],
      plain,
    } = MODELS[name],
    shape = [Number(batchSize ?? count), ...input];
  const [Type, ...range] = layers[0].rows
    ? [Int32Array, 0, layers[0].rows]
    : input[2]
      ? [Uint8Array, 0, 256]
      : [Float32Array, -1, 1];
  const batch = random(Type, product(shape), ...range),
    labels = random(Int32Array, shape[0], 0, layers.at(-1).units);
  const train = await { tfjs, jax }[peer]({ shape, layers, plain }, batch, labels);
  const first = await train(1),
    deadline = performance.now() + BUDGET_MS,
    times = [];
  let last;
  const run = async (steps, start = performance.now()) => {
    last = await train(steps);
    return (performance.now() - start) / steps;
  };
  let ms = await run(1);
  if (10 * ms < deadline - performance.now()) ms = await run(Math.min(200, Math.ceil(1000 / ms))); // Lets V8 optimize.
  const steps = Math.max(1, Math.min(200, Math.floor(200 / ms)));
  while (times.length < 5 && performance.now() + steps * ms < deadline) times.push(await run(steps));
  if (!(Number.isFinite(first) && Number.isFinite(last) && last < first))
    throw new Error(`the loss went from ${first} to ${last}`);
  return Number((times.sort((a, b) => a - b)[times.length >> 1] ?? ms).toFixed(3));
}

function finish(result) {
  // The libraries' threads would keep the process alive.
  process.stdout.write(`${JSON.stringify(result)}\n`, () => process.exit());
}
const fail = (error) =>
  finish({
    error: String(error?.message ?? error)
      .replace(/\s+/g, " ")
      .slice(0, 300),
  });
process.on("uncaughtException", fail);
measure().then((msPerStep) => finish({ msPerStep }), fail);
