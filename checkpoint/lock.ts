// Keeps two runs out of one folder, with a file named `lock` that says which process holds it.
import { randomBytes } from "node:crypto";
import { readFileSync, rmSync } from "node:fs";
import { readFile, rm, writeFile } from "node:fs/promises";
import { hostname } from "node:os";
import { dirname } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { type Fence, hasCode, lockPath, replaceFile, rethrowWithPath, UsageError } from "../files/index.js";
import { PeerLostError } from "../rpc/index.js";
import { poll } from "../util/index.js";

/** `startedMs` tells apart processes with the same pid, as after a container restarts, and `tag` one process's locks. */
const holderSchema = z.object({
  pid: z.int32().positive(),
  host: z.string(),
  startedMs: z.number(),
  tag: z.string().optional(),
});
export type LockHolder = z.infer<typeof holderSchema>;

const self: LockHolder = { pid: process.pid, host: hostname(), startedMs: performance.timeOrigin };

const ATTEMPTS = 20;
const READ_RETRY_MS = 50;
const READ_TIMEOUT_MS = 1000;

/** A lock on a folder. `check` throws once it is released, or another process has taken it over. */
export interface FolderLock extends Fence {
  readonly holder: LockHolder;
  isHeld(): boolean;
  /** Safe to repeat, and synchronous so that it can run as the process exits. */
  release(): void;
}

/** Locks `dir`, which must exist. A lock left by a dead process on this host is taken over. */
export const lockFolder = (dir: string): Promise<FolderLock> => acquire(lockPath(dir));

/** Takes the lock from any holder, for a process that has replaced that one. The folder is never unlocked in between. */
export async function forceLockFolder(dir: string): Promise<FolderLock> {
  const holder = newHolder();
  const fence = { tag: holder.tag!, check() {} };
  await replaceFile(lockPath(dir), (handle) => handle.writeFile(`${JSON.stringify(holder)}\n`), fence);
  return createLock(lockPath(dir), holder);
}

/** Returns a lock for a process that writes on behalf of `holder`, and so must not release it. */
export function borrowLock(dir: string, holder: LockHolder): FolderLock {
  return { ...createLock(lockPath(dir), holder), tag: newHolder().tag!, release() {} };
}

const newHolder = (): LockHolder => ({ ...self, tag: randomBytes(4).toString("hex") });

function createLock(file: string, holder: LockHolder): FolderLock {
  const isHeld = (): boolean => isHeldBy(file, holder);
  return {
    holder,
    tag: holder.tag!,
    isHeld,
    check() {
      if (!isHeld()) throw new PeerLostError(`another trainer has taken over ${dirname(file)}`);
    },
    release() {
      if (isHeld()) rmSync(file, { force: true });
    },
  };
}

/** Fails as `lockFolder` would, but changes nothing. */
export async function assertUnlocked(dir: string): Promise<void> {
  await findDeadHolder(lockPath(dir));
}

async function acquire(file: string): Promise<FolderLock> {
  const holder = newHolder();
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    if (await createLockFile(file, holder)) return createLock(file, holder);
    const dead = await findDeadHolder(file);
    if (!dead) continue;
    // Removal has a lock of its own. Otherwise a slow racer could remove the lock that a quick one has just made.
    const takeover = await acquire(`${file}.takeover`);
    try {
      if (isDeepStrictEqual(await readHolder(file), dead)) await rm(file, { force: true });
    } finally {
      takeover.release();
    }
  }
  throw new UsageError(`${dirname(file)} cannot be locked. If no run is using it, delete ${file}`);
}

/** Creates the lock's file. Returns false if it exists. */
async function createLockFile(file: string, holder: LockHolder): Promise<boolean> {
  try {
    await writeFile(file, `${JSON.stringify(holder)}\n`, { flag: "wx", flush: true });
    return true;
  } catch (error) {
    if (hasCode(error, "EEXIST")) return false;
    // A full disk must not leave an empty lock, which nobody could take over. If opening failed, the file is not ours.
    if ((error as NodeJS.ErrnoException).syscall !== "open") await rm(file, { force: true });
    return rethrowWithPath(file)(error as Error);
  }
}

function isHeldBy(file: string, holder: LockHolder): boolean {
  try {
    return readFileSync(file, "utf8").trimEnd() === JSON.stringify(holder);
  } catch (error) {
    return hasCode(error, "ENOENT") ? false : rethrowWithPath(file)(error as Error);
  }
}

/** The process that left `file` behind, or nothing if there is no such file. Fails if its holder may be alive. */
async function findDeadHolder(file: string): Promise<LockHolder | undefined> {
  const holder = await readHolder(file);
  if (!holder) return undefined;
  const inUse = `${dirname(file)} is in use by process ${holder.pid} on ${holder.host}`;
  if (holder.host !== self.host) {
    throw new UsageError(`${inUse}, which cannot be checked from this host. If that run has ended, delete ${file}`);
  }
  if (await isRunning(holder)) {
    throw new UsageError(`${inUse}. Stop it, or choose another folder. If that process is not scull, delete ${file}`);
  }
  return holder;
}

/** Null if there is no lock. A lock's file is empty for a moment after it is created, so an unreadable one is retried. */
async function readHolder(file: string): Promise<LockHolder | null> {
  const read = (): Promise<LockHolder | null | undefined> =>
    readFile(file, "utf8")
      .then((text) => holderSchema.parse(JSON.parse(text)))
      .catch((error: unknown) => (hasCode(error, "ENOENT", "ENOTDIR") ? null : undefined));
  const holder = await poll(read, READ_RETRY_MS, READ_TIMEOUT_MS);
  if (holder !== undefined) return holder;
  throw new UsageError(`${dirname(file)} has a lock that cannot be read. If no run is using it, delete ${file}`);
}

async function isRunning({ pid, startedMs }: LockHolder): Promise<boolean> {
  if (pid === self.pid) return startedMs === self.startedMs;
  try {
    // Signal 0 sends nothing; it asks whether the process exists, on Windows too.
    process.kill(pid, 0);
  } catch (error) {
    return !hasCode(error, "ESRCH");
  }
  // A killed process exists until it is reaped, which in a container with no init is never. Linux marks it Z.
  const status = await readFile(`/proc/${pid}/status`, "utf8").catch(() => "");
  return !/^State:\s+Z/m.test(status);
}
