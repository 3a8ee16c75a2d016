// The cases of bench/refusals.mjs that need only small files, each in a process with a 256 MB heap.
import { expect, test } from "vitest";
import { cases } from "../../bench/refusal-cases.mjs";
import { provoke } from "../../bench/refusals.mjs";

const NAMES = [
  "job: nested lists",
  "job: stray commas",
  "job: layers",
  "job: stars in parameters",
  "pattern: stars",
  "npy: false shape",
  "sheet: cells",
  "memory: layer, cpu",
  "memory: array table, cpu",
];

test.for(NAMES)("%s is refused with exit code 2", async (name) => {
  const one = cases.find((candidate) => candidate.name === name)!;
  expect(await provoke(one)).toMatchObject({ code: 2, message: expect.stringMatching(one.says) });
});
