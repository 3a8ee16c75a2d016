// A run's folder: no flag and no second run destroys a result in silence, and a damaged file is never used.
import { cpSync, mkdirSync, readdirSync, readFileSync } from "node:fs";
import { beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { TensorFile } from "../../dist/files/index.js";
import { Workspace } from "../support/cli.js";
import { refusalOf } from "../support/here.js";
import { areIdentical, ENDLESS, HEART_JOB, heartFiles, metricsOf, trainHere } from "../support/runs.js";

const work = new Workspace(heartFiles);

beforeAll(async () => void (await trainHere(work, "first")));

const copyOfFirst = (name: string): void => cpSync(work.path("first"), work.path(name), { recursive: true });

const contentsOf = (name: string): Record<string, string> =>
  Object.fromEntries(readdirSync(work.path(name)).map((file) => [file, readFileSync(work.path(name, file), "hex")]));

describe.concurrent("--out", () => {
  test("is by default a new folder for each run", async () => {
    const runs = await Promise.all([1, 2].map(() => work.scull("train linear.yaml").succeeds()));
    const folders = runs.map(({ stdout }) => /Saved in runs.(.*)/.exec(stdout)![1]);
    expect(readdirSync(work.path("runs")).sort()).toEqual(folders.sort());
  });

  test("may exist empty, and ends with a job that repeats the run", async () => {
    mkdirSync(work.path("empty"));
    await trainHere(work, "empty");
    expect(readdirSync(work.path("empty")).sort()).toEqual([
      "checkpoint.safetensors",
      "events.out.tfevents.000001.scull",
      "metrics.jsonl",
      "model.safetensors",
      "report.html",
      "resolved-job.json",
    ]);
    await trainHere(work, "repeated", { job: "empty/resolved-job.json" });
    expect(await areIdentical(work.path("repeated"), work.path("empty"))).toBe(true);
  });

  test.each(["", "--trainers 2"])("refuses an earlier run %s", async (flags) => {
    const before = contentsOf("first");
    expect(await work.scull(`train job.yaml --out first ${flags}`).fails(2)).toMatch(/first holds an earlier run/);
    expect(contentsOf("first")).toEqual(before);
  });

  test("is locked during a run, and --overwrite keeps the old model until the new one is whole", async () => {
    copyOfFirst("replaced");
    const running = work.scull(
      `train linear.yaml --out replaced --overwrite --json --pservers 1 --set cluster.restarts=0 ${ENDLESS}`,
    );
    const { processes } = await running.event("start");
    await running.event("pass");
    for (const reuse of ["overwrite", "resume"] as const)
      await expect(trainHere(work, "replaced", { reuse })).rejects.toThrow(`in use by process ${running.pid}`);
    process.kill(processes[0].pid, "SIGKILL");
    await running.fails(1);
    expect(contentsOf("replaced")["model.safetensors"]).toBe(contentsOf("first")["model.safetensors"]);

    await trainHere(work, "replaced", { job: "linear.yaml", reuse: "overwrite" });
    await trainHere(work, "linear", { job: "linear.yaml" });
    expect(await areIdentical(work.path("replaced"), work.path("linear"))).toBe(true);
    expect(metricsOf(work.path("replaced")).map(({ event }) => event)).toEqual(["pass", "pass", "done"]);
  });
});

describe.concurrent("--resume", () => {
  test("names each change that it refuses, and leaves the run as it was", async () => {
    copyOfFirst("changed");
    work.write("changed.yaml", HEART_JOB.replace("rate: 0.3", "rate: 0.5"));
    const flags = "--set train.seed=3 --set train.passes=4";
    const message = await refusalOf(work, `train changed.yaml --out changed --resume ${flags}`);
    expect(message).toMatch(/changed\.yaml:7:\d+: layers\.drop\.rate: --resume cannot change this from 0\.3 to 0\.5/);
    expect(message).toContain("train.seed: --resume cannot change this from 0 to 3");
    expect(message).toContain("train.passes: expected at least 5");
    expect(contentsOf("changed")).toEqual(contentsOf("first"));
  });

  test("takes the same data from another folder, but not other data", async () => {
    copyOfFirst("moved");
    work.write("elsewhere/job.yaml", HEART_JOB);
    work.write("elsewhere/heart_scale", heartFiles.heart_scale.replace("1:0.708333", "1:0.7"));
    const resume = () => trainHere(work, "moved", { job: "elsewhere/job.yaml", reuse: "resume" });
    await expect(resume()).rejects.toThrow("the training data has changed");
    work.write("elsewhere/heart_scale", heartFiles.heart_scale);
    await resume();
    expect(await areIdentical(work.path("moved"), work.path("first"))).toBe(true);
  });

  test("says that it ignores --init, and that other slices give other bits", async () => {
    copyOfFirst("noted");
    const notesOn = async (options: { init?: string; set: string[] }): Promise<string> =>
      (await trainHere(work, "noted", { ...options, reuse: "resume" })).map(({ message }) => message).join("\n");
    expect(await notesOn({ set: ["cluster.slices=1"] })).not.toMatch(/--init|slices/);
    const notes = await notesOn({ init: "absent", set: ["cluster.slices=2"] });
    expect(notes).toContain("--init is ignored");
    expect(notes).toContain("cluster.slices changes from 1 to 2, so the bits will differ");
  });

  test("never starts afresh", async () => {
    await expect(trainHere(work, "absent", { reuse: "resume" })).rejects.toThrow("has no checkpoint to resume from");
  });
});

test("--resume holds the lock from before it reads the checkpoint", async () => {
  copyOfFirst("contested");
  const resume = (passes: number) => trainHere(work, "contested", { reuse: "resume", set: [`train.passes=${passes}`] });
  const spy = vi.spyOn(TensorFile, "open").mockImplementationOnce(async (file) => {
    await expect(resume(7)).rejects.toThrow(`in use by process ${process.pid}`);
    return TensorFile.open(file);
  });
  onTestFinished(() => spy.mockRestore());
  expect((await resume(6)).at(-1)).toMatchObject({ event: "done", step: 60 });
  expect(spy).toHaveBeenCalledWith(work.path("contested", "checkpoint.safetensors"));
});

test.concurrent.each([
  ["flipped", "checkpoint", "train job.yaml --resume --out flipped", "is damaged"],
  ["cut", "checkpoint", "train job.yaml --init cut", "cut short"],
  ["flipped-model", "model", "predict flipped-model heart_scale", "is damaged"],
  ["cut-model", "model", "test cut-model", "cut short"],
])("a damaged file is refused: %s %s", async (folder, kind, line, reason) => {
  copyOfFirst(folder);
  const bytes = readFileSync(work.path(folder, `${kind}.safetensors`));
  bytes[bytes.length - 100] ^= 1;
  work.write(`${folder}/${kind}.safetensors`, folder.startsWith("cut") ? bytes.subarray(0, -200) : bytes);
  expect(await refusalOf(work, line)).toMatch(new RegExp(`${kind}\\.safetensors: .*${reason}`));
});
