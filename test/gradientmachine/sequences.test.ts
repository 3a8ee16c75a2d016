// Sequences of every length: how many programs they need, and that neither padding nor neighbours change a row.
import { expect, test, vi } from "vitest";
import { compileTraining } from "../../dist/gradientmachine/index.js";
import { describeOnDevices } from "../support/devices.js";
import {
  batchOf as batchOfRows,
  classes,
  dense,
  machineWith,
  networkOf,
  normals,
  outputsOf,
  relativeError,
  trainingOn,
} from "./support.js";

const inputs = { words: { type: "ids", below: 9 }, x: dense(2), label: classes(3) } as const;
const embed = { type: "embedding", input: "words", size: 3 };
const pool = { type: "sequencePool", mode: "max" };
const network = networkOf({
  inputs,
  layers: { embed, rnn: { type: "rnn", size: 3, reverse: true }, pool },
  cost: "crossEntropy",
});
const weights = Object.fromEntries(network.layout.parameters.map(({ name, size }) => [name, normals(size, name)]));

function batchOf(...lengths: number[]) {
  const ids = Uint32Array.from(lengths.flatMap((length) => Array.from({ length }, (_, i) => (i * i + length) % 9)));
  const starts = Uint32Array.from([0, ...lengths.map((_, row) => lengths.slice(0, row + 1).reduce((a, b) => a + b))]);
  return { values: { words: { values: ids, starts, width: 1 }, label: new Uint32Array(2) }, rows: lengths.length };
}

describeOnDevices("sequences", (device, kind) => {
  test("a row's output is the same however far its batch is padded", async () => {
    const predict = outputsOf(await machineWith(network, device(), weights), 2);
    const [alone, padded] = [await predict(batchOf(3)), await predict(batchOf(3, 20))];
    expect(relativeError(padded.subarray(0, 3), alone)).toBeLessThan(1e-6);
    expect(relativeError(padded.subarray(3), alone)).toBeGreaterThan(1e-3);
  });

  if (kind === "cpu") {
    /** Each id's vector is the id plus 1. */
    const machineOf = (layers) =>
      machineWith(networkOf({ inputs: { ...inputs, label: dense(1) }, layers, cost: "squaredError" }), device(), {
        "embed.weight": [1, 2, 3, 4, 5, 6, 7, 8, 9],
      });
    const rows = [[3, 5], [5, 2, 4, 5, 5], [5, 5], [], [0]].map((words) => ({ words, x: [0, 0], label: [0] }));

    test("lastToken skips the padding id at a text's end, and takes the first of a text that has no other", async () => {
      const last = { type: "lastToken", input: ["embed", "words"], paddingId: 5 };
      const machine = await machineOf({ embed: { ...embed, size: 1 }, last });
      const found = await outputsOf(machine, rows.length)(batchOfRows(machine.network, rows));
      expect([...found]).toEqual([4, 5, 6, 0, 1]);
    });

    test("an embedding's padding id gets no gradient, and changes nothing else", async () => {
      const train = async (paddingId?: number) =>
        trainingOn(await machineOf({ embed: { ...embed, size: 1, pool: "sum", paddingId } }), rows);
      const { cost, gradients } = await train();
      expect(gradients["embed.weight"][5]).toBeGreaterThan(0);
      expect(await train(5)).toEqual({ cost, gradients: { "embed.weight": gradients["embed.weight"].with(5, 0) } });
    });

    test("lengths from 1 to 200 need six programs", async () => {
      const machine = await machineWith(network, device(), weights);
      const compile = vi.spyOn(device(), "compile");
      const step = await compileTraining(machine, { rows: 2, longest: 200, precision: "f32", seed: 0 });
      for (let length = 1; length <= 200; length++)
        await step.run(batchOf(1, length), { step: length, firstRow: 0, batchRows: 2 });
      expect(compile).toHaveBeenCalledTimes(6);
      expect(await step.takeCost()).toBeGreaterThan(0);
    });
  }
});

test.for<[string, Record<string, { type: string; [option: string]: unknown }>]>([
  ["found ids; put an embedding between", { out: { type: "fc", input: "words", size: 3 } }],
  ["expected an ids, text or class input", { embed: { ...embed, input: "x" } }],
  ["expected at least 9, for the input's ids, found 8", { embed: { ...embed, rows: 8 }, pool }],
  ["expected one of the 9 rows, found 9", { embed: { ...embed, paddingId: 9 }, pool }],
  ["expected an id for each token", { embed, last: { type: "lastToken", input: ["embed", "embed"], paddingId: 0 } }],
  ["expected a sequence, found rows", { rnn: { type: "lstm", input: "x", size: 3 } }],
  ["add a sequencePool", { embed }],
])("a wrong model is refused: %s", ([message, layers]) => {
  expect(() => networkOf({ inputs, layers, cost: "crossEntropy" })).toThrow(message);
});
