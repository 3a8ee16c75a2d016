// `scull export` and `scull import`: models in other programs' formats.

import { existsSync, statSync } from "node:fs";
import type { CommandModule, InferredOptionTypes } from "yargs";
import { importHuggingFace, importWeights, importXgboost, toXgboost } from "../../convert/index.js";
import { UsageError } from "../../files/index.js";
import { loadLinearModel } from "../../inference/index.js";
import { parseOverride } from "../../job/index.js";
import { escapeFlag, formatCsv } from "../csv.js";
import { exportHuggingFace, exportNpy, exportOnnx, exportQuantized } from "../exported-files.js";
import type { Exported, ExportRequest } from "../exported-files.js";
import { choiceFlag, deviceFlag, type Flag, flag, jobFlags, moduleFlag, pathFlag, textFlag } from "../flags.js";
import { outFlags, refuseExisting, writeOutFile, writeResult } from "../out-file.js";
import { weightsAsCsv } from "../weights.js";

const exporters = {
  onnx: exportOnnx,
  npy: exportNpy,
  huggingface: exportHuggingFace,
  scull: exportQuantized,
  async xgboost({ dir, out, module, names = true }) {
    if (out !== undefined && /\.ubj$/i.test(out))
      throw new UsageError(`${out}: XGBoost would read this as UBJSON; give --out a name that ends in .json`);
    return toXgboost(await loadLinearModel(dir, module), names);
  },
  async weights({ dir, module, escape }) {
    const model = await loadLinearModel(dir, module);
    return { text: formatCsv({ escape }, (line) => weightsAsCsv(line, model)) };
  },
} satisfies Record<string, (request: ExportRequest) => Promise<Exported>>;

const importers = { huggingface: importHuggingFace, xgboost: importXgboost };

/** A name that is not there and lacks XGBoost's extensions is likelier a model's on the Hub than a file's. */
function detectFormat(path: string): keyof typeof importers {
  if (/\.safetensors$/i.test(path))
    throw new UsageError(
      `${path}: weights alone do not say what the model is. Give their Hugging Face folder, or --job`,
    );
  const isFolder = existsSync(path) ? statSync(path).isDirectory() : !/\.(json|ubj)$/i.test(path);
  return isFolder ? "huggingface" : "xgboost";
}

const formatFlag = <Name extends string>(table: Record<Name, unknown>, describe: string): Flag<Name> =>
  choiceFlag("format", describe, Object.keys(table) as Name[]);

const exportFlags = {
  format: {
    ...formatFlag(
      exporters,
      "onnx: a graph, and JSON that describes its inputs. npy: a folder with a file for each tensor. " +
        "huggingface: a folder for transformers, of a model that began as one. " +
        "scull: a folder to serve, with smaller tables. " +
        "xgboost: a linear model as gblinear's JSON. weights: its weights by feature, as CSV",
    ),
    demandOption: true,
  },
  ...outFlags,
  out: pathFlag(
    "out",
    "Where to write. By default model.onnx, for npy the folder tensors, and for xgboost and weights standard output",
  ),
  bits: flag("bits", "For --format scull: 8 or 16 bits for each value of the tables' rows", "8 or 16", (text) =>
    ([8, 16] as const).find((bits) => String(bits) === text),
  ),
  adapter: { type: "boolean", describe: "For --format huggingface: the LoRA adapter alone, as PEFT saves one" },
  layer: textFlag("layer", "For --format onnx: the layer whose output the graph gives, in place of the prediction"),
  module: moduleFlag,
  names: {
    type: "boolean",
    describe: "With --no-names, XGBoost's model has no names of features, and takes plain data",
  },
  escape: escapeFlag,
} as const;

export const exportModel: CommandModule<object, InferredOptionTypes<typeof exportFlags> & { dir: string }> = {
  command: "export <dir>",
  describe: "Write a saved model in another format",
  builder: (command) =>
    command
      .positional("dir", { type: "string", demandOption: true, describe: "A run's folder" })
      .options(exportFlags)
      .example("$0 export run --format onnx --out model.onnx", "")
      .example("$0 export run --format npy --out tensors", "")
      .example("$0 export run --format huggingface --out tuned", "")
      .example("$0 export run --format scull --bits 8 --out small", "")
      .example("$0 export run --format xgboost --out model.json", "")
      .example("$0 export run --format weights --out weights.csv", ""),
  async handler(flags) {
    if (flags.names === false && flags.format !== "xgboost") throw new UsageError("--no-names is for --format xgboost");
    if (flags.escape === false && flags.format !== "weights")
      throw new UsageError("--no-escape is for --format weights");
    if (flags.bits !== undefined && flags.format !== "scull") throw new UsageError("--bits is for --format scull");
    if (flags.adapter && flags.format !== "huggingface") throw new UsageError("--adapter is for --format huggingface");
    if (flags.layer !== undefined && flags.format !== "onnx") throw new UsageError("--layer is for --format onnx");
    refuseExisting(flags);
    const { text, notes = [] }: Exported = await exporters[flags.format](flags);
    if (text) await writeResult(flags.out, text);
    for (const note of notes) console.error(note);
  },
};

const importFlags = {
  job: {
    ...pathFlag("job", "The job whose weights FILE holds, as safetensors, .npy or Paddle's parameters"),
    conflicts: ["format", "config"],
  },
  format: formatFlag(
    importers,
    "Without --job. huggingface, the default for a folder: a checkpoint of transformers. " +
      "xgboost: the JSON of a gblinear model or config",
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
