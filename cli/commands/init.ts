// `scull init`.

import type { CommandModule, InferredOptionTypes } from "yargs";
import { parseOverride } from "../../job/index.js";
import { createJobTemplate } from "../../tools/index.js";
import { jobFlags, pathFlag, textFlag } from "../flags.js";
import { outFlags, refuseExisting, writeOutFile } from "../out-file.js";
import { stripControls } from "../table.js";

const options = {
  label: textFlag("label", "The column to predict: its name, or its number from 0 (default: a guess)", "a column"),
  test: pathFlag("test", "A file with the same columns, to score the model on"),
  out: textFlag("out", "The job to write (default: job.yaml)", "a path that ends in .yaml or .yml", /\.ya?ml$/i),
  set: { ...jobFlags.set, describe: "Set a key of the job, such as data.encoding or data.sheet: path=value" },
  overwrite: outFlags.overwrite,
} as const;

export const init: CommandModule<object, InferredOptionTypes<typeof options> & { file: string }> = {
  command: "init <file>",
  describe: "Look at a data file, and write a job that trains on it",
  builder: (command) =>
    command
      .positional("file", { type: "string", demandOption: true, describe: "CSV, TSV, Excel, JSON, Parquet or LIBSVM" })
      .options(options)
      .example("$0 init customers.csv", "")
      .example("$0 init train.csv --label price --test test.csv --out price.yaml", ""),
  async handler({ file, label, test, out = "job.yaml", set, overwrite }) {
    refuseExisting({ out, overwrite });
    const { text, notes, warnings } = await createJobTemplate(
      { file, label, test, overrides: set?.map(parseOverride) },
      out,
    );
    await writeOutFile(out, [text]);
    for (const note of notes) console.log(stripControls(note));
    for (const warning of warnings) console.log(`Warning: ${stripControls(warning)}`);
    console.log(`Wrote ${out}, which scull train takes as it is`);
  },
};
