// `scull example`: the examples that come with the package.

import { existsSync, readdirSync } from "node:fs";
import { cp, readFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import type { CommandModule } from "yargs";
import { rethrowWithPath, UsageError } from "../../files/index.js";
import { alignColumns } from "../table.js";

const ROOT = fileURLToPath(new URL("../../../examples", import.meta.url));

export const exampleNames = (): string[] =>
  readdirSync(ROOT, { withFileTypes: true })
    .filter((entry) => entry.isDirectory())
    .map(({ name }) => name)
    .sort();

const readReadme = (name: string): Promise<string> => readFile(join(ROOT, name, "README.md"), "utf8");

/** The examples whose files this one's README names: they hold its data, and the data's credit. */
async function findDependencies(name: string): Promise<string[]> {
  const readme = await readReadme(name);
  return exampleNames().filter((other) => readme.includes(`examples/${other}/`) || readme.includes(`(../${other}/`));
}

/** Copies an example to `dir/name`, and beside it any example that it needs, unless that is there already. */
export async function copyExample(name: string, dir: string): Promise<{ written: string[]; kept: string[] }> {
  if (existsSync(join(dir, name)))
    throw new UsageError(`${join(dir, name)} exists. Remove it, or give another folder after the example's name`);
  const written: string[] = [];
  const kept: string[] = [];
  for (const each of new Set([...(await findDependencies(name)), name])) {
    const folder = join(dir, each);
    if (existsSync(folder)) kept.push(folder);
    else {
      await cp(join(ROOT, each), folder, { recursive: true, force: false }).catch(rethrowWithPath(folder));
      written.push(folder);
    }
  }
  return { written, kept };
}

export const example: CommandModule<object, { name: string | undefined; dir: string }> = {
  command: "example [name] [dir]",
  describe: "Copy out an example with its data, or list them",
  builder: (command) =>
    command
      .positional("name", { type: "string", choices: exampleNames(), describe: "The example" })
      .positional("dir", { type: "string", default: "examples", describe: "The folder in which it gets its own" })
      .example("$0 example", "")
      .example("$0 example digits", ""),
  async handler({ name, dir }) {
    if (name === undefined) {
      const rows = exampleNames().map(async (each) => [each, /^# (.*)/.exec(await readReadme(each))![1]]);
      return console.log(alignColumns(await Promise.all(rows)));
    }
    const { written, kept } = await copyExample(name, dir);
    for (const folder of kept) console.log(`Kept ${folder}, whose files it uses`);
    for (const folder of written) console.log(`Wrote ${folder}`);
    console.log(`${join(dir, name, "README.md")} says how to run it`);
  },
};
