// `scull predict` and `scull test`: the uses of a saved model.

import { existsSync } from "node:fs";
import type { Argv, CommandModule, InferredOptionTypes } from "yargs";
import type { FileSet } from "../../data/index.js";
import { UsageError } from "../../files/index.js";
import { computeContributions, type Importance, loadLinearModel, MAX_TOP, Model } from "../../inference/index.js";
import { overrideFormat, parseOverride } from "../../job/index.js";
import { escapeFlag, formatCsv } from "../csv.js";
import { withDevice } from "../device.js";
import { commonFlags, countFlag, flag, jobFlags, moduleFlag, pathFlag, textFlag } from "../flags.js";
import { saveMasks } from "../masks.js";
import { outFlags, refuseExisting, writeResult } from "../out-file.js";
import { formatNumber, formatScores, formatUnknown, nameDevice, printJson } from "../output.js";
import { asCsv, asJsonLines, asText } from "../predictions.js";
import { formatTable } from "../table.js";
import { contributionsAs } from "../weights.js";

const modelFlags = {
  ...commonFlags,
  module: moduleFlag,
  set: { ...jobFlags.set, describe: "Say how the files are written, as in data.encoding=utf-16le" },
  candidates: {
    type: "string",
    requiresArg: true,
    describe: "For a retrieval model: a file or pattern of the items to choose from",
  },
  seen: {
    type: "string",
    requiresArg: true,
    describe: "For a retrieval model: a file or pattern of the items that users have had",
  },
} as const;

type ModelFlags = InferredOptionTypes<typeof modelFlags> & { dir: string; file: string[] | undefined };

const withModelFlags = (command: Argv): Argv<ModelFlags> =>
  command
    .positional("dir", { type: "string", demandOption: true, describe: "A run's folder" })
    .positional("file", {
      type: "string",
      array: true,
      describe: "Data files or patterns that have the model's columns; for IDX and npy, INPUT=FILE for each input",
    })
    .options(modelFlags);

/** An argument is INPUT=FILE unless it exists, or looks like a path or pattern with a folder such as `day=1`. */
function parseDataFiles(given: readonly string[]): FileSet {
  if (given.every((text) => existsSync(text) || !/^[^=./\\]+=[^*]+$/.test(text))) return given;
  const pairs = given.map((text) => {
    const [, input, file] = /^([^=]+)=(.+)$/.exec(text) ?? [];
    if (!file) throw new UsageError(`expected files, or INPUT=FILE for each input, found "${text}"`);
    return [input, file];
  });
  return Object.fromEntries(pairs) as FileSet;
}

function withModel(flags: ModelFlags, use: (model: Model) => Promise<void>): Promise<void> {
  return withDevice(flags, async (device) => {
    const model = await Model.load(flags.dir, device, {
      module: flags.module,
      overrides: flags.set?.map(parseOverride),
    });
    console.error(`Using ${nameDevice(device)}`);
    await use(model);
    for (const line of model.takeOmissions()) console.error(line);
    const unknown = model.takeUnknown();
    if (unknown) console.error(formatUnknown(unknown));
  });
}

const testFlags = {
  importance: { type: "boolean", describe: "Also give how much each score changes when a column is shuffled" },
} as const;

function formatImportance(columns: readonly Importance[]): string {
  const signed = (change: number | null): string => (change !== null && change > 0 ? "+" : "") + formatNumber(change);
  const rows = columns.map(({ column, change }) => [column, ...Object.values(change).map(signed)]);
  return (
    formatTable(["shuffled", ...Object.keys(columns.at(0)?.change ?? {})], rows) ||
    "No column can be shuffled by itself"
  );
}

export const test: CommandModule<object, ModelFlags & InferredOptionTypes<typeof testFlags>> = {
  command: "test <dir> [file..]",
  describe: "Score a saved model, by default on its job's test data",
  builder: (command) => withModelFlags(command).options(testFlags).example("$0 test run holdout.csv", ""),
  handler: (flags) =>
    withModel(flags, async (model) => {
      let importance: Importance[] | undefined;
      const scores = await model.test(flags.file?.length ? parseDataFiles(flags.file) : undefined, {
        candidates: flags.candidates,
        seen: flags.seen,
        onSkip: (fault) => console.error(`Skipped ${fault}`),
        onImportance: flags.importance ? (columns) => (importance = columns) : undefined,
      });
      if (flags.json) return printJson({ event: "done", test: scores, importance, unknown: model.takeUnknown() });
      console.log(`test: ${formatScores(scores)}`);
      if (importance) console.log(formatImportance(importance));
    }),
};

const DECIMAL = /^(\d+\.?\d*|\.\d+)$/;

const predictFlags = {
  keep: {
    type: "string",
    array: true,
    requiresArg: true,
    describe: "Columns to copy: names, or numbers from 0, with commas between them",
  },
  layer: textFlag("layer", "Give this layer's output in place of the prediction", "a name"),
  top: countFlag("top", "With --candidates: how many of the best to give for each row (default: 10)", 1, MAX_TOP),
  cost: {
    type: "boolean",
    describe: "Also give each row's cost, which is high for an anomaly. The rows need their labels",
  },
  masks: pathFlag("masks", "For segmentation: write each row's mask to this folder as a PNG file, and give its path"),
  contributions: {
    type: "boolean",
    describe: "For a linear model: give what each of a row's features adds to its margin",
  },
  prompt: { type: "string", array: true, requiresArg: true, describe: "Continue this text, in place of a file's rows" },
  beam: countFlag("beam", "In generating: the sequences that the search keeps", 1, 256),
  temperature: flag("temperature", "In generating: above 0, sample rather than search", "a number from 0", (text) =>
    DECIMAL.test(text) ? +text : undefined,
  ),
  "top-k": countFlag("top-k", "In sampling: draw among this many of the likeliest tokens, or all for 0", 0, 2 ** 32),
  "top-p": flag(
    "top-p",
    "In sampling: draw among the likeliest tokens that add up to this",
    "a number from 0 to 1",
    (text) => (DECIMAL.test(text) && +text <= 1 ? +text : undefined),
  ),
  "max-length": countFlag("max-length", "In generating: the most tokens to add", 1, 100_000),
  seed: countFlag("seed", "In generating: the seed for sampling", 0, 2 ** 32),
  escape: escapeFlag,
  ...outFlags,
} as const;

type PredictFlags = ModelFlags & InferredOptionTypes<typeof predictFlags>;

/** Contributions are computed on the host, so no device is opened. */
async function writeContributions(flags: PredictFlags, keep: readonly string[]): Promise<void> {
  const { dir, file, module, set = [], json, out } = flags;
  const saved = await loadLinearModel(dir, module);
  const model = { ...saved, job: overrideFormat(saved.job, set.map(parseOverride)) };
  const omissions: string[] = [];
  const rows = computeContributions(model, parseDataFiles(file!), { keep, omissions });
  const text = json
    ? contributionsAs("json", rows, model, keep)
    : formatCsv(flags, (line) => contributionsAs(line, rows, model, keep));
  await writeResult(out, text);
  for (const line of omissions) console.error(line);
}

export const predict: CommandModule<object, PredictFlags> = {
  command: "predict <dir> [file..]",
  describe: "Write a saved model's prediction for each row of a file, as CSV",
  builder: (command) =>
    withModelFlags(command)
      .options(predictFlags)
      .example("$0 predict run new.csv --keep id --out scores.csv", "")
      .example("$0 predict run new.libsvm --contributions", "")
      .example("$0 predict run users.csv --candidates items.csv --top 20", "")
      .example('$0 predict run --prompt "Once upon" --temperature 0.8', ""),
  handler(flags) {
    const { out, prompt, layer, cost, candidates, seen, top } = flags;
    const { beam, temperature, "top-k": topK, "top-p": topP, seed, "max-length": maxLength } = flags;
    if (Boolean(flags.file?.length) === Boolean(prompt)) throw new UsageError("expected either a file or --prompt");
    if (prompt && (layer ?? flags.keep)) throw new UsageError("--layer and --keep are for a file, not for --prompt");
    if ((prompt ?? flags.contributions) && (cost ?? candidates ?? seen ?? top))
      throw new UsageError("--cost, --candidates, --seen and --top are not for --prompt or --contributions");
    const given = Object.entries({ beam, temperature, topK, topP, seed, maxLength }).filter(
      ([, value]) => value !== undefined,
    );
    const generate = Object.fromEntries(given);
    const { masks } = flags;
    if (masks !== undefined && (layer ?? flags.contributions))
      throw new UsageError("--masks is not for --layer or --contributions");
    refuseExisting(flags);
    refuseExisting({ ...flags, out: masks });
    const named = (prompt ? ["prompt"] : flags.keep)?.flatMap((list) => list.split(","));
    if (flags.contributions) {
      if (prompt || layer !== undefined || given.length > 0)
        throw new UsageError("--contributions is for a file, and not for --layer or for generating");
      return writeContributions(flags, named ?? []);
    }
    return withModel(flags, async (model) => {
      const keep = named ?? model.windowColumns;
      if (masks !== undefined && !model.predictsMasks)
        throw new UsageError("--masks needs a model of one head, whose label is a mask");
      const plain = prompt
        ? model.continue(prompt, generate)
        : model.predict(parseDataFiles(flags.file!), { keep, layer, cost, candidates, seen, top, generate });
      const predictions = masks === undefined ? plain : saveMasks(plain, masks);
      const text = flags.json
        ? asJsonLines(predictions, keep)
        : prompt
          ? asText(predictions, model.separator)
          : formatCsv(flags, (line) => asCsv(line, predictions, keep, model.classes));
      await writeResult(out, text);
    });
  },
};
