// Linear jobs on the rows that XGBoost's weights were recorded for.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import type { Event } from "../../support/cli.js";

const TASKS = {
  value: [1, "{ type: dense, column: value }", "squaredError"],
  values: [2, "{ type: dense, column: values }", "squaredError"],
  binary: [1, "{ type: class, column: binary, classes: 2 }", "logistic"],
  share: [1, "{ type: dense, column: share }", "multiLabel"],
  class: [3, "{ type: class, column: class, classes: 3 }", "crossEntropy"],
};

const jobOf = ([size, label, cost]: (string | number)[]) => `data: { format: jsonl, train: rows.jsonl }
inputs:
  x: { type: sparse, size: 70 }
  label: ${label}
layers:
  out: { type: fc, input: x, size: ${size} }
cost: { type: ${cost}, label: label }
optimizer: { type: coordinateDescent, l1: 0.01, l2: 0.05 }
train: { passes: 4 }
`;

/** The rows, and a job for each of their labels, such as binary.yaml. */
export const linearFiles = {
  "rows.jsonl": readFileSync(join(import.meta.dirname, "rows.jsonl")),
  ...Object.fromEntries(Object.entries(TASKS).map(([label, task]) => [`${label}.yaml`, jobOf(task)])),
};

export const WEIGHTED = ["inputs.weight={type: dense}", "cost.rowWeight=weight"];

export const passesIn = (events: Event[]) => events.filter(({ event }) => event === "pass");

export function expectClose(found: ArrayLike<number>, expected: ArrayLike<number>, limit: number) {
  expect(found.length).toBe(expected.length);
  expect(Math.max(...Array.from(found, (value, i) => Math.abs(value - expected[i])))).toBeLessThan(limit);
}
