// Keeps two runs out of one folder, with a file named `lock` that says which process holds it.
import { randomBytes } from "node:crypto";
import { readFileSync, rmSync } from "node:fs";
import { open, readFile, rm } from "node:fs/promises";
import { hostname } from "node:os";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { blameFile, type Fence, hasCode, replaceFile, UsageError } from "../files/index.js";
import { PeerLostError } from "../rpc/index.js";

/** The start time tells apart processes that had the same pid, as they do when a container restarts, and the tag their claims. */
const holderSchema = z.object({
  pid: z.int32().positive(),
  host: z.string(),
  startedMs: z.number(),
  tag: z.string().optional(),
});
export type Holder = z.infer<typeof holderSchema>;

const self: Holder = { pid: process.pid, host: hostname(), startedMs: performance.timeOrigin };

const ATTEMPTS = 20;
const RETRY_MS = 50;

/** Its `check` throws once it has been released or seized. */
export interface FolderLock extends Fence {
  readonly holder: Holder;
  isHeld(): boolean;
  /** Safe to repeat. It is synchronous, so that it can run as the process exits. */
  release(): void;
}

export const lockFileIn = (dir: string): string => join(dir, "lock");

/** Locks `dir`, which must exist. A lock left by a dead process on this host is taken over. */
export function lockFolder(dir: string): Promise<FolderLock> {
  return acquire(lockFileIn(dir));
}

/** Locks `dir` whoever holds it, for a process that its job has chosen in that one's place. It is never unlocked between. */
export async function seizeFolder(dir: string): Promise<FolderLock> {
  const holder = newHolder();
  const fence = { tag: holder.tag!, check() {} };
  await replaceFile(lockFileIn(dir), (handle) => handle.writeFile(`${JSON.stringify(holder)}\n`), fence);
  return lockOf(lockFileIn(dir), holder);
}

/** For a process that writes on behalf of the one which holds the lock, and so does not release it. */
export function borrowLock(dir: string, holder: Holder): FolderLock {
  return { ...lockOf(lockFileIn(dir), holder), tag: newHolder().tag!, release() {} };
}

const newHolder = (): Holder => ({ ...self, tag: randomBytes(4).toString("hex") });

function lockOf(file: string, holder: Holder): FolderLock {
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
  await deadHolder(lockFileIn(dir));
}

async function acquire(file: string): Promise<FolderLock> {
  const holder = newHolder();
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    if (await create(file, holder)) return lockOf(file, holder);
    const dead = await deadHolder(file);
    if (!dead) continue;
    // Removal has a lock of its own. Otherwise a slow racer could remove the lock that a quick one has just made.
    const takeover = await acquire(`${file}.takeover`);
    await removeIfHeldBy(file, dead).finally(() => takeover.release());
  }
  throw new UsageError(`${dirname(file)} cannot be locked. If no run is using it, delete ${file}`);
}

/** Makes the lock, unless there is one. */
async function create(file: string, holder: Holder): Promise<boolean> {
  const handle = await open(file, "wx").catch((error: Error) =>
    hasCode(error, "EEXIST") ? null : blameFile(file)(error),
  );
  if (!handle) return false;
  try {
    await handle
      .writeFile(`${JSON.stringify(holder)}\n`)
      .then(() => handle.sync())
      .finally(() => handle.close());
    return true;
  } catch (error) {
    // A full disk must not leave an empty lock, which nobody could take over.
    await rm(file, { force: true });
    return blameFile(file)(error as Error);
  }
}

function isHeldBy(file: string, holder: Holder): boolean {
  try {
    return readFileSync(file, "utf8").trimEnd() === JSON.stringify(holder);
  } catch (error) {
    return hasCode(error, "ENOENT") ? false : blameFile(file)(error as Error);
  }
}

async function removeIfHeldBy(file: string, holder: Holder): Promise<void> {
  if (isDeepStrictEqual(await readHolder(file), holder)) await rm(file, { force: true });
}

/** The process that left `file` behind, or nothing if there is no such file. Fails if its holder may be alive. */
async function deadHolder(file: string): Promise<Holder | undefined> {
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

/** A lock is empty for a moment after it is made, so an unreadable one gets a second to be filled. */
async function readHolder(file: string): Promise<Holder | undefined> {
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    try {
      return holderSchema.parse(JSON.parse(await readFile(file, "utf8")));
    } catch (error) {
      if (hasCode(error, "ENOENT", "ENOTDIR")) return undefined;
      await sleep(RETRY_MS);
    }
  }
  throw new UsageError(`${dirname(file)} has a lock that cannot be read. If no run is using it, delete ${file}`);
}

async function isRunning({ pid, startedMs }: Holder): Promise<boolean> {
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
