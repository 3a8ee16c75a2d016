// Writes files that are complete or absent, whenever the process or the machine stops.
import { type FileHandle, open, rename, rm } from "node:fs/promises";
import { dirname } from "node:path";
import { blameFile, hasCode } from "./system-errors.js";

/**
 * Replaces `file` with what `write` puts in the handle. The old file stays until the new one is whole and on disk.
 * A file has one writer at a time: the draft's name is fixed, so that the next writer clears what a killed one left.
 */
export async function replaceFile(file: string, write: (handle: FileHandle) => Promise<void>): Promise<void> {
  const draft = `${file}.partial`;
  await rm(draft, { force: true });
  const handle = await open(draft, "wx").catch(blameFile(file));
  try {
    try {
      await write(handle);
      await handle.sync();
    } finally {
      await handle.close();
    }
    await rename(draft, file).catch(blameFile(file));
  } catch (error) {
    await rm(draft, { force: true });
    // The system's message for a full disk names no file.
    if (hasCode(error, "ENOSPC", "EDQUOT", "EFBIG")) error.message = `${file}: cannot be written: ${error.message}`;
    throw error;
  }
  await syncFolder(dirname(file));
}

/** Makes a rename durable. Windows and some network file systems cannot sync a folder. */
async function syncFolder(folder: string): Promise<void> {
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
