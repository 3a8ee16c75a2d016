// Recurrent groups against the built-in layers that they spell out, and against loops on the host.
import { test } from "vitest";
import * as t from "../../dist/compute/index.js";
import {
  batchOf,
  chunks,
  dense,
  expectClose,
  frames,
  machineWith,
  type Model,
  networkOf,
  normals,
  outputsOf,
  type Row,
  sum,
  trainingOn,
} from "./support.js";

const matrix = (rows: number, ...seed: string[]) => chunks([...normals(rows * 2, ...seed)], 2);
const inputs = { x: frames(2), y: frames(2), source: frames(2), row: dense(2), label: frames(2) };
const rows = [3, 1, 6].map((length, i) => ({
  x: matrix(length, "x", `${i}`),
  y: matrix(length, "y", `${i}`),
  source: matrix([2, 4, 1][i], "source", `${i}`),
  row: matrix(1, "row", `${i}`)[0],
  label: matrix(length, "label", `${i}`),
}));

const group = (step: Model["layers"], memories: object, rest = {}) => ({
  g: { type: "recurrentGroup", input: "x", step, memories, ...rest },
});
const state = (of: string, start?: string) => ({ of, size: 2, start });
const gate = (input: string, i: number, activation?: string) => ({
  type: "slice",
  input,
  start: 2 * i,
  size: 2,
  activation,
});
const [add, multiply] = ["add", "multiply"].map((type) => (...input: string[]) => ({ type, input }));

/** What a tensor is called in the built-in layer, whatever spells it out. */
const role = (name: string) => name.replace(/.*\.(ih|hh)\.(\w+)/, "$2_$1").replace(/.*\.|_l0/g, "");
const tensor = (name: string, size: number) => [...normals(size, role(name))];

const LSTM = {
  ih: { type: "fc", input: "x", size: 8 },
  hh: { type: "fc", input: "h", size: 8 },
  gates: add("ih", "hh"),
  enter: gate("gates", 0, "sigmoid"),
  keep: gate("gates", 1, "sigmoid"),
  candidate: gate("gates", 2, "tanh"),
  show: gate("gates", 3, "sigmoid"),
  kept: multiply("keep", "c"),
  entered: multiply("enter", "candidate"),
  cell: add("kept", "entered"),
  squashed: { type: "add", activation: "tanh" },
  out: multiply("show", "squashed"),
};

const GRU = {
  ih: { type: "fc", input: "x", size: 6 },
  hh: { type: "fc", input: "h", size: 6 },
  gates: add("ih", "hh"),
  reset: gate("gates", 0, "sigmoid"),
  keep: gate("gates", 1, "sigmoid"),
  renew: { type: "slopeIntercept", slope: -1, intercept: 1 },
  seen: gate("ih", 2),
  recalled: gate("hh", 2),
  allowed: multiply("reset", "recalled"),
  candidate: { ...add("seen", "allowed"), activation: "tanh" },
  kept: multiply("keep", "h"),
  renewed: multiply("renew", "candidate"),
  out: add("kept", "renewed"),
};

const times = (weight: number[], x: number[]) =>
  chunks(weight, x.length).map((row) => sum(row.map((w, i) => w * x[i])));
const plus = (...vectors: number[][]) => vectors[0].map((_, i) => sum(vectors.map((vector) => vector[i])));

export function testGroups(device: () => t.Device) {
  const machineOf = (layers: Model["layers"], blocks = {}) => {
    const network = networkOf({ inputs, layers, blocks, cost: "squaredError" });
    const weights = network.layout.parameters.map(({ name, size }) => [name, tensor(name, size)]);
    return machineWith(network, device(), Object.fromEntries(weights));
  };
  const outputs = (machine) => outputsOf(machine, 4)(batchOf(machine.network, rows as Row[], 4));

  test.for<[string, Model["layers"][string], Model["layers"]]>([
    ["an LSTM of plain layers", { type: "lstm" }, group(LSTM, { h: state("out"), c: state("cell") })],
    [
      "a GRU of plain layers, reversed",
      { type: "gru", reverse: true },
      group(GRU, { h: state("out") }, { reverse: true }),
    ],
    [
      "lstmStep with peepholes, reversed",
      { type: "lstm", peepholes: true, reverse: true },
      group(
        { s: { type: "lstmStep", input: ["x", "h", "c"], peepholes: true } },
        { h: state("s"), c: state("s.cell") },
        { reverse: true },
      ),
    ],
    [
      "gruStep in a block",
      { type: "gru" },
      group({ s: { type: "block", block: "cell", input: ["x", "h"] } }, { h: state("s") }),
    ],
  ])("%s has the built-in layer's outputs and gradients", async ([name, builtIn, layers]) => {
    const blocks = { cell: { inputs: ["a", "b"], layers: { gru: { type: "gruStep", input: ["a", "b"] } } } };
    const [spelt, whole] = [
      await machineOf(layers, name.endsWith("block") ? blocks : {}),
      await machineOf({ a: { ...builtIn, input: "x", size: 2 } }),
    ];
    expectClose(await outputs(spelt), await outputs(whole));
    const [found, expected] = [await trainingOn(spelt, rows), await trainingOn(whole, rows)];
    for (const [name, gradient] of Object.entries(found.gradients))
      expectClose(gradient, expected.gradients[`a.${role(name)}_l0`], name);
  });

  test.for([false, true])(
    "a decoder with a first state, a static row and attention; reverse is %s",
    async (reverse) => {
      const step = {
        seen: { type: "attention", input: ["h", "source"], size: 3 },
        hh: { type: "fc", input: "h", size: 2, bias: false },
        // Its first sequence is not the group's own.
        next: { ...add("y", "x", "hh", "seen", "row"), activation: "tanh" },
        change: multiply("next", "h"),
        spare: add("change", "older"),
      };
      const memories = { h: state("next", "boot"), older: state("spare") };
      const machine = await machineOf({
        boot: { type: "sequencePool", input: "source", mode: "last" },
        ...group(step, memories, { reverse, input: ["x", "y"] }),
      });
      const expected = rows.flatMap(({ x, y, source, row }) => {
        let [h, older] = [source.at(-1)!, [0, 0]];
        const results: number[][] = [];
        for (const i of reverse ? t.range(x.length).toReversed() : t.range(x.length)) {
          const hidden = source.map((key) =>
            plus(times(tensor("query_weight", 6), h), times(tensor("key_weight", 6), key)),
          );
          const weights = hidden.map((units) => Math.exp(times(tensor("score_weight", 3), units.map(Math.tanh))[0]));
          const seen = plus(...source.map((key, j) => key.map((value) => (value * weights[j]) / sum(weights))));
          const next = plus(y[i], x[i], times(tensor("weight_hh", 4), h), seen, row).map(Math.tanh);
          results[i] = older = plus(older, [next[0] * h[0], next[1] * h[1]]);
          h = next;
        }
        return results.flat();
      });
      expectClose(await outputs(machine), expected);
    },
  );
}
