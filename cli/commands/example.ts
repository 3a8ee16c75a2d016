// `scull example`.

import { join } from "node:path";
import type { CommandModule } from "yargs";
import { copyExample, exampleNames, titleOf } from "../examples.js";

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
      const names = exampleNames();
      const width = Math.max(...names.map(({ length }) => length));
      for (const each of names) console.log(`${each.padEnd(width)}  ${await titleOf(each)}`);
      return;
    }
    const { written, kept } = await copyExample(name, dir);
    for (const folder of kept) console.log(`Kept ${folder}, whose files it uses`);
    for (const folder of written) console.log(`Wrote ${folder}`);
    console.log(`${join(dir, name, "README.md")} says how to run it`);
  },
};
