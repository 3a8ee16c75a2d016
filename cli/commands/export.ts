// `scull export`: a saved model in another program's format.

import type { CommandModule, InferredOptionTypes } from "yargs";
import { toXgboost } from "../../convert/index.js";
import { UsageError } from "../../files/index.js";
import { loadLinearModel } from "../../inference/index.js";
import { escapeFlag, formatCsv } from "../csv.js";
import { exportHuggingFace, exportNpy, exportOnnx, exportQuantized } from "../exported-files.js";
import type { Exported, ExportRequest } from "../exported-files.js";
import { choiceFlag, flag, moduleFlag, pathFlag, textFlag } from "../flags.js";
import { outFlags, refuseExisting, writeResult } from "../out-file.js";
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

const exportFlags = {
  format: {
    ...choiceFlag(
      "format",
      "onnx: a graph, and JSON that describes its inputs. npy: a folder with a file for each tensor. " +
        "huggingface: a folder for transformers, of a model that began as one. " +
        "scull: a folder to serve, with smaller tables. " +
        "xgboost: a linear model as gblinear's JSON. weights: its weights by feature, as CSV",
      Object.keys(exporters) as (keyof typeof exporters)[],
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
