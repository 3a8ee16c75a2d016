// A run's metrics file: a line of JSON for each pass, and a last one once the model is saved and tested.

import { appendFileSync, existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { regularFileSize, UsageError } from "../files/index.js";
import type { RunEvent } from "../job/index.js";

export const METRICS_FILE = "metrics.jsonl";

export const isResult = ({ event }: RunEvent): boolean => event === "pass" || event === "done";

export function appendResult(folder: string, event: RunEvent): void {
  const file = join(folder, METRICS_FILE);
  try {
    appendFileSync(file, `${JSON.stringify(event)}\n`);
  } catch (error) {
    throw new Error(`${file}: cannot be written: ${(error as Error).message}`, { cause: error });
  }
}

/** The whole lines of the `pass` events. */
export const readPassLines = async (folder: string): Promise<string[]> =>
  (await readMetrics(folder)).match(/^\{"event":"pass".*\}\n/gm) ?? [];

export const isRunDone = async (folder: string): Promise<boolean> =>
  /^\{"event":"done"/m.test(await readMetrics(folder));

type Result<Name> = Extract<RunEvent, { event: Name }>;

/** `done` is absent until the run has ended. */
export async function readResults(folder: string): Promise<{ passes: Result<"pass">[]; done?: Result<"done"> }> {
  const done = /^\{"event":"done".*\}$/m.exec(await readMetrics(folder));
  try {
    const passes = (await readPassLines(folder)).map((line) => JSON.parse(line) as Result<"pass">);
    return { passes, done: done ? (JSON.parse(done[0]) as Result<"done">) : undefined };
  } catch (cause) {
    throw new UsageError(`${join(folder, METRICS_FILE)}: is damaged: ${(cause as Error).message}`, { cause });
  }
}

async function readMetrics(folder: string): Promise<string> {
  const file = join(folder, METRICS_FILE);
  if (!existsSync(file)) return "";
  await regularFileSize(file, "a run's metrics");
  return readFile(file, "utf8");
}
