// The examples that come with the package.

import { existsSync, readdirSync } from "node:fs";
import { cp, readFile } from "node:fs/promises";
import { join, relative, resolve } from "node:path";
import { parse } from "yaml";
import { blameFile, UsageError } from "../files/index.js";

const ROOT = join(import.meta.dirname, "../../examples");

export const exampleNames = (): string[] =>
  readdirSync(ROOT)
    .filter((name) => existsSync(join(ROOT, name, "job.yaml")))
    .sort();

export async function titleOf(name: string): Promise<string> {
  return /^# (.*)/.exec(await readFile(join(ROOT, name, "README.md"), "utf8"))![1];
}

/** The example whose folder holds this one's data, and the data's credit. */
async function dataOwnerOf(name: string): Promise<string> {
  const { data } = parse(await readFile(join(ROOT, name, "job.yaml"), "utf8")) as { data: { dir?: string } };
  const folder = relative(ROOT, resolve(ROOT, name, data.dir ?? "."));
  return exampleNames().includes(folder) ? folder : name;
}

/** Copies it to `dir/name`, and beside it any example whose data it reads, unless that is there already. */
export async function copyExample(name: string, dir: string): Promise<{ written: string[]; kept: string[] }> {
  if (existsSync(join(dir, name)))
    throw new UsageError(`${join(dir, name)} exists. Remove it, or give another folder after the example's name`);
  const [written, kept]: string[][] = [[], []];
  for (const each of new Set([await dataOwnerOf(name), name])) {
    const folder = join(dir, each);
    if (existsSync(folder)) kept.push(folder);
    else {
      await cp(join(ROOT, each), folder, { recursive: true, force: false }).catch(blameFile(folder));
      written.push(folder);
    }
  }
  return { written, kept };
}
