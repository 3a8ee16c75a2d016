// Opens a run's model in its newest published state: the base, with the deltas of its chain that follow it.

import { dirname } from "node:path";
import { UsageError } from "../../files/index.js";
import { openSaved, type Publication, readMetadata, type SavedFile } from "../saved.js";
import { Delta, lastSequenceAfter, readPublication } from "./delta.js";
import { overlay } from "./overlay.js";

export interface ModelOptions {
  /** A larger base is verified only when its values are first read. */
  readonly maxEagerBytes?: number;
  /** Gets the error of a delta that is missing or damaged, which then only ends the chain. */
  readonly onBrokenChain?: (error: UsageError) => void;
  /** The sequence number of the last delta to take. */
  readonly upTo?: number;
}

/** A trainer may write a new base, and prune the old one's deltas, while those are being opened. */
const MAX_ATTEMPTS = 3;

export async function openPublished(file: string, options: ModelOptions, attempt = 1): Promise<SavedFile<"model">> {
  const saved = await openSaved(file, "model", options.maxEagerBytes);
  const { publication: base } = saved.metadata;
  if (!base) return saved;
  const deltas: Delta[] = [];
  try {
    const fault = await openChain(dirname(file), base, saved, deltas, options.upTo);
    if (fault && attempt < MAX_ATTEMPTS && (await hasOtherBase(file, base))) {
      await saved.tensors.close();
      return await openPublished(file, options, attempt + 1);
    }
    if (fault && !options.onBrokenChain)
      throw new UsageError(
        `${fault.message}\nThe run's newest state cannot be read until it writes its next base, as --resume does`,
      );
    if (fault) options.onBrokenChain!(fault);
    if (deltas.length === 0) return saved;
    const metadata = { ...saved.metadata, publication: deltas.at(-1)!.publication };
    return { metadata, tensors: await overlay(saved.tensors, deltas) };
  } catch (error) {
    await saved.tensors.close();
    throw error;
  } finally {
    for (const delta of deltas) await delta.close();
  }
}

/** Adds to `deltas` those that follow `base`, and returns the error of the first that cannot be used. */
async function openChain(
  folder: string,
  base: Publication,
  { tensors }: SavedFile<"model">,
  deltas: Delta[],
  upTo = Infinity,
): Promise<UsageError | undefined> {
  const last = Math.min(upTo, (await lastSequenceAfter(folder, base)) ?? base.sequence);
  try {
    for (let state = base; state.sequence < last; state = deltas.at(-1)!.publication)
      deltas.push(await Delta.open(folder, state, tensors.tensors));
    return undefined;
  } catch (error) {
    if (error instanceof UsageError) return error;
    throw error;
  }
}

async function hasOtherBase(file: string, { chain, sequence }: Publication): Promise<boolean> {
  const { publication } = await readMetadata(file, "model");
  return publication?.chain !== chain || publication.sequence !== sequence;
}

/** The newest state that the folder of the model `file` has, by the files' headers alone. `base` is the file's own. */
export async function readChain(file: string): Promise<{ base: Publication; last: Publication } | undefined> {
  const base = (await readMetadata(file, "model").catch(() => undefined))?.publication;
  if (!base) return undefined;
  const sequence = await lastSequenceAfter(dirname(file), base);
  const last =
    sequence === undefined ? base : await readPublication(dirname(file), { ...base, sequence }).catch(() => undefined);
  return last && { base, last };
}
