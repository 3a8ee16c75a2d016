// One run to a folder, among real processes.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { expect, test } from "vitest";
import { UsageError } from "../../dist/files/index.js";
import { assertUnlocked, lockFolder } from "../../dist/checkpoint/lock.js";
import { scratchFolder } from "../support/scratch.js";
import { type Child, importing, startChild } from "../support/child.js";

/** A process that tries to lock each folder that it is sent, and keeps what it gets. */
async function startLocker(): Promise<Child & { lock(dir: string): Promise<string | undefined> }> {
  const child = startChild(`
    const { lockFolder } = ${importing("checkpoint/lock")};
    const { createInterface } = await import("node:readline");
    console.log("ready");
    for await (const dir of createInterface(process.stdin)) {
      console.log(await lockFolder(dir).then(() => "won", (error) => error.name));
    }`);
  await child.line();
  const lock = (dir: string): Promise<string | undefined> => {
    child.process.stdin.write(`${dir}\n`);
    return child.line();
  };
  return { ...child, lock };
}

/** The lock that a killed process leaves. */
async function staleLock(): Promise<string> {
  const dir = scratchFolder();
  const locker = await startLocker();
  await locker.lock(dir);
  await locker.kill();
  return readFileSync(join(dir, "lock"), "utf8");
}

test("a folder is refused while its holder lives, and taken over once it is killed", async () => {
  const dir = scratchFolder();
  const holder = await startLocker();
  expect(await holder.lock(dir)).toBe("won");
  const message = `in use by process ${holder.process.pid} on ${hostname()}`;
  await expect(lockFolder(dir)).rejects.toThrow(message);
  await expect(assertUnlocked(dir)).rejects.toThrow(message);

  await holder.kill();
  await assertUnlocked(dir);
  const lock = await lockFolder(dir);
  expect(readdirSync(dir)).toEqual(["lock"]);
  await lock.release();
  expect(readdirSync(dir)).toEqual([]);
});

test("a second release leaves the next holder's lock alone", async () => {
  const dir = scratchFolder();
  const first = await lockFolder(dir);
  await first.release();
  await lockFolder(dir);
  await first.release();
  await expect(lockFolder(dir)).rejects.toThrow(`in use by process ${process.pid}`);
});

test("exactly one racer wins, for a free folder or a dead run's", async () => {
  const stale = await staleLock();
  const racers = await Promise.all([1, 2, 3, 4].map(startLocker));
  const starts: Record<string, string>[] = [{}, { lock: stale }, { lock: stale, "lock.takeover": stale }];
  for (let round = 0; round < 90; round++) {
    const dir = scratchFolder(starts[round % starts.length]);
    const results = await Promise.all(racers.map((racer) => racer.lock(dir)));
    expect(results.sort()).toEqual(["UsageError", "UsageError", "UsageError", "won"]);
    expect(readdirSync(dir)).toEqual(["lock"]);
  }
});

test("a lock left by an earlier process with this pid is taken over", async () => {
  const dir = scratchFolder({ lock: JSON.stringify({ pid: process.pid, host: hostname(), startedMs: 1 }) });
  await (await lockFolder(dir)).release();
  expect(readdirSync(dir)).toEqual([]);
});

test.runIf(process.platform === "linux")("a killed holder that nobody has reaped counts as dead", async () => {
  const dir = scratchFolder();
  // The shell starts the holder and then becomes `sleep`, which never reaps it.
  const code = `await (${importing("checkpoint/lock")}).lockFolder(${JSON.stringify(dir)}); console.log(process.pid); process.kill(process.pid, "SIGKILL");`;
  const pid = await startChild(code, ["sh", "-c", '"$@" & exec sleep 60', "sh"]).line();
  await expect.poll(() => readFileSync(`/proc/${pid}/status`, "utf8"), { timeout: 30_000 }).toContain("zombie");
  await expect(lockFolder(dir)).resolves.toHaveProperty("release");
});

test("another host's lock, or an unreadable one, is refused with the way to remove it", async () => {
  const foreign = JSON.stringify({ ...JSON.parse(await staleLock()), host: "node-7" });
  const dir = scratchFolder({ lock: foreign });
  const file = join(dir, "lock");
  await expect(lockFolder(dir)).rejects.toThrow(
    `on node-7, which cannot be checked from this host. If that run has ended, delete ${file}`,
  );
  expect(readFileSync(file, "utf8")).toBe(foreign);
  writeFileSync(file, "");
  await expect(lockFolder(dir)).rejects.toThrow(`cannot be read. If no run is using it, delete ${file}`);
});

test("a missing folder is unlocked, but cannot be locked", async () => {
  const dir = join(scratchFolder(), "missing");
  await assertUnlocked(dir);
  await expect(lockFolder(dir)).rejects.toThrow(UsageError);
});
