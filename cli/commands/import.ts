// `scull import`: a run's folder, or a job, made of another program's model.

import { existsSync, statSync } from "node:fs";
import type { CommandModule, InferredOptionTypes } from "yargs";
import { importHuggingFace, importWeights, importXgboost } from "../../convert/index.js";
import { UsageError } from "../../files/index.js";
import { parseOverride } from "../../job/index.js";
import { choiceFlag, deviceFlag, jobFlags, pathFlag } from "../flags.js";
import { refuseExisting, writeOutFile } from "../out-file.js";

const importers = { huggingface: importHuggingFace, xgboost: importXgboost };

/** A path that does not exist is taken for the name of a Hub model, unless it has one of XGBoost's extensions. */
function detectFormat(path: string): keyof typeof importers {
  if (/\.safetensors$/i.test(path))
    throw new UsageError(
      `${path}: weights alone do not say what the model is. Give their Hugging Face folder, or --job`,
    );
  const isFolder = existsSync(path) ? statSync(path).isDirectory() : !/\.(json|ubj)$/i.test(path);
  return isFolder ? "huggingface" : "xgboost";
}

const importFlags = {
  job: {
    ...pathFlag("job", "The job whose weights FILE holds, as safetensors, .npy or Paddle's parameters"),
    conflicts: ["format", "config"],
  },
  format: choiceFlag(
    "format",
    "Without --job. huggingface, the default for a folder: a checkpoint of transformers. " +
      "xgboost: the JSON of a gblinear model or config",
    Object.keys(importers) as (keyof typeof importers)[],
  ),
  out: {
    ...pathFlag(
      "out",
      "The run's folder to make, or NAME.yaml for the job of a Hugging Face folder or an XGBoost config",
    ),
    demandOption: true,
  },
  config: pathFlag("config", "The config of the model, whose settings its job is to have"),
  set: jobFlags.set,
  device: deviceFlag("device", "Where the model is to run: one that cannot fit there is refused"),
  overwrite: { type: "boolean", describe: "Replace the run or the job in --out" },
} as const;

export const importModel: CommandModule<object, InferredOptionTypes<typeof importFlags> & { file: string }> = {
  command: "import <file>",
  describe: "Make a run's folder of a job and its weights, a Hugging Face folder or an XGBoost model",
  builder: (command) =>
    command
      .positional("file", {
        type: "string",
        demandOption: true,
        describe: "Weights, a Hugging Face folder, or what XGBoost saves of a model or a config",
      })
      .options(importFlags)
      .example("$0 import resnet18.safetensors --job job.yaml --out run", "")
      .example("$0 import all-MiniLM-L6-v2 --out run", "")
      .example("$0 import model.json --out run", "")
      .example("$0 import config.json --out job.yaml --set data.train=rows.libsvm", ""),
  async handler({ file, job: jobFile, format, config, set = [], out, overwrite = false, device }) {
    const request = { file, config, overrides: set.map(parseOverride), out, overwrite, device };
    const { job, notes } = await (jobFile === undefined
      ? importers[format ?? detectFormat(file)](request)
      : importWeights(jobFile, request));
    if (job !== undefined) {
      refuseExisting({ out, overwrite });
      await writeOutFile(out, [job]);
    }
    console.log(`Wrote ${out}`);
    for (const note of notes) console.error(note);
  },
};
