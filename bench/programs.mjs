// Runs the programs that measure, and prints their figures. One that fails leaves a gap, and makes the exit code 1.
import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const here = (path) => fileURLToPath(new URL(path, import.meta.url));

export function noteFailure(message) {
  console.error(message);
  process.exitCode = 1;
}

/** What the program printed, even if it then failed. */
export function outputOf(program, args) {
  const { status, stdout, stderr, error } = spawnSync(program, args, { encoding: "utf8", timeout: 900_000 });
  if (status !== 0) noteFailure(`${[program, ...args].join(" ")} failed: ${error?.message ?? stderr}`);
  return stdout ?? "";
}

/** Libraries print other lines too, as Gloo does. */
export const jsonLines = (program, args) =>
  (outputOf(program, args).match(/^\{.*\}$/gm) ?? []).map((line) => JSON.parse(line));

export const script = (file, ...args) => jsonLines(process.execPath, [here(file), ...args]);

export const eventIn = (events, name) => events.findLast(({ event }) => event === name);

/** The flags that give a job's keys these values. */
export const setting = (values) => Object.entries(values).map(([path, value]) => `--set=${path}=${value}`);

/** Gives `use` an empty folder, which lasts until it returns. */
export function inScratch(use) {
  const folder = mkdtempSync(join(tmpdir(), "scull-bench-"));
  try {
    return use(folder);
  } finally {
    rmSync(folder, { recursive: true });
  }
}

/** Gives `run` an empty folder for its model, and returns its lines and the seconds from command to exit. */
export const wholeRun = (run) =>
  inScratch((out) => {
    const began = performance.now();
    const events = run(out);
    return { events, seconds: eventIn(events, "done") && (performance.now() - began) / 1000 };
  });

export const round = (value) => Number(value.toPrecision(3));

/** A row is a name and its cells. Numbers are rounded, and those that were not measured are left out. */
export function printTable(title, rows) {
  const shown = (cells) =>
    Object.entries(cells)
      .filter(([, value]) => typeof value === "string" || Number.isFinite(value))
      .map(([column, value]) => [column, typeof value === "string" ? value : round(value)]);
  const filled = rows.map(([name, cells]) => [name, shown(cells)]).filter(([, cells]) => cells.length > 0);
  if (filled.length === 0) return;
  console.log(`\n${title}`);
  console.table(Object.fromEntries(filled.map(([name, cells]) => [name, Object.fromEntries(cells)])));
}
