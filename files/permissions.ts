// Gives a new file or folder the permissions of the one that it replaces.
import type { Stats } from "node:fs";
import { chmod, chown, type FileHandle, stat } from "node:fs/promises";
import { hasCode } from "./system-errors.js";

type PermissionSetters = Pick<FileHandle, "chmod" | "chown">;

export const statIfPresent = (path: string): Promise<Stats | undefined> =>
  stat(path).catch((error: Error) => (hasCode(error, "ENOENT", "ELOOP") ? undefined : Promise.reject(error)));

export const settersForPath = (path: string): PermissionSetters => ({
  chmod: (mode) => chmod(path, mode),
  chown: (uid, gid) => chown(path, uid, gid),
});

/**
 * Only root can give a file to another owner, and only a member to another group. A file that stays in the writer's
 * group grants that group no more than the old file granted everyone.
 */
export async function copyPermissions(old: Stats, target: PermissionSetters): Promise<void> {
  const hasGroup = await isAllowed(target.chown(-1, old.gid));
  // A folder's set-group-ID and sticky bits say how it is shared. A file's would grant privileges to new contents.
  const mode = old.mode & (old.isDirectory() ? 0o3777 : 0o777);
  await isAllowed(target.chmod(hasGroup ? mode : mode & (~0o070 | (mode << 3))));
  await isAllowed(target.chown(old.uid, -1));
}

/** Some file systems, such as FAT and those of object stores, have no owners or modes to set. */
const isAllowed = (change: Promise<void>): Promise<boolean> =>
  change.then(
    () => true,
    (error: Error) =>
      hasCode(error, "EPERM", "EACCES", "EINVAL", "ENOTSUP", "ENOSYS") ? false : Promise.reject(error),
  );
