// Trains a job of examples/recommenders on a small log, and compares its weights and scores with those of peer.py.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { product, range } from "../../../dist/compute/index.js";
import { TensorFile, writeTensors } from "../../../dist/files/index.js";
import { Workspace } from "../../support/cli.js";
import { type Options, trainHere } from "../../support/runs.js";

const LIMIT = 1e-4;
const SAMPLE = 47;
const EXAMPLES = join(import.meta.dirname, "../../../examples/recommenders");
const read = (folder: string, file: string) => readFileSync(join(folder, file), "utf8");

type Recorded = { tensors: Record<string, { shape: number[]; sample: number[] }>; test: Record<string, number> | null };
const recorded: Record<string, Recorded> = JSON.parse(read(import.meta.dirname, "expected.json"));
export const MODELS = Object.keys(recorded);

/** Dropout is off, and a batch has several groups of negatives, which trainers then share. */
const SETTINGS: Record<string, string[]> = {
  "two-tower": ["layers.query.rate=0", "cost.group=8"],
  sasrec: [
    "layers.drop.rate=0",
    "layers.stack.with.dropout=0",
    "parameters.films.optimizer=null",
    "cost.group=2",
    "train.batchSize=6",
  ],
};

export function createWorkspace(): Workspace {
  const work = new Workspace();
  for (const file of ["ratings.csv", "movies.csv"]) work.write(file, read(import.meta.dirname, file));
  for (const name of MODELS) work.write(`${name}.yaml`, read(EXAMPLES, `${name}.yaml`));
  execFileSync(process.execPath, [join(EXAMPLES, "split.mjs"), work.path()]);
  return work;
}

export async function expectParity(work: Workspace, name: string, out: string, { set = [], device }: Options = {}) {
  const { tensors, test } = recorded[name];
  const first = Object.entries(tensors).map(([tensor, { shape }], number) => {
    const values = Float32Array.from(range(product(shape)), (i) => 0.2 * Math.sin(i * i * 0.7 + i + number));
    return { name: tensor, shape, chunks: () => [values] };
  });
  await writeTensors(work.path(`${name}.safetensors`), first, {});
  const common = [
    "optimizer={ type: sgd, learningRate: 0.2 }",
    "train={ passes: 2, batchSize: 28, shuffle: false }",
    "data.validation=null",
  ];
  const options = {
    job: `${name}.yaml`,
    init: `${name}.safetensors`,
    set: [...common, ...(SETTINGS[name] ?? []), ...set],
    device,
  };
  const events = await trainHere(work, out, options);

  const file = await TensorFile.open(work.path(out, "model.safetensors"));
  const weights = [...file.tensors].filter(([, { dtype }]) => dtype === "F32").map(([tensor]) => tensor);
  expect(weights.sort()).toEqual(Object.keys(tensors).sort());
  for (const [tensor, { shape, sample }] of Object.entries(tensors)) {
    const values = new Float32Array(await file.slice(tensor, "F32"));
    // A hash table's rows are in the order of its keys, which here are the ids.
    const keys = file.tensors.has(`${tensor}.keys`) && [
      ...new BigUint64Array(await file.slice(`${tensor}.keys`, "U64")),
    ];
    const valueAt = (i: number) =>
      keys ? values[keys.indexOf(BigInt(Math.floor(i / shape[1]))) * shape[1] + (i % shape[1])] : values[i];
    const difference = Math.max(
      ...sample.map((value, i) => Math.abs(value - valueAt(i * Math.ceil(values.length / SAMPLE)))),
    );
    expect(difference, tensor).toBeLessThan(LIMIT);
  }
  await file.close();
  const scores = events.find(({ event }) => event === "done")!.test;
  for (const [score, value] of Object.entries(test ?? {})) expect(scores[score], score).toBeCloseTo(value, 6);
}
