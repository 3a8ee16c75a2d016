// What XGBoost has answered, and checks that a scull model answers the same.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import type { Workspace } from "../../support/cli.js";
import { eventsOf } from "../../support/here.js";

const FOLDER = join(import.meta.dirname, "../../fixtures/xgboost");

export const fixtures = Object.fromEntries(readdirSync(FOLDER).map((name) => [name, readFileSync(join(FOLDER, name))]));

export const CASES = ["binary", "regression", "fraction", "classes", "targets", "labels"];

export interface Answers {
  names: string[] | null;
  predictions: number[][];
  contributions: number[][][];
}

export const jsonIn = (workspace: Workspace, name: string) => JSON.parse(readFileSync(workspace.path(name), "utf8"));

export function expectClose(found: number[], expected: number[]): void {
  expect(found.length).toBe(expected.length);
  expect(found.length).toBeGreaterThan(0);
  expect(Math.max(...found.map((value, i) => Math.abs(value - expected[i])))).toBeLessThan(1e-6);
}

export async function expectAnswers(
  workspace: Workspace,
  run: string,
  file: string,
  answers: Answers,
  names = answers.names,
) {
  const [predictions, contributions] = await Promise.all(
    ["", "--contributions"].map((flag) => eventsOf(workspace, `predict ${run} ${file} ${flag}`)),
  );
  // Of two classes, XGBoost gives only the second's probability.
  const groups = answers.predictions[0].length;
  expectClose(
    predictions.flatMap(({ output }) => output.slice(-groups)),
    answers.predictions.flat(),
  );

  const width = answers.contributions[0][0].length;
  const columnOf = (name: string) => (name === "(bias)" ? width - 1 : names ? names.indexOf(name) : Number(name));
  const spread = contributions.flatMap((row) =>
    row.contributions.flatMap((values: number[]) => {
      const all = Array(width).fill(0);
      values.forEach((value, i) => (all[columnOf(row.features[i])] = value));
      return all;
    }),
  );
  expectClose(spread, answers.contributions.flat(2));
}
