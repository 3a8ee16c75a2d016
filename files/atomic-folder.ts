// Writes folders that are complete or absent.
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, rename, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { syncFolder } from "./atomic.js";
import { blameFile } from "./system-errors.js";

/** Replaces `folder`, and all that it holds, with the one that `fill` is given. The old stays until the new is whole. */
export async function replaceFolder(folder: string, fill: (draft: string) => Promise<void>): Promise<void> {
  const room = await mkdtemp(`${folder}.partial-`).catch(blameFile(folder));
  const [draft, old] = [join(room, "new"), join(room, "old")];
  try {
    await mkdir(draft);
    await fill(draft);
    if (existsSync(folder)) await rename(folder, old).catch(blameFile(folder));
    await rename(draft, folder).catch(blameFile(folder));
  } finally {
    if (existsSync(old) && existsSync(draft)) await rename(old, folder);
    await rm(room, { recursive: true, force: true });
  }
  await syncFolder(dirname(folder));
}
