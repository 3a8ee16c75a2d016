// Writes files that are complete or absent, whenever the process or the machine stops.
import { type FileHandle, open, rm } from "node:fs/promises";
import { dirname } from "node:path";
import { copyPermissions, statIfPresent } from "./atomic-permissions.js";
import { renameWithRetries } from "./atomic-rename.js";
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
 * The new one has its permissions, and until then only the writer can open the draft. A first file has `firstMode`.
 * Without a `fence` a file has one writer at a time: the draft's name is fixed, so that the next clears what a killed one left.
 */
export async function replaceFile(
  file: string,
  write: (handle: FileHandle) => Promise<void>,
  fence?: Fence,
  firstMode = 0o666,
): Promise<void> {
  const draft = `${file}${fence ? `.${fence.tag}` : ""}.partial`;
  function blame(error: Error): never {
    fence?.check();
    return blameFile(file)(error);
  }
  await rm(draft, { force: true }).catch(blameFile(file));
  const old = await statIfPresent(file).catch(blameFile(file));
  const handle = await open(draft, "wx", old ? old.mode & 0o600 : firstMode).catch(blame);
  try {
    try {
      await write(handle);
      if (old) await copyPermissions(old, handle);
      await handle.sync();
    } finally {
      await handle.close();
    }
    // If a successor comes after a check, it deletes the draft, and the renaming fails.
    await renameWithRetries(draft, file, () => fence?.check()).catch(blame);
  } catch (error) {
    await rm(draft, { force: true });
    throw unwritable(file, error) ?? error;
  }
  await syncFolder(dirname(file));
}

/** The error, with the file's name added, if it is the disk's failure and not the user's mistake. */
export function unwritable(file: string, error: unknown): Error | undefined {
  if (!hasCode(error, "ENOSPC", "EDQUOT", "EFBIG")) return undefined;
  error.message = `${file}: cannot be written: ${error.message}`;
  return error;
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
