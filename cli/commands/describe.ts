// `scull describe`.

import type { CommandModule, InferredOptionTypes } from "yargs";
import { formatLayerShape } from "../../gradientmachine/index.js";
import { parseOverride } from "../../job/index.js";
import { describeJob, type Description } from "../../tools/index.js";
import { formatBytes, plural } from "../../util/index.js";
import { commonFlags, jobFlags, withJob } from "../flags.js";
import { formatNumber, printEvent, printNote } from "../output.js";
import { formatTable } from "../table.js";

const options = {
  set: jobFlags.set,
  device: { choices: ["cpu", "webgpu"], default: "cpu", describe: "The back end to plan a step for; none is opened" },
  json: commonFlags.json,
} as const;

export const describe: CommandModule<object, InferredOptionTypes<typeof options> & { job: string }> = {
  command: "describe <job>",
  describe: "Show a job's layers, shapes, parameters and memory",
  builder: (command) => withJob(command).options(options).example("$0 describe job.yaml --set train.batchSize=512", ""),
  handler: async ({ job, set = [], device, json }) => {
    const { notes, ...description } = await describeJob(job, set.map(parseOverride), device);
    for (const message of notes) printNote(json, message);
    printEvent(json, { event: "description", ...description }, format(description));
  },
};

function format({ layers, parameters, sliceRows, bytes, plan }: Omit<Description, "notes">): string {
  const rows = layers.map((layer) => [
    layer.name,
    [layer.role === "layer" ? layer.type : `${layer.type} ${layer.role}`, layer.activation ?? []].flat().join(", "),
    formatLayerShape(layer),
    layer.parameters || "",
    layer.inputs.join(", "),
  ]);
  const uses = Object.entries({
    Weights: bytes.weights,
    Gradients: bytes.gradients,
    "Optimizer state": bytes.optimizerState,
    "Sparse tables": bytes.tables,
    [`A step of ${plural(sliceRows, "row")}`]: bytes.step ?? 0,
  }).filter(([, size]) => size > 0);
  const total = uses.reduce((sum, [, size]) => sum + size, 0);
  uses.push([bytes.step === null ? "Total, without a step" : "Total", total]);
  const sizes = uses.map(([use, size]) => [use, formatBytes(size)]);
  rows.push(["Total", "", "", parameters]);
  const layerTable = formatTable(["Layer", "Type", "Shape", "Parameters", "Reads"], rows);
  const work =
    plan &&
    `Forward and backward in ${plan.precision}: ${plural(plan.launches, "launch", "launches")}, ${formatBytes(plan.bytesMoved)} moved, ${formatNumber(plan.flops / 1e9)} GFLOP of matmuls`;
  return [layerTable, formatTable(["Memory", "Size"], sizes), work ?? []].flat().join("\n\n");
}
