// Runs that follow files or a reader: each row is trained on once, whatever stops the run.
import { appendFileSync, readFileSync, rmSync } from "node:fs";
import { expect, test } from "vitest";
import { range } from "../../../dist/compute/index.js";
import { TensorFile } from "../../../dist/files/index.js";
import { trainTogether } from "../../pserver/support.js";
import { aucOf } from "../../pserver/tables/support.js";
import { type Event, Workspace } from "../../support/cli.js";
import { eventsOf } from "../../support/here.js";
import { factsOf, metricsOf, type Options, tensorsOf, trainHere } from "../../support/runs.js";
import { deliver, followUntil, JOB, logOf, publishedIn } from "./support.js";

const work = new Workspace({
  "job.yaml": JOB,
  ...Object.fromEntries(range(3).map((hour) => [`logs/${hour}.csv`, logOf(hour)])),
});
const from = (folder: string, ...more: string[]): string[] => [`data.train=${work.path(folder, "*.csv")}`, ...more];
const stateOf = (out: string) => tensorsOf(work.path(out), "checkpoint");
const passesOf = (out: string) =>
  metricsOf(work.path(out)).map(({ file, rows }) => `${rows} of ${file?.split("/").at(-1)}`);
const together = (mode: string, servers: number) => (_work, out: string, options: Options) =>
  trainTogether(work, out, { mode, trainers: 2, servers }, options);

await followUntil(work, "unbroken", 3);

test("files are taken as they come, and a stop within one loses and repeats no row", async () => {
  deliver(work, "late/0.csv", logOf(0));
  const stop = new AbortController();
  function watch({ event, pass, step }: Event): void {
    if (event === "pass") deliver(work, `late/${pass}.csv`, logOf(pass));
    if (event === "published" && step >= 7) stop.abort();
  }
  await followUntil(work, "stopped", 3, { set: from("late"), watch, signal: stop.signal });
  expect((await factsOf(work.path("stopped"), "checkpoint")).position).toMatchObject({ pass: 1, batch: 3 });

  rmSync(work.path("late/0.csv"));
  deliver(work, "late/2.csv", logOf(2));
  await followUntil(work, "stopped", 3, { set: from("late"), reuse: "resume" });
  expect(await stateOf("stopped")).toEqual(await stateOf("unbroken"));
  expect(passesOf("stopped")).toEqual(["300 of 0.csv", "300 of 1.csv", "300 of 2.csv"]);
});

test.for([
  ["sync", 2, []],
  ["allReduce", 0, []],
  ["sync", 1, ["data.memoryMiB=0.002", "layers.hidden={type: batchNorm}"]],
] as const)("%s with %i servers and %j has one process's bits and scores", async ([mode, servers, set]) => {
  const [alone, cluster] = ["alone", mode].map((name) => `${name}-${servers}`);
  await followUntil(work, alone, 3, { set: [...set] });
  await followUntil(work, cluster, 3, { set: [...set] }, together(mode, servers));
  expect(await stateOf(cluster)).toEqual(await stateOf(alone));
  const scoresOf = (out: string) => metricsOf(work.path(out)).map(({ validation }) => validation);
  expect(scoresOf(cluster)).toEqual(scoresOf(alone));
});

test("a batch is scored by the weights before it", async () => {
  const set = ["train.batchSize=300"];
  await followUntil(work, "first", 1, { set });
  const predictions = await eventsOf(work, "predict first logs/1.csv");
  await followUntil(work, "first", 2, { set, reuse: "resume" });
  const rows = logOf(1)
    .split(/(?<=\n)/)
    .slice(1);
  expect(metricsOf(work.path("first"))[1].validation.auc).toBeCloseTo(
    aucOf(
      predictions.map(({ output }) => output[1]),
      rows,
    ),
    4,
  );
  expect(readFileSync(work.path("first/report.html"), "utf8")).toContain("validation/auc");
});

test("an id's occurrences in all files count towards its admission, and later sequences may be longer", async () => {
  ["7,1 2,1", "8,1,0"].forEach((row, i) => deliver(work, `rare/${i}.csv`, `user,item,click\n${row}\n`));
  const model = [
    "inputs={user: {type: ids}, item: {type: ids, sequence: true, below: 20}, click: {type: class, classes: 2}}",
    "layers={users: {type: embedding, input: user, size: 2, capacity: 128, admitAfter: 2}, items: {type: embedding, input: item, size: 2, pool: mean}, out: {type: fc, input: [users, items], size: 1}}",
  ];
  const watch = ({ event }: Event) =>
    void (event === "start" && deliver(work, "rare/2.csv", "user,item,click\n7,1 2 3 4 5 6 7 8 9 10 11,0\n"));
  await followUntil(work, "rare-run", 3, { set: from("rare", ...model), watch });
  expect((await eventsOf(work, "predict rare-run rare/*.csv")).map(({ unknown }) => unknown)).toEqual([
    [],
    ["user"],
    [],
  ]);
});

test("a bad file is set aside within maxBadRows, and past that the run saves and fails", async () => {
  deliver(work, "bad/0.csv", "no,such,columns\n1,2,3\n");
  deliver(work, "bad/1.csv", `${logOf(1)}1,2,maybe\n`);
  deliver(work, "bad/2.csv", logOf(2));
  const watch = ({ event, pass }: Event) =>
    void (event === "pass" && pass === 2 && deliver(work, "bad/3.csv", "\u0001\n\u0002\n"));
  await expect(
    followUntil(work, "bad-run", 9, { set: from("bad", "data.maxBadRows=2", "train.publishSeconds=1000"), watch }),
  ).rejects.toThrow(/3\.csv[^]*raise data\.maxBadRows/);
  expect((await factsOf(work.path("bad-run"), "checkpoint")).position.pass).toBe(2);
  expect((await publishedIn(work.path("bad-run"))).step).toBe(10);

  deliver(work, "bad/4.csv", logOf(4));
  await followUntil(work, "bad-run", 3, { set: from("bad", "data.maxBadRows=3"), reuse: "resume" });
  expect(passesOf("bad-run")).toEqual(["300 of 1.csv", "300 of 2.csv", "300 of 4.csv"]);
  expect(readFileSync(work.path("bad-run/bad-rows.txt"), "utf8")).toMatch(
    /^.*0\.csv is set aside.*\n.*1\.csv, line 302.*\n.*3\.csv is set aside.*\n$/,
  );
});

test.for([
  ["alone", trainHere],
  ["on a server", together("sync", 1)],
] as const)("a run that diverges %s names its file", async ([name, train]) => {
  for (const [file, x] of [1, 1e30, 1].entries()) work.write(`diverging/${file}.csv`, `x,y\n${x},1\n0,0\n`);
  const set = from(
    "diverging",
    "inputs={x: {type: dense}, y: {type: dense}}",
    "layers={out: {type: fc, input: x, size: 1}}",
    "cost={type: squaredError, label: y}",
    "evaluators=[]",
  );
  await expect(followUntil(work, `diverged ${name}`, 3, { set }, train)).rejects.toThrow(
    /^while training on \S*1\.csv: the gradient of out.weight is not finite at step 2;/,
  );
});

test("with --init, the folder may be empty at first, and a file that grows gives only its new rows", async () => {
  function watch({ event, pass }: Event): void {
    if (event === "start") deliver(work, "growing/today.csv", logOf(5, 20));
    if (event === "pass" && pass === 1) appendFileSync(work.path("growing/today.csv"), "1,2,0\n3,4,1\n");
  }
  await expect(followUntil(work, "grown", 2, { set: from("growing") })).rejects.toThrow("there are none");
  await followUntil(work, "grown", 2, { set: from("growing"), init: "unbroken", watch });
  expect(passesOf("grown")).toEqual(["20 of today.csv", "2 of today.csv"]);
});

test("the metrics of a long run are thinned, and a resume keeps the passes of its checkpoint", async () => {
  await followUntil(work, "thin", 1);
  const line = readFileSync(work.path("thin/metrics.jsonl"), "utf8");
  work.write(
    "thin/metrics.jsonl",
    line.repeat(Math.ceil(2 ** 22 / line.length) + 1) + line.replace('"pass":1', '"pass":2'),
  );
  await followUntil(work, "thin", 2, { reuse: "resume" });
  expect(readFileSync(work.path("thin/metrics.jsonl")).length).toBeLessThan(0.8 * 2 ** 22);
  expect(metricsOf(work.path("thin")).filter(({ pass }) => pass === 2)).toMatchObject([{ step: 10 }]);
});

const READER = `
export default {
  data: {
    format: "reader",
    train: "clicks",
    follow: true,
    async *reader(topic, { position = 0, mark }) {
      for (let offset = position; offset < 70_000; offset++) {
        yield { id: offset % 1000, y: 0 };
        if (offset % 1000 === 999) mark(offset + 1);
      }
    },
  },
  inputs: { id: { type: "ids" }, y: { type: "dense" } },
  layers: { count: { type: "embedding", input: "id", size: 1, capacity: 4096, evict: "lfu" } },
  cost: { type: "squaredError", label: "y" },
  optimizer: { type: "sgd" },
  train: { batchSize: 8192, publishSeconds: 1e-9 },
  cluster: { slices: 2 },
};`;

test("a reader is handed its saved position, so that each of its rows counts once", async () => {
  work.write("reader.mjs", READER);
  const stop = new AbortController();
  const watch = ({ event }: Event) => void (event === "published" && stop.abort());
  await trainHere(work, "read", { job: "reader.mjs", watch, signal: stop.signal });
  const { stream, position } = await factsOf(work.path("read"), "checkpoint");
  expect([stream!.position, position.batch]).toEqual([66_000, 0]);

  const events = await together("sync", 1)(work, "read", { job: "reader.mjs", reuse: "resume" });
  expect(events.at(-1)!.event).toBe("done");
  const file = await TensorFile.open(work.path("read/checkpoint.safetensors"));
  expect(new Set(new BigUint64Array(await file.slice("count.weight.lfu", "U64")))).toEqual(new Set([70n]));
  await file.close();
});

test.for([
  ["data.validation=0.1", "each batch is scored before"],
  ["train.passes=2", "each row is trained on once"],
  ["optimizer={type: lbfgs}", "solves for all the rows at once"],
  ["cluster={mode: async, trainers: 2, pservers: 1}", "take each batch together"],
  [`data.train=${work.path("logs")}`, "expected a pattern of files"],
])("%s is refused", async ([set, message]) => {
  await expect(trainHere(work, "refused", { set: [set] })).rejects.toThrow(message);
});
