// Training from a program.
import { existsSync } from "node:fs";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { train, UsageError } from "../../dist/api/index.js";
import { Workspace } from "../support/cli.js";
import { areIdentical, HEART_JOB, heartFiles, trainHere } from "../support/runs.js";

const work = new Workspace(heartFiles);
const job = parse(HEART_JOB);
job.data.dir = work.path();
const into = (out: string) => ({ out: work.path(out), device: "cpu", threads: 1 }) as const;

test("an object and its file train as the command does, and tell of each pass", async () => {
  const events = [];
  const result = await train(job, { ...into("object"), onEvent: (event) => events.push(event) });
  await train(work.path("job.yaml"), into("file"));
  await trainHere(work, "command");
  for (const out of ["object", "file"]) expect(await areIdentical(work.path(out), work.path("command"))).toBe(true);
  expect(events.filter(({ event }) => event === "pass").map(({ pass }) => pass)).toEqual([1, 2, 3, 4, 5]);
  expect(events.at(-1)).toEqual({ event: "done", ...result });
});

test.for([{}, { trainers: 2, pservers: 1 }])("a run on %o that is aborted resumes as if unbroken", async (cluster) => {
  const [name, stop] = [`stopped${Object.keys(cluster).length}`, new AbortController()];
  let [last, pids] = [0, []];
  const onEvent = (event) => {
    if (event.event === "start") pids = event.processes.map(({ pid }) => pid).filter((pid) => pid !== process.pid);
    if (event.event === "pass") stop.abort(new Error("enough"));
    last = event.pass ?? last;
  };
  const endless = { ...into(name), set: { cluster, "train.passes": 1e6 } };
  await expect(train(job, { ...endless, signal: stop.signal, onEvent })).rejects.toThrow("enough");
  for (const pid of pids) expect(() => process.kill(pid, 0)).toThrow("ESRCH");

  const set = { cluster, "train.passes": last + 2 };
  await train(job, { ...into(name), set, resume: true });
  await train(job, { ...into(`${name}-unbroken`), set });
  expect(await areIdentical(work.path(name), work.path(`${name}-unbroken`))).toBe(true);
});

test("a listener's error stops the run, which keeps a checkpoint", async () => {
  const onEvent = ({ event }) => {
    if (event === "pass") throw new RangeError("mine");
  };
  await expect(train(job, { ...into("thrown"), set: { "train.passes": 1e6 }, onEvent })).rejects.toThrow(RangeError);
  expect(existsSync(work.path("thrown/checkpoint.safetensors"))).toBe(true);
});

test.for([
  [{ ...job, layers: { out: { type: "fcc" } } }, {}, 'did you mean "fc"'],
  [job, { resum: true }, 'did you mean "resume"'],
  [job, { resume: true, overwrite: true }, "exclude each other"],
  [job, { set: { "train.passes": -1 } }, "train.passes"],
])("a wrong job or option is refused before a folder is made: %#", async ([wrong, options, cause]) => {
  const error = await train(wrong, { ...into("wrong"), ...options }).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(UsageError);
  expect(error.message).toContain(cause);
  expect(existsSync(work.path("wrong"))).toBe(false);
});
