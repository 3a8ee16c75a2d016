// From the paths and patterns that a user gives to the files that they stand for.

import { existsSync, statSync } from "node:fs";
import { dirname, relative, resolve, sep } from "node:path";
import { refuseUrl, UsageError } from "../../files/index.js";
import type { Files } from "../formats/index.js";

/** A path or pattern, a path for each input, or a list of either. */
export type FileSet = Files | readonly Files[];

/** Makes every path of `set` start at `dir`. */
export function resolveFiles(dir: string, set: FileSet): Files[] {
  const resolveEach = (paths: Record<string, string>): Files =>
    Object.fromEntries(Object.entries(paths).map(([input, path]) => [input, resolve(dir, path)]));
  return [set].flat().map((file) => (typeof file === "string" ? resolve(dir, file) : resolveEach(file)));
}

/** The files of `set` in its order, with each pattern replaced by its matches. */
export async function listFiles(set: FileSet): Promise<Files[]> {
  const lists = [set].flat().map(async (file) => (typeof file === "string" ? expandPattern(file) : [file]));
  return (await Promise.all(lists)).flat();
}

const pathsOf = (files: readonly Files[]): string[] =>
  files.flatMap((file) => (typeof file === "string" ? file : Object.values(file)));

/** Reports a missing file before hours go into reading the others. */
export function checkExist(files: readonly Files[]): void {
  const absent = pathsOf(files).find((path) => !existsSync(path));
  if (absent === undefined) return;
  refuseUrl(absent);
  const folder = dirname(absent);
  throw new UsageError(`${absent}: ${existsSync(folder) ? "no such file" : `there is no folder ${folder}`}`);
}

/** A pipe would give a second reading only what the first had left. */
function isPipe(path: string): boolean {
  const stats = statSync(path, { throwIfNoEntry: false });
  return stats !== undefined && !stats.isFile() && !stats.isDirectory();
}

export const areRereadable = (files: readonly Files[]): boolean => !pathsOf(files).some(isPipe);

export function checkRereadable(files: readonly Files[]): void {
  checkExist(files);
  const pipe = pathsOf(files).find(isPipe);
  if (pipe) throw new UsageError(`${pipe}: expected a file, found a pipe or device, which training cannot read twice`);
}

async function expandPattern(path: string): Promise<string[]> {
  const matches = await findMatches(path);
  if (matches?.length === 0) throw new UsageError(`${path}: no file has this name or matches it as a pattern`);
  return matches ?? [path];
}

/** Undefined if `path` is no pattern. One that exists is none, so a file or folder may have a name like `data [old]`. */
export async function findMatches(path: string): Promise<string[] | undefined> {
  if (existsSync(path)) return undefined;
  refuseUrl(path);
  let cwd = resolve(path);
  while (!existsSync(cwd) && cwd !== dirname(cwd)) cwd = dirname(cwd);
  const pattern = relative(cwd, path).replaceAll(sep, "/");
  const { findMatches, isPattern } = await import("./patterns.js");
  if (!isPattern(pattern)) return undefined;
  const matches = await findMatches(pattern, cwd);
  const paths = matches.toSorted().map((match) => resolve(cwd, match));
  // `**` matches a folder and also what is in it, which must not be read twice.
  const parents = new Set(paths.map((match) => dirname(match)));
  return paths.filter((match) => !parents.has(match));
}

/** Names some files in a message. */
export function nameOf(set: FileSet): string {
  const [first, ...others] = [set].flat();
  const name = typeof first === "string" ? first : Object.values(first).join(" and ");
  return others.length > 0 ? `${name} and ${others.length} more` : name;
}

/** Begins the name of a temporary folder of the rows that a program has given, which is gone once its run has ended. */
export const MEMORY_ROWS_PREFIX = "scull-rows-";
