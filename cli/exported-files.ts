// The exports that are several files, and so never go to standard output.

import { onnx, writeNpyFolder } from "../convert/index.js";
import { expectRoom, writeOutFile } from "./out-file.js";
import { plural } from "./output.js";

interface Request {
  readonly dir: string;
  readonly out?: string;
  readonly overwrite?: boolean;
  readonly module?: string;
}

interface Written {
  readonly notes?: readonly string[];
}

export async function exportOnnx({ dir, out = "model.onnx", overwrite, module }: Request): Promise<Written> {
  const beside = `${out}.json`;
  for (const path of [out, beside]) expectRoom({ out: path, overwrite });
  const { model, manifest, notes } = await (await onnx()).toOnnx(dir, module);
  // The JSON is written while the model is still a draft, so that a failure to write either replaces neither.
  async function* modelThenManifest(): AsyncGenerator<Uint8Array> {
    yield model;
    await writeOutFile(beside, [`${JSON.stringify(manifest, null, 2)}\n`]);
  }
  await writeOutFile(out, modelThenManifest());
  console.log(`Wrote ${out} and ${beside}`);
  return { notes };
}

export async function exportNpy({ dir, out = "tensors", overwrite }: Request): Promise<Written> {
  expectRoom({ out, overwrite });
  const count = await writeNpyFolder(dir, out);
  console.log(`Wrote ${plural(count, "tensor")} to ${out}`);
  return {};
}
