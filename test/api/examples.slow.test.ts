// The examples that are programs.
import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { train } from "../../dist/api/index.js";
import { root } from "../support/manual.js";
import { scratchFolder } from "../support/scratch.js";

test("the GAN puts at least 5% of its samples on each of 8 modes", { timeout: 300_000 }, async () => {
  const { stdout } = await promisify(execFile)(process.execPath, [join(root, "examples/gan/gan.mjs")]);
  const shares = stdout.match(/[\d.]+(?=%)/g)!.map(Number);
  expect(shares).toHaveLength(8);
  expect(Math.min(...shares)).toBeGreaterThanOrEqual(5);
});

test("the job with its own layer, cost and optimizer beats logistic regression", async () => {
  const options = { out: scratchFolder(), device: "cpu", threads: 1 } as const;
  const { test: scores } = await train(join(root, "examples/custom/job.mjs"), options);
  expect(scores!.accuracy).toBeGreaterThan(0.96);
});
