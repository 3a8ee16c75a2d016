// Writes a model that began as a Hugging Face checkpoint back as one, or as a PEFT adapter for it.

import { mkdir, readdir } from "node:fs/promises";
import { dirname, join } from "node:path";
import { type LazyTensor, readChunks, refuseQuantized, WEIGHTS_FILE } from "../../../checkpoint/index.js";
import { replaceFile, replaceFolder, TensorFile, UsageError, writeTensors } from "../../../files/index.js";
import { withSavedModel } from "../../../inference/index.js";
import { replaceableFolder } from "../../out-folder.js";
import { LANGUAGE_HEAD } from "../model.js";
import { classNameOf } from "../pretrained.js";
import { asCheckpoint, type Checkpoint } from "./checkpoint.js";
import { toPeftAdapter } from "./peft.js";
import { jsonText, settingsOf } from "./settings.js";

const ADAPTER_FILE = "adapter_model.safetensors";
/** In the weights' metadata: what the export put at the top of its folder, so that a later one replaces nothing else. */
const FILES_KEY = "scull.exported";

export interface HuggingFaceExport {
  /** transformers' class of the model. */
  readonly className: string;
  /** Lines for the user. */
  readonly notes: readonly string[];
}

interface ExportOptions {
  readonly isAdapter?: boolean;
  /** A job that holds the code of the model's custom costs. */
  readonly module?: string;
}

/** Replaces `out` if that is empty or an earlier export. */
export async function writeHuggingFaceFolder(
  path: string,
  out: string,
  { isAdapter, module }: ExportOptions = {},
): Promise<HuggingFaceExport> {
  const folder = await replaceableFolder(out, exportedFilesIn);
  return withSavedModel(path, module, async (model, network) => {
    refuseQuantized(path, model.tensors);
    const { job } = model.metadata;
    const checkpoint = withPathInErrors(path, () => asCheckpoint(model, network));
    const { files, notes } = settingsOf(checkpoint, model.metadata);
    const className = classNameOf(checkpoint.original.family, checkpoint.head);
    if (!isAdapter) {
      await writeFolder(folder, WEIGHTS_FILE, mergedTensorsOf(checkpoint), files);
      return { className, notes: [...checkpoint.notes, ...notes] };
    }
    const { base } = model.metadata.pretrained!;
    const { config, tensors } = withPathInErrors(path, () => toPeftAdapter(checkpoint, job, base.name));
    await writeFolder(folder, ADAPTER_FILE, tensors, { ...files, "adapter_config.json": jsonText(config) });
    const origin = base.isRun ? `the run ${base.name}, as exported without --adapter` : base.name;
    const rounded = job.lora!.bits === 16 ? ". This run rounded them to bf16" : "";
    return { className, notes: [...notes, `The adapter is for the weights of ${origin}${rounded}`] };
  });
}

function withPathInErrors<T>(path: string, convert: () => T): T {
  try {
    return convert();
  } catch (cause) {
    if (!(cause instanceof UsageError)) throw cause;
    throw new UsageError(`${path}: cannot be exported for Hugging Face's libraries: ${cause.message}`, { cause });
  }
}

function mergedTensorsOf({ tensors, isTied }: Checkpoint): Map<string, LazyTensor> {
  const stored = [...tensors].filter(([name]) => !isTied || name !== `${LANGUAGE_HEAD}.weight`);
  return new Map(stored.map(([name, { values }]) => [name, values]));
}

function writeFolder(
  folder: string,
  weightsFile: string,
  tensors: ReadonlyMap<string, LazyTensor>,
  files: Record<string, string>,
): Promise<void> {
  const sources = [...tensors].map(([name, tensor]) => ({
    name,
    shape: tensor.shape,
    chunks: () => readChunks(tensor),
  }));
  return replaceFolder(folder, async (temporary) => {
    for (const [name, text] of Object.entries(files)) {
      await mkdir(dirname(join(temporary, name)), { recursive: true });
      await replaceFile(join(temporary, name), (handle) => handle.writeFile(text));
    }
    const written = JSON.stringify([weightsFile, ...(await readdir(temporary)).sort()]);
    await writeTensors(join(temporary, weightsFile), sources, { format: "pt", [FILES_KEY]: written });
  });
}

async function exportedFilesIn(out: string): Promise<string[]> {
  const file = await TensorFile.open(join(out, WEIGHTS_FILE)).catch(() => TensorFile.open(join(out, ADAPTER_FILE)));
  await file.close();
  return JSON.parse(file.metadata[FILES_KEY]) as string[];
}
