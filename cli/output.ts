// Events, checks and numbers as the commands print them.

import type { Device } from "../compute/index.js";
import type { Scores } from "../gradientmachine/index.js";
import { alignColumns } from "./table.js";

type Event = { event: string } & Record<string, unknown>;

export const printJson = (event: Event): void => console.log(JSON.stringify(event));

/** Prints `event` under `--json`, and otherwise `text`. */
export const printEvent = (json: boolean | undefined, event: Event, text: string, print = console.log): void =>
  json ? printJson(event) : print(text);

export const printNote = (json: boolean | undefined, message: string, print = console.log): void =>
  printEvent(json, { event: "note", message }, message, print);

/** Prints each check as JSON or, at the end, a table of them. Returns the names of those that failed. */
export async function printChecks<Check extends { readonly passed: boolean }>(
  json: boolean | undefined,
  checks: AsyncIterable<Check>,
  describe: (check: Check) => [name: string, details: string],
): Promise<string[]> {
  const rows: string[][] = [];
  try {
    for await (const check of checks) {
      rows.push([check.passed ? "ok" : "WRONG", ...describe(check)]);
      if (json) printJson({ event: "check", ...check });
    }
  } finally {
    if (!json && rows.length > 0) console.log(alignColumns(rows));
  }
  return rows.flatMap(([result, name]) => (result === "ok" ? [] : name));
}

export const nameDevice = ({ kind, description }: Pick<Device, "kind" | "description">): string =>
  `${kind === "cpu" ? "the CPU" : "WebGPU"}: ${description}`;

/** Null stands for a score that is mathematically undefined. */
export const formatNumber = (value: number | null): string => value?.toPrecision(4) ?? "undefined";

export function formatScores(scores: Scores): string {
  return Object.entries(scores)
    .map(([name, score]) => `${name} ${formatNumber(score)}`)
    .join(", ");
}

export function formatUnknown(shares: Readonly<Record<string, number>>): string {
  const parts = Object.entries(shares).map(([column, share]) => `${column} ${formatNumber(100 * share)}%`);
  return `Unknown ids, by column: ${parts.join(", ")}`;
}
