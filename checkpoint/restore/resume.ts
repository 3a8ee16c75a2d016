// The state of a run that `--resume` continues from its own checkpoint.

import { UsageError } from "../../files/index.js";
import { changesBetween, type Job, type JobDocument, listFaults, passesOf } from "../../job/index.js";
import { RunFolder } from "../folder.js";
import { openSaved, type SavedFile } from "../saved.js";
import type { InitialState } from "./initial-state.js";
import { changeError } from "./warm-start.js";

export async function resumeFrom(folder: RunFolder, document: JobDocument<Job>): Promise<InitialState> {
  const { file, metadata, tensors, notes } = await openLastValidCheckpoint(folder);
  const { cluster } = document.value;
  const faults = changesBetween(metadata.job, document.value).map((change) =>
    changeError(document, change, "--resume"),
  );
  const begun = metadata.position.pass + Math.sign(metadata.position.batch);
  if (passesOf(document.value) < begun)
    faults.push(document.error(["train", "passes"], `expected at least ${begun}, which the run has reached`));
  if (faults.length > 0) {
    await tensors.close();
    throw listFaults(faults);
  }

  const { slices = metadata.slices } = cluster;
  const resliced = `cluster.slices changes from ${metadata.slices} to ${slices}, so the bits will differ from an unbroken run's`;
  if (slices !== metadata.slices) notes.push(resliced);
  return { ...metadata, tensors, file, hasOptimizerState: true, notes };
}

/** Falls back on older checkpoints. If none is valid, throws the newest one's error. */
async function openLastValidCheckpoint(
  folder: RunFolder,
): Promise<SavedFile<"checkpoint"> & { file: string; notes: string[] }> {
  const last = folder.pathOf("checkpoint");
  try {
    return { ...(await openSaved(last, "checkpoint")), file: last, notes: [] };
  } catch (error) {
    for (const { file } of error instanceof UsageError ? await folder.olderCheckpoints() : []) {
      const saved = await openSaved(file, "checkpoint").catch(() => undefined);
      if (saved) return { ...saved, file, notes: [`${(error as Error).message}. Going on from ${file}`] };
    }
    throw error;
  }
}

/** `digest` stands for the training rows. */
export function checkDigest(initial: InitialState, digest: string): void {
  if (initial.digest === undefined || initial.digest === digest) return;
  throw new UsageError(
    "the training data has changed, so --resume cannot continue this run. To go on from it with new data, give its folder to --init",
  );
}
