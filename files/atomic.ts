// Writes files that are complete or absent, whenever the process or the machine stops.
import { type FileHandle, open, rename, rm } from "node:fs/promises";
import { dirname } from "node:path";
import { blameFile, hasCode } from "./system-errors.js";

/** For a file whose writer may be deposed while it is paused. Its successor deletes all drafts before it reads or writes. */
export interface Fence {
  /** Keeps this writer's drafts apart from all others'. */
  readonly tag: string;
  /** Throws if it has been deposed. */
  check(): void;
}

/**
 * Replaces `file` with what `write` puts in the handle. The old file stays until the new one is whole and on disk.
 * Without a `fence` a file has one writer at a time: the draft's name is fixed, so that the next clears what a killed one left.
 */
export async function replaceFile(
  file: string,
  write: (handle: FileHandle) => Promise<void>,
  fence?: Fence,
): Promise<void> {
  const draft = `${file}${fence ? `.${fence.tag}` : ""}.partial`;
  await rm(draft, { force: true }).catch(blameFile(file));
  const handle = await open(draft, "wx").catch(blameFile(file));
  try {
    try {
      await write(handle);
      await handle.sync();
    } finally {
      await handle.close();
    }
    // If a successor comes after this check, it deletes the draft, and the renaming fails.
    fence?.check();
    await rename(draft, file).catch((error: Error) => (fence?.check(), blameFile(file)(error)));
  } catch (error) {
    await rm(draft, { force: true });
    // The system's message for a full disk names no file.
    if (hasCode(error, "ENOSPC", "EDQUOT", "EFBIG")) error.message = `${file}: cannot be written: ${error.message}`;
    throw error;
  }
  await syncFolder(dirname(file));
}

/** Makes a rename durable. Windows and some network file systems cannot sync a folder. */
export async function syncFolder(folder: string): Promise<void> {
  if (process.platform === "win32") return;
  const handle = await open(folder, "r");
  try {
    await handle.sync();
  } catch (error) {
    if (!hasCode(error, "EINVAL", "ENOTSUP")) throw error;
  } finally {
    await handle.close();
  }
}
