// Replaces files and folders atomically: each is complete or absent, whenever the process or the machine stops.
import { existsSync } from "node:fs";
import { type FileHandle, mkdir, mkdtemp, open, readdir, rename, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { poll } from "../util/index.js";
import { copyPermissions, settersForPath, statIfPresent } from "./permissions.js";
import { asDiskError, hasCode, rethrowWithPath } from "./system-errors.js";

const RENAME_TIMEOUT_MS = 10_000;
const RENAME_RETRY_MS = 50;

/** A fencing token, for a writer that may be replaced while it is paused. Its successor first deletes all temporary files. */
export interface Fence {
  /** Keeps this writer's temporary files apart from all others'. */
  readonly tag: string;
  /** Throws if this writer has been replaced. */
  check(): void;
}

/**
 * Replaces `file` with what `write` puts in the handle. The old file stays until the new one is whole and on disk.
 * The new one is private until it takes the old one's permissions. With no old file, it has `firstMode`.
 * Without a `fence` there must be one writer: the temporary name is fixed, so that it clears what a killed one left.
 */
export async function replaceFile(
  file: string,
  write: (handle: FileHandle) => Promise<void>,
  fence?: Fence,
  firstMode = 0o666,
): Promise<void> {
  const temporary = `${file}${fence ? `.${fence.tag}` : ""}.partial`;
  function rethrow(error: Error): never {
    fence?.check();
    return rethrowWithPath(file)(error);
  }
  await rm(temporary, { force: true }).catch(rethrowWithPath(file));
  const old = await statIfPresent(file).catch(rethrowWithPath(file));
  const handle = await open(temporary, "wx", old ? old.mode & 0o600 : firstMode).catch(rethrow);
  try {
    try {
      await write(handle);
      if (old) await copyPermissions(old, handle);
      await handle.sync();
    } finally {
      await handle.close();
    }
    // A successor that comes after the fence's check deletes the temporary file, so the rename fails.
    await renameWithRetries(temporary, file, fence).catch(rethrow);
  } catch (error) {
    await rm(temporary, { force: true });
    throw asDiskError(file, error) ?? error;
  }
  await syncFolder(dirname(file));
}

/**
 * Replaces `folder`, and all that it holds, with the one that `fill` is given. The old stays until the new is whole.
 * The folder, and each file that replaces one of the same name, keep their permissions.
 */
export async function replaceFolder(folder: string, fill: (temporary: string) => Promise<void>): Promise<void> {
  // Only its owner can enter a folder from mkdtemp.
  const staging = await mkdtemp(`${folder}.partial-`).catch(rethrowWithPath(folder));
  const temporary = join(staging, "new");
  const old = join(staging, "old");
  try {
    await mkdir(temporary);
    await fill(temporary);
    for (const name of [...(await readdir(temporary)), "."]) {
      const replaced = await statIfPresent(join(folder, name)).catch(rethrowWithPath(folder));
      if (replaced) await copyPermissions(replaced, settersForPath(join(temporary, name)));
    }
    if (existsSync(folder)) await renameWithRetries(folder, old).catch(rethrowWithPath(folder));
    await renameWithRetries(temporary, folder).catch(rethrowWithPath(folder));
  } finally {
    if (existsSync(old) && existsSync(temporary)) await renameWithRetries(old, folder);
    await rm(staging, { recursive: true, force: true });
  }
  await syncFolder(dirname(folder));
}

/** Windows refuses a rename while a reader or a virus scanner has one of the files open. */
async function renameWithRetries(from: string, to: string, fence?: Fence): Promise<void> {
  let refusal: unknown;
  async function attempt(): Promise<true | undefined> {
    fence?.check();
    try {
      await rename(from, to);
      return true;
    } catch (error) {
      if (process.platform !== "win32" || !hasCode(error, "EPERM", "EACCES", "EBUSY")) throw error;
      refusal = error;
      return undefined;
    }
  }
  if (!(await poll(attempt, RENAME_RETRY_MS, RENAME_TIMEOUT_MS))) throw refusal;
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
