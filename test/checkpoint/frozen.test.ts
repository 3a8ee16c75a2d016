// Frozen weights lie in one file of a run's folder, which all its checkpoints name.
import { copyFileSync, cpSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { openSaved, save } from "../../dist/checkpoint/saved.js";
import { TensorFile } from "../../dist/files/index.js";
import { bf16ToNumber, numberToBf16 } from "../../dist/util/index.js";
import { Workspace } from "../support/cli.js";
import { runHere } from "../support/here.js";
import { areIdentical, heartFiles, type Options, tensorsOf, trainHere } from "../support/runs.js";

const work = new Workspace(heartFiles);
const FROZEN = ["parameters.hidden.frozen=true", "train.passes=2", "train.batchSize=135"];

const train = (out: string, { set = [], ...options }: Options = {}) =>
  trainHere(work, out, { ...options, set: [...FROZEN, ...set] });
const resume = (out: string, ...set: string[]) => train(out, { reuse: "resume", set: ["train.passes=3", ...set] });
const frozenFiles = (run: string) => readdirSync(work.path(run)).filter((name) => name.startsWith("frozen-"));
const frozenPath = (run: string) => work.path(run, frozenFiles(run)[0]);

function copyOfFirst(name: string): string {
  cpSync(work.path("first"), work.path(name), { recursive: true });
  return name;
}

async function headerOf(path: string) {
  const file = await TensorFile.open(path);
  await file.close();
  return { names: [...file.tensors.keys()], version: file.metadata["scull.version"] };
}

beforeAll(async () => {
  await train("first");
  await train("unbroken", { set: ["train.passes=3"] });
});

test("no checkpoint has them, not even for the best pass, and the model is whole", async () => {
  const written = new Set<string>();
  await train("best", {
    set: ["data.validation=0.2", "train.best=cost"],
    watch: ({ event }) =>
      event === "checkpoint" && written.add(`${frozenPath("best")} ${statSync(frozenPath("best")).ino}`),
  });
  expect(written.size).toBe(1);
  const checkpoint = await headerOf(work.path("best", "checkpoint.safetensors"));
  expect(checkpoint.names).toContain("out.weight.best");
  expect(checkpoint.names.filter((name) => name.startsWith("hidden"))).toEqual([]);
  expect(checkpoint.version).toBe("4");
  expect((await headerOf(frozenPath("best"))).names).toEqual(["hidden.weight", "hidden.bias"]);
  expect(await headerOf(work.path("best", "model.safetensors"))).toEqual({
    names: ["out.weight", "out.bias", "hidden.weight", "hidden.bias"],
    version: "2",
  });
});

test("those of 16 bits are BF16 in every file, and resume as they were", async () => {
  const set = ["parameters={out: {frozen: true, bits: 16}}"];
  await train("narrow", { set });
  await resume("narrow", ...set);
  await train("narrow-unbroken", { set: [...set, "train.passes=3"] });
  expect(await areIdentical(work.path("narrow"), work.path("narrow-unbroken"))).toBe(true);
  const overrides = [...FROZEN, ...set].flatMap((one) => ["--set", one]);
  await runHere(work.path(), ["import", "first/model.safetensors", "--job", "job.yaml", "--out", "in", ...overrides]);
  for (const path of [frozenPath("narrow"), ...["narrow", "in"].map((run) => work.path(run, "model.safetensors"))]) {
    const file = await TensorFile.open(path);
    await file.close();
    const narrow = [...file.tensors].flatMap(([name, { dtype }]) => (dtype === "BF16" ? name : []));
    expect([narrow, file.metadata["scull.version"]]).toEqual([["out.weight"], "4"]);
  }
  const rounded = (await tensorsOf(work.path("first")))["out.weight"].map((x) => bf16ToNumber(numberToBf16(x)));
  expect((await tensorsOf(work.path("in")))["out.weight"]).toEqual(rounded);
});

test("a copied folder resumes as an unbroken run, and does not write them again", async () => {
  const before = statSync(frozenPath(copyOfFirst("copied")));
  await resume("copied");
  expect(await areIdentical(work.path("copied"), work.path("unbroken"))).toBe(true);
  expect(frozenFiles("copied")).toEqual(frozenFiles("first"));
  expect(statSync(frozenPath("copied")).ino).toBe(before.ino);
});

test.for([
  ["missing", (file: string) => rmSync(file), "no such file"],
  ["another run's", (file: string) => copyFileSync(frozenPath("unbroken"), file), "is not the file that was written"],
  ["damaged", (file: string) => writeFileSync(file, readFileSync(file).fill(1, statSync(file).size - 4)), "checksum"],
] as const)("a file that is %s is named, and nothing is changed", async ([kind, spoil, cause]) => {
  const file = frozenPath(copyOfFirst(kind));
  spoil(file);
  const before = readFileSync(work.path(kind, "checkpoint.safetensors"));
  const { message } = await resume(kind).catch((error) => error);
  for (const part of [file, cause, "It holds the frozen weights of"]) expect(message).toContain(part);
  expect(readFileSync(work.path(kind, "checkpoint.safetensors")).equals(before)).toBe(true);
  await expect(train(`${kind}-next`, { init: kind })).rejects.toThrow("To start from the model alone");
});

test("a file that is deleted during a run is written again", async () => {
  let isDeleted = false;
  await train("deleted", {
    watch({ event }) {
      if (event === "pass" && !isDeleted) rmSync(frozenPath("deleted"));
      isDeleted ||= event === "pass";
    },
  });
  await resume("deleted");
  expect(await areIdentical(work.path("deleted"), work.path("unbroken"))).toBe(true);
});

test("a run from another's folder or checkpoint has a file of its own", async () => {
  for (const [out, init] of [
    ["from-folder", "first"],
    ["from-file", "first/checkpoint.safetensors"],
  ]) {
    await train(out, { init, set: ["train.seed=9"] });
    expect(frozenFiles(out)).toHaveLength(1);
    expect(frozenFiles(out)).not.toEqual(frozenFiles("first"));
    const [own, earlier] = await Promise.all([out, "first"].map((run) => tensorsOf(work.path(run))));
    expect(own["hidden.weight"]).toEqual(earlier["hidden.weight"]);
  }
});

test("a file goes when no checkpoint names it: a replaced run's, or one left by a run that was killed", async () => {
  copyFileSync(frozenPath("unbroken"), work.path(copyOfFirst("reused"), frozenFiles("unbroken")[0]));
  await resume("reused");
  expect(frozenFiles("reused")).toEqual(frozenFiles("first"));
  await train("reused", { reuse: "overwrite", init: "reused" });
  expect(frozenFiles("reused")).toHaveLength(1);
  expect(frozenFiles("reused")).not.toEqual(frozenFiles("first"));
  await train("reused", { reuse: "overwrite", set: ["parameters={}"] });
  expect(frozenFiles("reused")).toEqual([]);
  expect((await headerOf(work.path("reused", "checkpoint.safetensors"))).version).toBe("2");
});

test("a checkpoint of format 2, which has them itself, resumes", async () => {
  const file = work.path(copyOfFirst("inline"), "checkpoint.safetensors");
  const { metadata, tensors } = await openSaved(work.path("first", "checkpoint.safetensors"), "checkpoint");
  const sources = [...tensors.tensors].map(([name, { shape }]) => ({
    name,
    shape,
    chunks: () => tensors.chunks(name),
  }));
  await save(file, "checkpoint", metadata, sources).finally(() => tensors.close());
  rmSync(frozenPath("inline"));
  expect(await headerOf(file)).toEqual({ names: expect.arrayContaining(["hidden.weight"]), version: "2" });
  await resume("inline");
  expect(await areIdentical(work.path("inline"), work.path("unbroken"))).toBe(true);
  expect(frozenFiles("inline")).toHaveLength(1);
});
