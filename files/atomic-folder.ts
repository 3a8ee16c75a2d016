// Writes folders that are complete or absent.
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, readdir, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { syncFolder } from "./atomic.js";
import { copyPermissions, draftAt, statIfPresent } from "./atomic-permissions.js";
import { renameWithRetries } from "./atomic-rename.js";
import { blameFile } from "./system-errors.js";

/**
 * Replaces `folder`, and all that it holds, with the one that `fill` is given. The old stays until the new is whole.
 * The folder, and each file in it that had a namesake, keep their permissions.
 */
export async function replaceFolder(folder: string, fill: (draft: string) => Promise<void>): Promise<void> {
  // Only its owner can enter a folder from mkdtemp.
  const room = await mkdtemp(`${folder}.partial-`).catch(blameFile(folder));
  const draft = join(room, "new");
  const old = join(room, "old");
  try {
    await mkdir(draft);
    await fill(draft);
    for (const name of [...(await readdir(draft)), "."]) {
      const replaced = await statIfPresent(join(folder, name)).catch(blameFile(folder));
      if (replaced) await copyPermissions(replaced, draftAt(join(draft, name)));
    }
    if (existsSync(folder)) await renameWithRetries(folder, old).catch(blameFile(folder));
    await renameWithRetries(draft, folder).catch(blameFile(folder));
  } finally {
    if (existsSync(old) && existsSync(draft)) await renameWithRetries(old, folder);
    await rm(room, { recursive: true, force: true });
  }
  await syncFolder(dirname(folder));
}
