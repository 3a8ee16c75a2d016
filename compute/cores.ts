// Counts the cores that this process can keep busy. Node 20's own count ignores a container's CPU quota.

import { readFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { posix } from "node:path";

/** The whole cores within the CPU quota, and at least one. An extra thread would use up the quota by spin-waiting. */
export function availableCores(): number {
  return Math.max(1, Math.min(availableParallelism(), Math.floor(cpuQuota())));
}

/** The lowest CPU quota, in cores, of a process's cgroup (v1 or v2) and its ancestors, or Infinity. */
export function cpuQuota(processFolder = "/proc/self"): number {
  const memberships = readLines(`${processFolder}/cgroup`).map((line) => line.split(":"));
  const quotas = readLines(`${processFolder}/mountinfo`).flatMap((line) => {
    const [mount, fileSystem = ""] = line.split(" - ");
    const [type, , options = ""] = fileSystem.split(" ");
    const isV2 = type === "cgroup2";
    if (!isV2 && !(type === "cgroup" && namesCpu(options))) return [];
    const membership = memberships.find(([, controllers]) => (isV2 ? controllers === "" : namesCpu(controllers)));
    if (!membership) return [];
    // A container has only its own part of the hierarchy mounted, which starts at `root`.
    const [root, mountPoint] = mount.split(" ").slice(3, 5).map(unescaped);
    const names = posix.relative(root, membership.slice(2).join(":")).split("/");
    if (names[0] === "..") return [];
    const folders = [mountPoint, ...names.map((_, i) => posix.join(mountPoint, ...names.slice(0, i + 1)))];
    return folders.map((folder) => readQuota(folder, isV2 ? ["cpu.max"] : ["cpu.cfs_quota_us", "cpu.cfs_period_us"]));
  });
  return Math.min(...quotas);
}

const namesCpu = (list: string): boolean => list.split(",").includes("cpu");

/** The kernel writes a space in a mount's path as \040. */
const unescaped = (path: string): string =>
  path.replaceAll(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(parseInt(octal, 8)));

/** `files` hold the quota and then its period. An unlimited quota is written as `max` or -1. */
function readQuota(folder: string, files: readonly string[]): number {
  const [quota, period] = files.flatMap((file) => readLines(`${folder}/${file}`)).flatMap((line) => line.split(" "));
  const cores = Number(quota) / Number(period);
  return cores > 0 ? cores : Infinity;
}

/** An unreadable file has no lines: only Linux has cgroups, and a cgroup has only its controllers' files. */
function readLines(file: string): string[] {
  try {
    return readFileSync(file, "utf8").split("\n").filter(Boolean);
  } catch {
    return [];
  }
}
