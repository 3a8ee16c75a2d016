// A wrong job, flag or data file is refused before anything starts, with words that say how to mend it.
import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { expect, test } from "vitest";
import { Workspace } from "../support/cli.js";
import { refusalOf } from "../support/here.js";
import { HEART_JOB, heartFiles } from "../support/runs.js";

const work = new Workspace({
  ...heartFiles,
  "key.yaml": HEART_JOB.replace("learningRate", "learningrate"),
  "layer.yaml": HEART_JOB.replace("type: dropout", "type: dropuot"),
  "input.yaml": HEART_JOB.replace("input: features", "input: feature"),
  "value.yaml": HEART_JOB.replace("size: 200", "size: many"),
  "table.yaml": HEART_JOB.replace(/data: .*/, "data: { format: csv, train: table.csv }"),
  "table.csv": "features,label\n1,a\n2,b\nthree,a\n",
});

const CLUSTER = "--trainers 2 --pservers 2";

test.each([
  ["train key.yaml", /key\.yaml:13:3: optimizer\.learningrate: .*did you mean "learningRate"/],
  ["train value.yaml", /value\.yaml:6:\d+: layers\.hidden\.size: expected .*number, found "many"/],
  ["train job.yaml --set train.pases=2", /--set train\.pases=2: .*did you mean "passes"/],
  ["train job.yaml --set train.precision=mixed", /mixed cannot be used/],
  ["train job.yaml --trainers 2 --pservers 0", /--pservers 0: .*expected at least 1 for several trainers/],
  ["train job.yaml --trainers two", /--trainers: expected a whole number from 1 to 1024, found "two"/],
  ["train job.yaml --rank 1", /--connect and --rank must be given together/],
  ["train job.yaml --connect 127.0.0.1:0,127.0.0.1:0 --rank 0", /--connect: expected .*several different ones/],
  ["train job.yaml --resume", /--resume needs --out/],
  ["train job.yaml --out job.yaml", /job\.yaml: expected a run's folder, found a file/],
])("scull %s", async (line, message) => {
  expect(await refusalOf(work, `${line} --json`)).toMatch(message);
  expect(existsSync(work.path("runs"))).toBe(false);
});

test.concurrent.each([
  [`train layer.yaml ${CLUSTER}`, /layer\.yaml:7:\d+: layers\.drop\.type: expected .*did you mean "dropout"/],
  [`train input.yaml ${CLUSTER}`, /input\.yaml:6:\d+: layers\.hidden\.input: .*did you mean "features"/],
  [`train table.yaml ${CLUSTER}`, /table\.csv, line 4, column "features": expected a number, found "three"/],
  ["train job.yaml --fast", /Unknown argument: fast/],
  // An address kept for documentation, which no machine could bind even if the guard failed.
  ["pserver --listen 192.0.2.1:0", /192\.0\.2\.1:0 is not a loopback address.*--insecure/],
])("scull %s exits with 2", async (line, message) => {
  const runs = `runs-${randomUUID()}`;
  const out = line.startsWith("train") && !/--out|--resume/.test(line) ? `--out ${runs}/a` : "";
  const command = work.scull(`${line} --json ${out}`);
  expect(await command.fails(2)).toMatch(message);
  expect(command.events).toEqual([]);
  expect(existsSync(work.path(runs))).toBe(false);
});

test.concurrent.each([
  ["weights", "--set layers.hidden.size=100000000", /parameter hidden\.weight needs [\d.]+ GiB/],
  ["outputs", "--set layers.hidden.size=5000000 --set train.batchSize=270", /layer hidden needs [\d.]+ GiB/],
])("too little memory for its %s names the layer", async (out, flags, message) => {
  expect(await work.scull(`train job.yaml --out ${out} ${flags}`).fails(2)).toMatch(message);
  expect(existsSync(work.path(out))).toBe(false);
});
