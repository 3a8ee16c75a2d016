// Imported weights give the outputs that they gave where they were trained, and a run can start from them.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { Random, range } from "../../../dist/compute/index.js";
import { Workspace } from "../../support/cli.js";
import { areIdentical, heartFiles, tensorsOf, trainHere } from "../../support/runs.js";
import { scratchFolder } from "../../support/scratch.js";
import { dense, fixture, importIn, jobOf, largestDifference, outputsOf, paddleRecord, safetensors } from "./support.js";

const linesOf = (...rows: object[]): string => rows.map((row) => `${JSON.stringify(row)}\n`).join("");

test("multi_layer.safetensors gives PyTorch's outputs", async () => {
  const layers = {
    conv1: { type: "conv", filters: 4, size: 3, padding: 1 },
    norm1: { type: "batchNorm", activation: "relu" },
    fc1: { type: "fc", size: 16 },
  };
  const folder = scratchFolder({
    "job.json": jobOf({ x: dense(3, 8, 8), y: dense(16) }, layers),
    "ones.jsonl": linesOf({ x: Array(192).fill(1) }),
  });
  await importIn(folder, fixture("safetensors/multi_layer.safetensors"));
  const outputs = await outputsOf(join(folder, "run"), join(folder, "ones.jsonl"), "fc1");
  expect(largestDifference(outputs.slice(0, 4), [0.0497156, -0.1684973, 0.0518285, -0.1803267])).toBeLessThan(1e-6);
});

describe("the commands", () => {
  const unit = (at: number): number[] => range(13).map((i) => Number(i === at));
  const work = new Workspace({
    ...heartFiles,
    "fit_a_line.tar": readFileSync(fixture("paddle/fit_a_line.tar")),
    "line.json": jobOf(
      { x: dense(13), y: dense(1) },
      { out: { type: "fc", size: 1 } },
      { data: { format: "jsonl", train: "rows.jsonl" }, init: { names: { out: "___fc_layer_0__" } } },
    ),
    "rows.jsonl": linesOf({ x: unit(-1), y: 22.632673 }, { x: unit(0), y: 21.815633 }, { x: unit(12), y: 11.768384 }),
  });

  test("predict, test and export use what import makes of fit_a_line", async () => {
    await work.scull("import fit_a_line.tar --job line.json --out line").succeeds();
    const [predict, score] = ["predict", "test"].map((name) => work.scull(`${name} line rows.jsonl --json`));
    const exported = work.scull("export line --format weights");
    const again = work.scull("import fit_a_line.tar --job line.json --out line");
    const jobless = work.scull("import fit_a_line.tar --out other");
    await Promise.all([predict.succeeds(), score.succeeds()]);
    const outputs = predict.events.flatMap(({ output }) => output);
    expect(largestDifference(outputs, [22.632673, 22.632673 - 0.81704, 22.632673 - 10.864289])).toBeLessThan(1e-5);
    expect(score.events.at(-1)!.test.cost).toBeLessThan(1e-9);
    expect((await exported.succeeds()).stdout).toContain("2.027276");
    expect(await again.fails(2)).toContain("Give --overwrite");
    expect(await jobless.fails(2)).toContain("--job");
  });

  test("train starts from Paddle's weights on a cluster as it does alone, and resumes", async () => {
    const set = ["cluster.slices=2", "train.passes=2"];
    const flags = set.map((change) => `--set ${change}`).join(" ");
    await work
      .scull(`train line.json --init fit_a_line.tar ${flags} --trainers 2 --pservers 1 --out cluster`)
      .succeeds();
    await trainHere(work, "alone", { job: "line.json", init: "fit_a_line.tar", set: [...set, "train.passes=1"] });
    await trainHere(work, "alone", { job: "line.json", set, reuse: "resume" });
    expect(await areIdentical(work.path("cluster"), work.path("alone"))).toBe(true);
    expect((await tensorsOf(work.path("alone")))["out.bias"][0]).toBeCloseTo(22.63, 1);
  });

  test("a renamed layer takes its optimizer's state from an earlier run", async () => {
    work.write(
      "renamed.yaml",
      `${heartFiles["job.yaml"].replace("out: {", "head.0: {")}init: { names: { head.0: out } }\n`,
    );
    await trainHere(work, "first", { set: ["train.passes=1"] });
    await trainHere(work, "same", { init: "first", set: ["train.passes=1"] });
    await trainHere(work, "renamed", { job: "renamed.yaml", init: "first", set: ["train.passes=1"] });
    expect(await areIdentical(work.path("renamed"), work.path("same"))).toBe(true);
  });

  test("import refuses a checkpoint", async () => {
    await trainHere(work, "trained", { job: "linear.yaml" });
    const message = await work.scull("import trained --job linear.yaml --out copy").fails(2);
    expect(message).toContain("is a checkpoint; give the model.safetensors");
  });
});

test.for([
  ["its own keys", { "table.weight.keys": ["U64", [2], BigUint64Array.of(2n ** 64n - 1n, 1n)] }, [0, 3, 1]],
  ["the numbers of its rows", {}, [1, 3, 0]],
] as const)("an imported hash table has %s", async ([, keys, expected]) => {
  const inputs = { x: { type: "ids", shape: [1], below: 2 }, y: dense(1) };
  const folder = scratchFolder({
    "job.json": jobOf(inputs, { embed: { type: "embedding", size: 1, capacity: 128 } }),
    weights: safetensors({ "table.weight": ["F16", [2, 1], Uint16Array.of(0x3c00, 0x4200)], ...(keys as object) }),
    "rows.jsonl": linesOf({ x: 0 }, { x: 1 }, { x: "18446744073709551615" }),
  });
  await importIn(folder, join(folder, "weights"), "init.names.embed=table");
  expect(await outputsOf(join(folder, "run"), join(folder, "rows.jsonl"), "embed")).toEqual(expected);
});

describe("Paddle's formulas, on its own layouts, give the outputs of what is imported", () => {
  const random = new Random(2, "paddle");
  const numbers = (count: number): number[] => range(count).map(() => Math.fround(random.normal()));
  const sigmoid = (x: number): number => 1 / (1 + Math.exp(-x));
  const sum = (...vectors: number[][]): number[] => vectors.reduce((a, b) => a.map((value, i) => value + b[i]));
  /** x·W, for a W of [in, out]. */
  const times = (x: number[], weight: number[]): number[] => {
    const size = weight.length / x.length;
    return sum(...x.map((value, i) => weight.slice(i * size, (i + 1) * size).map((entry) => value * entry)));
  };

  function passFolder(job: string, parameters: Record<string, number[]>, row: object = {}): string {
    const records = Object.entries(parameters).map(([name, values]) => [`pass/${name}`, paddleRecord(values)]);
    return scratchFolder({ "job.json": job, "row.jsonl": linesOf(row), ...Object.fromEntries(records) });
  }

  async function expectOutputs(folder: string, expected: number[], ...set: string[]): Promise<string> {
    const notes = await importIn(folder, join(folder, "pass"), ...set);
    const outputs = await outputsOf(join(folder, "run"), join(folder, "row.jsonl"), "out");
    expect(largestDifference(outputs, expected)).toBeLessThan(1e-5);
    return notes;
  }

  test("an fc of two inputs", async () => {
    const [a, b, w0, w1, bias] = [2, 3, 2 * 4, 3 * 4, 4].map(numbers);
    const job = jobOf({ a: dense(2), b: dense(3), y: dense(4) }, { out: { type: "fc", input: ["a", "b"], size: 4 } });
    const folder = passFolder(job, { "_out.w0": w0, "_out.w1": w1, "_out.wbias": bias }, { a, b });
    await expectOutputs(folder, sum(times(a, w0), times(b, w1), bias));
  });

  test("a convolution and a batch norm, in a block", async () => {
    const [x, filters, bias, gain, shift, mean] = [2 * 2 * 3, 3 * 2 * 2 * 3, 3, 3, 3, 3].map(numbers);
    const variance = [0.5, 1, 2];
    const layers = { conv: { type: "conv", filters: 3, size: [2, 3] }, norm: { type: "batchNorm" } };
    const job = jobOf(
      { x: dense(2, 2, 3), y: dense(3) },
      { out: { type: "block", block: "both" } },
      { blocks: { both: { layers } } },
    );
    const parameters = {
      "_c.w0": filters,
      "_c.wbias": bias,
      "_n.w0": gain,
      "_n.w1": mean,
      "_n.w2": variance,
      "_n.wbias": shift,
    };
    const expected = range(3).map((f) => {
      const [convolved] = sum(times(x, filters.slice(12 * f, 12 * f + 12)), [bias[f]]);
      return (gain[f] * (convolved - mean[f])) / Math.sqrt(variance[f] + 1e-5) + shift[f];
    });
    const notes = await expectOutputs(
      passFolder(job, parameters, { x }),
      expected,
      "init.names={out.conv: _c, out.norm: _n}",
    );
    expect(notes).toContain("the CPU of 2016");
  });

  const [SIZE, words] = [3, [4, 0, 2, 2]];
  const table = numbers(5 * 2);
  const recurrent = (layer: object): string =>
    jobOf(
      { words: { type: "ids", sequence: true, below: 5, maxLength: 4 }, y: dense(SIZE) },
      {
        embed: { type: "embedding", size: 2 },
        cell: { size: SIZE, ...layer },
        out: { type: "sequencePool", mode: "last" },
      },
      { init: { names: { "embed.weight": "emb" } } },
    );
  const vectors = words.map((word) => table.slice(2 * word, 2 * word + 2));

  test.for(["simple_lstm", "an fc and an lstmemory"])("%s", async (kind) => {
    const [projection, weight, bias, offset] = [2 * 4 * SIZE, SIZE * 4 * SIZE, 7 * SIZE, 4 * SIZE].map(numbers);
    const isSimple = kind === "simple_lstm";
    let [state, cell] = [Array(SIZE).fill(0), Array(SIZE).fill(0)];
    for (const x of vectors) {
      const z = sum(times(x, projection), times(state, weight), bias, ...(isSimple ? [] : [offset]));
      const open = (gate: number, seen: number, i: number): number =>
        sigmoid(z[gate * SIZE + i] + bias[(3 + gate) * SIZE + i] * seen);
      cell = cell.map((old, i) => Math.tanh(z[i]) * open(1, old, i) + old * open(2, old, i));
      state = cell.map((value, i) => open(3, value, i) * Math.tanh(value));
    }
    const before: Record<string, number[]> = isSimple
      ? { "_lstm_transform_cell.w0": projection }
      : { "_fc.w0": projection, "_fc.wbias": offset };
    const parameters = { emb: table, "_cell.w0": weight, "_cell.wbias": bias, ...before };
    const set = isSimple ? [] : ["init.names.cell.weight_ih_l0=_fc.w0", "init.names.cell.bias_ih_l0=_fc.wbias"];
    await expectOutputs(passFolder(recurrent({ type: "lstm", peepholes: true }), parameters, { words }), state, ...set);
  });

  test("a plain recurrent layer", async () => {
    const [projection, weight, bias] = [2 * SIZE, SIZE * SIZE, SIZE].map(numbers);
    const state = vectors.reduce((h, x) => sum(times(x, projection), times(h, weight), bias).map(Math.tanh), [0, 0, 0]);
    const parameters = { emb: table, "_fc.w0": projection, "_cell.w0": weight, "_cell.wbias": bias };
    const folder = passFolder(recurrent({ type: "rnn" }), parameters, { words });
    await expect(importIn(folder, join(folder, "pass"))).rejects.toThrow(
      "cell.weight_ih_l0: is the weight of the layer before",
    );
    await expectOutputs(folder, state, "init.names.cell.weight_ih_l0=_fc.w0");
  });

  test("layers of a few scalars", async () => {
    const layers = { scale: { type: "scaleShift" }, bend: { type: "prelu" }, out: { type: "add", bias: true } };
    const parameters = { "_scale.w0": [2], "_scale.wbias": [1], "_bend.w0": [0.5], "_out.wbias": [10, 20] };
    await expectOutputs(
      passFolder(jobOf({ x: dense(2), y: dense(2) }, layers), parameters, { x: [3, -3] }),
      [17, 17.5],
    );
  });

  test("a CRF's one matrix is its start, end and transitions", async () => {
    const sequence = { sequence: true, maxLength: 4 };
    const inputs = { words: { type: "ids", below: 1, ...sequence }, tags: { type: "class", classes: 2, ...sequence } };
    const job = jobOf(
      inputs,
      { embed: { type: "embedding", input: "words", size: 2 } },
      { cost: { type: "crf", label: "tags" } },
    );
    const folder = passFolder(job, { "_embed.w0": [0, 0], "_crf.w0": range(8) });
    await importIn(folder, join(folder, "pass"));
    const tensors = await tensorsOf(join(folder, "run"));
    expect(["start", "end", "transitions"].map((part) => [...tensors[`crf.${part}`]])).toEqual([
      [0, 1],
      [2, 3],
      [4, 5, 6, 7],
    ]);
  });

  test.for([
    [{ type: "gru" }, "GRU applies its reset gate before the matmul"],
    [{ type: "lstm" }, "needs `peepholes: true`"],
    [{ type: "lstm", peepholes: true, bias: false }, "`bias: true`"],
    [{ type: "lstm", peepholes: true, bidirectional: true }, "a layer for each direction"],
    [{ type: "factorizationMachine", size: undefined, factors: 2 }, "convert to those of factorizationMachine"],
  ] as const)("%j is refused by name, unless it may be fresh", async ([layer, message]) => {
    const job = JSON.parse(recurrent(layer));
    job.layers.head = { type: "fc", size: SIZE, bias: false };
    const folder = passFolder(JSON.stringify(job), { emb: table, "_cell.w0": [0] });
    const importing = (...set: string[]): Promise<string> => importIn(folder, join(folder, "pass"), ...set);
    await expect(importing("init.fresh=[head]")).rejects.toThrow(/pass: cell\.weight/);
    await expect(importing("init.fresh=[head]")).rejects.toThrow(message);
    expect(await importing("init.fresh=[head, cell]")).toContain("so it is left fresh");
  });
});
