// `scull init`.

import type { CommandModule, InferredOptionTypes } from "yargs";
import { UsageError } from "../../files/index.js";
import { parseOverride } from "../../job/index.js";
import { createJobTemplate, taskNames } from "../../tools/index.js";
import { choiceFlag, countFlag, jobFlags, pathFlag, textFlag } from "../flags.js";
import { outFlags, refuseExisting, writeOutFile } from "../out-file.js";
import { stripControls } from "../table.js";

const fineTuningFlags = {
  task: choiceFlag(
    "task",
    "With --from: what the model learns (default: a guess, from the model and the columns)",
    taskNames,
  ),
  text: textFlag("text", "With --from: the column of the text, or of the prompt", "a column"),
  pair: textFlag("pair", "With --from: the column of a second text, or of the first one's match", "a column"),
  completion: textFlag("completion", "With --from: the column of the text that the model learns to write", "a column"),
  image: textFlag("image", "With --from: the column of the photos' paths", "a column"),
  lora: countFlag("lora", "With --from: train adapters of this rank, and leave the weights as they are", 1, 4096),
} as const;

const options = {
  label: textFlag("label", "The column to predict: its name, or its number from 0 (default: a guess)", "a column"),
  user: textFlag("user", "For retrieval, with --item: the column of users in a log", "a column"),
  item: textFlag("item", "For retrieval, with --user: the column of the items that they took", "a column"),
  horizon: countFlag("horizon", "For a forecast: how many rows ahead to predict the label", 1, 10_000),
  from: pathFlag("from", "A Hugging Face folder, whose model the job fine-tunes"),
  ...fineTuningFlags,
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
      .example("$0 init reviews.csv --from bert-base-uncased --label stars", "")
      .example("$0 init answers.jsonl --from SmolLM2-135M --lora 8", "")
      .example("$0 init train.csv --label price --test test.csv --out price.yaml", ""),
  async handler({ out = "job.yaml", set, overwrite, ...request }) {
    const { label, user, item, horizon, from } = request;
    const stray = Object.keys(fineTuningFlags).find((name) => request[name] !== undefined);
    if (stray && from === undefined) throw new UsageError(`--${stray} needs --from, with the model to fine-tune`);
    if (from !== undefined && (user ?? item ?? horizon))
      throw new UsageError("--from is not for --user, --item or --horizon");
    if ((user === undefined) !== (item === undefined))
      throw new UsageError("expected both --user and --item, or neither");
    if (user !== undefined && (label ?? horizon))
      throw new UsageError("--user and --item are not for --label or --horizon");
    refuseExisting({ out, overwrite });
    const { text, notes, warnings } = await createJobTemplate({ ...request, overrides: set?.map(parseOverride) }, out);
    await writeOutFile(out, [text]);
    for (const note of notes) console.log(stripControls(note));
    for (const warning of warnings) console.log(`Warning: ${stripControls(warning)}`);
    console.log(`Wrote ${out}, which scull train takes as it is`);
  },
};
