// Opens a file or a folder of weights. A file's first bytes tell its format, whatever its name is.

import { existsSync } from "node:fs";
import { readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import { readRange, refuseUrl, regularFileSize, rethrowWithPath, TensorFile, UsageError } from "../../files/index.js";
import { MAX_EAGER_BYTES, withParts } from "../saved.js";
import { type FloatType, widened } from "./floats.js";
import { isHuggingFaceFolder, openHuggingFace, refuseOtherCheckpoints } from "./huggingface.js";
import { openNpy } from "./npy.js";
import { isRecord, openPaddleArchive, openPaddleFiles } from "./paddle-files.js";
import type { StateDict } from "./state-dict.js";

const MAX_FILES = 100_000;
/** Enough for tar's signature, at byte 257. */
const HEAD_BYTES = 262;

const SAVE_SAFETENSORS =
  "expected safetensors, found one of PyTorch's pickles, which can hold code. Convert it in Python: " +
  'safetensors.torch.save_file(torch.load(PATH, map_location="cpu"), "weights.safetensors"), ' +
  'or with the module at hand, safetensors.torch.save_model(model, "weights.safetensors")';

export async function openWeights(path: string): Promise<StateDict> {
  refuseUrl(path);
  return (await stat(path).catch(rethrowWithPath(path))).isDirectory() ? openFolder(path) : openFile(path);
}

/** The tensors of a Hugging Face folder, with the types in which they are stored. Any other format is refused. */
export async function listHuggingFaceTensors(folder: string): Promise<StateDict["tensors"]> {
  refuseUrl(folder);
  if (isHuggingFaceFolder(folder)) {
    const weights = await openHuggingFace(folder, (file) => openFile(file, []));
    await weights.close();
    return weights.tensors;
  }
  if (!existsSync(folder))
    throw new UsageError(`${folder}: no such file or folder. scull downloads nothing, so fetch a model's folder first`);
  if (!(await stat(folder)).isDirectory()) throw new UsageError(`${folder}: expected a folder, found a file`);
  refuseOtherCheckpoints(folder, await readdir(folder).catch(rethrowWithPath(folder)));
  throw new UsageError(`${folder}: expected a Hugging Face folder, found no config.json or model.safetensors in it`);
}

/** Floats of the `widenedTypes`, by default all, are read as F32. */
async function openFile(file: string, widenedTypes?: readonly FloatType[]): Promise<StateDict> {
  const size = await regularFileSize(file, "a file of weights");
  const head = await readRange(file, 0, Math.min(size, HEAD_BYTES));
  const has = (signature: string, at = 0): boolean => head.toString("latin1", at, at + signature.length) === signature;
  const refuse = (cause: string): UsageError => new UsageError(`${file}: ${cause}`);
  if (has("\x93NUMPY")) return openNpy(file, [file]);
  // A safetensors file starts with a length, whose low bytes may spell any short signature.
  if (has("\0\0\0\0{", 4)) return openSafetensors(file, widenedTypes);
  if (has("\x1f\x8b") || has("ustar", 257)) return openPaddleArchive(file);
  if (isRecord(head)) return openPaddleFiles(file, [file]);
  if (has("PK\x03\x04") && /\.npz$/i.test(file)) throw refuse("is an .npz archive; unzip it, and give the folder");
  if (has("PK\x03\x04") && /\.zip$/i.test(file)) throw refuse("is a zip archive; unzip it, and give what it holds");
  // A pickle opens with its protocol, from 2 to 5.
  if (has("PK\x03\x04") || (head[0] === 0x80 && head[1] >= 2 && head[1] <= 5 && !has("\0\0\0\0", 4)))
    throw refuse(SAVE_SAFETENSORS);
  if (has("version https://git-lfs")) throw refuse("is a Git LFS pointer; fetch the weights with git lfs pull");
  return openSafetensors(file, widenedTypes);
}

async function openSafetensors(path: string, widenedTypes?: readonly FloatType[]): Promise<StateDict> {
  const file = await TensorFile.open(path);
  try {
    if (file.hasChecksum) await file.verify(MAX_EAGER_BYTES);
    return widened(path, await withParts(file, MAX_EAGER_BYTES), widenedTypes);
  } catch (error) {
    await file.close();
    throw error;
  }
}

async function openFolder(folder: string): Promise<StateDict> {
  if (isHuggingFaceFolder(folder)) return openHuggingFace(folder, openFile);
  const names = (await readdir(folder).catch(rethrowWithPath(folder))).filter((name) => !name.startsWith(".")).sort();
  if (names.length > MAX_FILES) throw new UsageError(`${folder}: expected at most ${MAX_FILES} files`);
  const paths = (some: readonly string[]): string[] => some.map((name) => join(folder, name));
  const arrays = names.filter((name) => /\.npy$/i.test(name));
  if (arrays.length > 0) return openNpy(folder, paths(arrays));
  const parameters = await openPaddleFiles(folder, paths(names));
  if (parameters.tensors.size > 0) return parameters;

  refuseOtherCheckpoints(folder, names);
  const inner = names.findLast((name) => /^pass-\d+|\.(safetensors|tar|tar\.gz)$/.test(name));
  const advice = inner === undefined ? "" : `; did you mean ${join(folder, inner)}?`;
  throw new UsageError(
    `${folder}: expected a run's model.safetensors, .npy files or Paddle's parameters, found none${advice}`,
  );
}
