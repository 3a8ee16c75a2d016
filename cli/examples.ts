// The examples that come with the package.

import { existsSync, readdirSync } from "node:fs";
import { cp, readFile } from "node:fs/promises";
import { join } from "node:path";
import { blameFile, UsageError } from "../files/index.js";

const ROOT = join(import.meta.dirname, "../../examples");

export const exampleNames = (): string[] =>
  readdirSync(ROOT, { withFileTypes: true })
    .filter((entry) => entry.isDirectory())
    .map(({ name }) => name)
    .sort();

const pageOf = (name: string): Promise<string> => readFile(join(ROOT, name, "README.md"), "utf8");

export async function titleOf(name: string): Promise<string> {
  return /^# (.*)/.exec(await pageOf(name))![1];
}

/** The examples whose files this one's page names: they hold its data, and the data's credit. */
async function neededBy(name: string): Promise<string[]> {
  const page = await pageOf(name);
  return exampleNames().filter((other) => page.includes(`examples/${other}/`) || page.includes(`(../${other}/`));
}

/** Copies it to `dir/name`, and beside it any example that it needs, unless that is there already. */
export async function copyExample(name: string, dir: string): Promise<{ written: string[]; kept: string[] }> {
  if (existsSync(join(dir, name)))
    throw new UsageError(`${join(dir, name)} exists. Remove it, or give another folder after the example's name`);
  const [written, kept]: string[][] = [[], []];
  for (const each of new Set([...(await neededBy(name)), name])) {
    const folder = join(dir, each);
    if (existsSync(folder)) kept.push(folder);
    else {
      await cp(join(ROOT, each), folder, { recursive: true, force: false }).catch(blameFile(folder));
      written.push(folder);
    }
  }
  return { written, kept };
}
