// --init: starting from a file of weights, or going on from an earlier run.
import { cpSync, rmSync } from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { writeTensors } from "../../dist/files/index.js";
import { type Event, Workspace } from "../support/cli.js";
import { areIdentical, distance, factsOf, HEART_JOB, heartFiles, trainHere } from "../support/runs.js";

const work = new Workspace({
  ...heartFiles,
  "renamed.yaml": HEART_JOB.replace("out: {", "head: {"),
  // With neither a shuffle nor a schedule, one pass is like another.
  "steady.yaml": HEART_JOB.replace(/ {2}schedule.*\n/, "").replace("passes: 5", "passes: 1, shuffle: false"),
});

const MODEL = "first/model.safetensors";

const notesOf = (events: Event[]): string => events.map(({ message }) => message).join("\n");

beforeAll(async () => void (await trainHere(work, "first")));

test.concurrent("a file gives the first weights, to servers too", async () => {
  await work.scull(`train job.yaml --init ${MODEL} --set optimizer.learningRate=0 --pservers 1 --out still`).succeeds();
  expect(await distance(work.path("still"), work.path("first"))).toBe(0);
});

test.concurrent(
  "tensors that are unused or left fresh are listed, and refused unless the job excuses them",
  async () => {
    const message = await work.scull(`train renamed.yaml --init ${MODEL} --out renamed`).fails(2);
    const set = ["init.unused=[out]", "init.fresh=[head]"];
    const notes = notesOf(await trainHere(work, "renamed", { job: "renamed.yaml", init: MODEL, set }));
    for (const text of [message, notes]) {
      expect(text).toContain("has tensors that the model lacks: out.weight, out.bias");
      expect(text).toContain("lacks tensors of the model: head.weight, head.bias");
    }
  },
);

test.concurrent("a tensor of another shape, or one that is not finite, is refused by name", async () => {
  await expect(trainHere(work, "narrow", { init: MODEL, set: ["layers.hidden.size=9"] })).rejects.toThrow(
    "hidden.weight: expected the shape [9, 13], found [200, 13]",
  );
  const bias = { name: "out.bias", shape: [1], chunks: () => [Float32Array.of(NaN)] };
  await writeTensors(work.path("nan.safetensors"), [bias], {});
  await expect(trainHere(work, "nan", { init: "nan.safetensors" })).rejects.toThrow("out.bias: holds a value that");
});

test.concurrent("a folder gives the optimizer's state too", async () => {
  await trainHere(work, "one", { job: "steady.yaml" });
  await work.scull("train steady.yaml --init one --out one-more").succeeds();
  await trainHere(work, "two", { job: "steady.yaml", set: ["train.passes=2"] });
  expect(await areIdentical(work.path("one-more"), work.path("two"))).toBe(true);
});

test.concurrent("a folder's encoding holds for new data, and what cannot be kept is said", async () => {
  work.write("new/job.yaml", HEART_JOB);
  work.write("new/heart_scale", "+1 2:1\n-1 3:1\n");
  const events = await trainHere(work, "on", { job: "new/job.yaml", init: "first", set: ["optimizer.type=adamW"] });
  expect(notesOf(events)).toContain("was trained with adam, so the optimizer starts afresh");
  const [before, after] = await Promise.all(["first", "on"].map((out) => factsOf(work.path(out), "model")));
  expect(after.encoding).toEqual(before.encoding);
});

test.concurrent("a run that has not finished has no model, and --init says so of its checkpoint", async () => {
  const set = ["optimizer.learningRate=1e38"];
  await expect(trainHere(work, "diverged", { set })).rejects.toThrow("is not finite");
  expect(await work.scull("test diverged").fails(2)).toContain("diverged has no model, since its run has not finished");
  const notes = notesOf(await trainHere(work, "again", { init: "diverged" }));
  expect(notes).toContain("has no model; using its checkpoint of step 0");
});

test.concurrent.each(["checkpoint", "model"])("a folder's %s refuses other inputs, by name and line", async (kind) => {
  const init = `${kind}-only`;
  cpSync(work.path("first", `${kind}.safetensors`), work.path(init, `${kind}.safetensors`));
  work.write(`${init}/job.yaml`, HEART_JOB.replace("type: dense", "type: dense, standardize: true"));
  const run = trainHere(work, `scaled-${kind}`, { job: `${init}/job.yaml`, init });
  await expect(run).rejects.toThrow(
    /job\.yaml:3:\d+: inputs\.features\.standardize: --init .* cannot change this from false to true, .*: hidden$/,
  );
});

test.concurrent("a fresh parameter starts the optimizer afresh, as if only the weights were given", async () => {
  const options = { job: "renamed.yaml", set: ["init.unused=[out]", "init.fresh=[head]", "train.passes=1"] };
  const events = await trainHere(work, "new-head", { ...options, init: "first" });
  expect(notesOf(events)).toContain("Some parameters are fresh, so the optimizer starts afresh");
  expect(events.find(({ event }) => event === "start")!.step).toBe(0);
  await trainHere(work, "new-head-from-file", { ...options, init: MODEL });
  expect(await areIdentical(work.path("new-head"), work.path("new-head-from-file"))).toBe(true);
});

test.concurrent("so does one that was frozen, since it has no optimizer state", async () => {
  await trainHere(work, "frozen", { job: "steady.yaml", set: ["parameters.hidden.frozen=true"] });
  const events = await trainHere(work, "thawed", { job: "steady.yaml", init: "frozen" });
  expect(notesOf(events)).toContain("hidden.weight was frozen, so the optimizer starts afresh");
  await trainHere(work, "thawed-from-file", { job: "steady.yaml", init: "frozen/model.safetensors" });
  expect(await areIdentical(work.path("thawed"), work.path("thawed-from-file"))).toBe(true);
});

test.concurrent("a model beside an unfinished checkpoint is refused, and each way out works", async () => {
  cpSync(work.path("first"), work.path("both"), { recursive: true });
  const failed = trainHere(work, "both", { set: ["optimizer.learningRate=1e38"], reuse: "overwrite" });
  await expect(failed).rejects.toThrow("is not finite");
  await expect(trainHere(work, "which", { init: "both" })).rejects.toThrow(
    /model\.safetensors, .* at step 0, .*checkpoint\.safetensors\. Give --init the file that you mean/,
  );

  async function distanceFrom(init: string): Promise<number> {
    await trainHere(work, "chosen", { init, set: ["optimizer.learningRate=0", "train.passes=1"], reuse: "overwrite" });
    return distance(work.path("chosen"), work.path("first"));
  }
  expect(await distanceFrom("both/model.safetensors")).toBe(0);
  expect(await distanceFrom("both/checkpoint.safetensors")).toBeGreaterThan(0);
  rmSync(work.path("both", "checkpoint.safetensors"));
  expect(await distanceFrom("both")).toBe(0);
});
