// `scull init`.

import type { CommandModule, InferredOptionTypes } from "yargs";
import { UsageError } from "../../files/index.js";
import { parseOverride } from "../../job/index.js";
import { createJobTemplate } from "../../tools/index.js";
import { countFlag, jobFlags, pathFlag, textFlag } from "../flags.js";
import { outFlags, refuseExisting, writeOutFile } from "../out-file.js";
import { stripControls } from "../table.js";

const options = {
  label: textFlag("label", "The column to predict: its name, or its number from 0 (default: a guess)", "a column"),
  user: textFlag("user", "For retrieval, with --item: the column of users in a log", "a column"),
  item: textFlag("item", "For retrieval, with --user: the column of the items that they took", "a column"),
  horizon: countFlag("horizon", "For a forecast: how many rows ahead to predict the label", 1, 10_000),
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
      .example("$0 init clicks.csv --user visitor --item product", "")
      .example("$0 init sales.csv --label units --horizon 14", "")
      .example("$0 init train.csv --label price --test test.csv --out price.yaml", ""),
  async handler({ file, label, user, item, horizon, test, out = "job.yaml", set, overwrite }) {
    if ((user === undefined) !== (item === undefined))
      throw new UsageError("expected both --user and --item, or neither");
    if (user !== undefined && (label ?? horizon))
      throw new UsageError("--user and --item are not for --label or --horizon");
    refuseExisting({ out, overwrite });
    const { text, notes, warnings } = await createJobTemplate(
      { file, label, user, item, horizon, test, overrides: set?.map(parseOverride) },
      out,
    );
    await writeOutFile(out, [text]);
    for (const note of notes) console.log(stripControls(note));
    for (const warning of warnings) console.log(`Warning: ${stripControls(warning)}`);
    console.log(`Wrote ${out}, which scull train takes as it is`);
  },
};
