// Writes a folder for serving, whose model has its tables' rows in 8 or 16 bits.

import { join } from "node:path";
import {
  bytesOfRow,
  isKeyTexts,
  isQuantized,
  metadataEntry,
  quantizedMetadata,
  quantizedTensors,
  refuseQuantized,
  type RowBits,
  rowTypeFor,
  storedTensor,
} from "../checkpoint/index.js";
import { fileNameOf, replaceFolder, TensorFile, UsageError, writeTensors } from "../files/index.js";
import { withSavedModel } from "../inference/index.js";
import { withoutPaths } from "../job/index.js";
import { replaceableFolder } from "./out-folder.js";
import { rawTensor } from "./raw-tensor.js";

const MODEL_FILE = fileNameOf("model");

export interface QuantizedExport {
  /** Of the tables' rows, without their keys. */
  readonly bytesBefore: number;
  readonly bytesAfter: number;
  /** Lines for the user. */
  readonly notes: readonly string[];
}

/** Replaces `out` if that is empty or an earlier export. `module` is a job that holds the model's custom code. */
export async function writeQuantizedModel(
  path: string,
  out: string,
  bits: RowBits,
  module?: string,
): Promise<QuantizedExport> {
  const folder = await replaceableFolder(out, exportedFilesIn);
  return withSavedModel(path, module, async ({ metadata, tensors: file }, { frozen, layout: { tables } }) => {
    refuseQuantized(path, file);
    if (tables.length === 0)
      throw new UsageError(`${path}: has no rows to quantize, since no embedding has sparse: true or a capacity`);
    const tensors = [...file.tensors].flatMap(([name, type]) => {
      if (tables.some((table) => table.name === name)) return quantizedTensors(file, name, bits);
      const spec = frozen.find((one) => one.name === name);
      if (spec) return storedTensor(spec, () => file.chunks(name));
      return isKeyTexts({ name, ...type }) ? [] : rawTensor(file, name);
    });
    const model = metadataEntry("model", { ...metadata, job: withoutPaths(metadata.job), publication: undefined });
    await replaceFolder(folder, (temporary) =>
      writeTensors(join(temporary, MODEL_FILE), tensors, { ...quantizedMetadata(bits, tensors), ...model }),
    );
    const sumOver = (rowBytes: (size: number) => number): number =>
      tables.reduce((sum, { name, size }) => sum + file.tensors.get(name)!.shape[0] * rowBytes(size), 0);
    return {
      bytesBefore: sumOver((size) => bytesOfRow("F32", size)),
      bytesAfter: sumOver((size) => bytesOfRow(rowTypeFor(bits, size), size)),
      notes: tables
        .filter(({ size }) => rowTypeFor(bits, size) === "F32")
        .map(({ name }) => `${name} keeps its 32 bits, since its rows would grow by their scale and minimum`),
    };
  });
}

async function exportedFilesIn(out: string): Promise<string[]> {
  const model = await TensorFile.open(join(out, MODEL_FILE));
  await model.close();
  return isQuantized(model) ? [MODEL_FILE] : [];
}
