// The cases of bench/refusals.mjs that need only small files.
import { expect, test } from "vitest";
import { cases } from "../../bench/refusal-cases.mjs";
import { prepare, provoke } from "../../bench/refusals.mjs";
import { runHere } from "../support/here.js";
import { scratchFolder } from "../support/scratch.js";

test.for(cases.filter(({ large, device }) => !large && device !== "webgpu"))("$name names its limit", async (one) => {
  const folder = scratchFolder();
  expect((await runHere(folder, await prepare(one, folder))).refusal).toMatch(one.says);
});

const NAMES = [
  "job: nested lists",
  "job: stars in parameters",
  "pattern: stars",
  "npy: false shape",
  "sheet: cells",
  "memory: layer, cpu",
  "memory: array table, cpu",
];

test.for(NAMES)("%s exits with 2 under a 256 MB heap", async (name) => {
  const one = cases.find((candidate) => candidate.name === name)!;
  expect(await provoke(one)).toMatchObject({ code: 2, message: expect.stringMatching(one.says) });
});
