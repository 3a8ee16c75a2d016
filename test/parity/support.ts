// Trains a case through the command line, and compares every weight with the one that PyTorch ends with.
import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect } from "vitest";
import { TensorFile } from "../../dist/files/index.js";
import { MAIN } from "../support/cli.js";
import { scratchFolder } from "../support/scratch.js";

const LIMIT = 1e-4;
export const CASES = join(import.meta.dirname, "cases");

/** The events that a command prints. Throws if it fails. */
export async function scull(args: string[], env = process.env) {
  const { stdout } = await promisify(execFile)(process.execPath, [MAIN, ...args, "--json"], { env, timeout: 55_000 });
  return stdout
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
}

async function load(path: string) {
  const file = await TensorFile.open(path);
  const shapes: Record<string, number[]> = {};
  const values: Record<string, number[]> = {};
  for (const [name, { shape }] of file.tensors) {
    [shapes[name], values[name]] = [shape, []];
    for await (const chunk of file.chunks(name)) values[name].push(...chunk);
  }
  await file.close();
  return { shapes, values, metadata: file.metadata };
}

export async function expectParity(name: string, flags: string[], env?: NodeJS.ProcessEnv) {
  const [job, init, goal] = ["job.yaml", "init.safetensors", "expected.safetensors"].map((file) =>
    join(CASES, name, file),
  );
  const out = scratchFolder();
  const events = await scull(["train", job, "--init", init, "--out", out, ...flags], env);
  const [expected, found] = [await load(goal), await load(join(out, "model.safetensors"))];

  // XGBoost keeps its base score outside the weights too.
  delete found.shapes["out.base_margin"];
  expect(found.shapes).toEqual(expected.shapes);
  for (const [tensor, values] of Object.entries(expected.values)) {
    const differences = values.map((value, i) => Math.abs(value - found.values[tensor][i]));
    expect(Math.max(...differences), tensor).toBeLessThan(LIMIT);
  }
  if (expected.metadata.testCost) {
    const { cost } = events.find(({ event }) => event === "done").test;
    expect(Math.abs(cost - Number(expected.metadata.testCost)), "the test cost").toBeLessThan(LIMIT);
  }
}
