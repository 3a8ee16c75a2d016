// The exports that are several files, and so never go to standard output.

import type { RowBits } from "../checkpoint/index.js";
import { onnx, writeHuggingFaceFolder, writeNpyFolder, writeQuantizedModel } from "../convert/index.js";
import { UsageError } from "../files/index.js";
import { formatBytes, plural } from "../util/index.js";
import { refuseExisting, writeOutFile } from "./out-file.js";

export interface ExportRequest {
  readonly dir: string;
  readonly out?: string;
  readonly overwrite?: boolean;
  readonly names?: boolean;
  readonly escape?: boolean;
  readonly bits?: RowBits;
  readonly adapter?: boolean;
  readonly module?: string;
  readonly layer?: string;
}

export interface Exported {
  /** Absent if the exporter has written files of its own. */
  readonly text?: AsyncIterable<string> | Iterable<string>;
  readonly notes?: readonly string[];
}

export async function exportOnnx({
  dir,
  out = "model.onnx",
  overwrite,
  module,
  layer,
}: ExportRequest): Promise<Exported> {
  const manifestFile = `${out}.json`;
  for (const path of [out, manifestFile]) refuseExisting({ out: path, overwrite });
  const { model, manifest, notes } = await (await onnx()).toOnnx(dir, module, layer);
  // The JSON is written while the model is still a temporary file, so that a failure to write either replaces neither.
  async function* modelThenManifest(): AsyncGenerator<Uint8Array> {
    yield model;
    await writeOutFile(manifestFile, [`${JSON.stringify(manifest, null, 2)}\n`]);
  }
  await writeOutFile(out, modelThenManifest());
  console.log(`Wrote ${out} and ${manifestFile}`);
  return { notes };
}

export async function exportNpy({ dir, out = "tensors", overwrite }: ExportRequest): Promise<Exported> {
  refuseExisting({ out, overwrite });
  const count = await writeNpyFolder(dir, out);
  console.log(`Wrote ${plural(count, "tensor")} to ${out}`);
  return {};
}

export async function exportQuantized({ dir, out, bits, module }: ExportRequest): Promise<Exported> {
  if (bits === undefined || out === undefined) throw new UsageError("--format scull needs --bits and --out");
  const { bytesBefore, bytesAfter, notes } = await writeQuantizedModel(dir, out, bits, module);
  console.log(`Wrote ${out}, whose rows take ${formatBytes(bytesAfter)} in place of ${formatBytes(bytesBefore)}`);
  return { notes };
}

export async function exportHuggingFace({ dir, out, overwrite, adapter, module }: ExportRequest): Promise<Exported> {
  if (out === undefined) throw new UsageError("--format huggingface needs --out, the folder to write");
  refuseExisting({ out, overwrite });
  const { className, notes } = await writeHuggingFaceFolder(dir, out, { isAdapter: adapter, module });
  console.log(`Wrote ${out}, a ${adapter ? `PEFT adapter for a ${className}` : className}`);
  return { notes };
}
