// The command lines of a launched job's processes, and their quoting for Bash.

import type { Job } from "../../job/index.js";
import { clusterTopology, type LaunchRequest } from "./request.js";

/** Returns `--name=value` for each flag, in one argument, so that no value can pass for a flag. */
export const flagArguments = (flags: Readonly<Record<string, string | number | undefined>>): string[] =>
  Object.entries(flags).flatMap(([name, value]) => (value === undefined ? [] : [`--${name}=${value}`]));

/** A trainer's arguments, except its rank and the addresses. The paths in `request` are those that the trainer will see. */
export function trainerArguments(request: LaunchRequest, job: Job, out: string): string[] {
  const { jobFile, set, init, gpu, cpus: threads } = request;
  // Never `auto`: it would fall back from a GPU that was paid for, or take one that was not.
  const { device = gpu ? "webgpu" : "cpu" } = request;
  const { trainers, servers: pservers } = clusterTopology(job);
  return [
    "train",
    jobFile,
    ...set.map((text) => `--set=${text}`),
    ...flagArguments({ trainers, pservers, out, init, device, threads }),
    "--supervised",
  ];
}

/** A server's arguments, except the addresses. `out` is the run's folder, if the server sees it. */
export function serverArguments({ cpus: threads }: LaunchRequest, { cluster }: Job, out?: string): string[] {
  return [
    "pserver",
    ...flagArguments({ timeout: Math.ceil(cluster.timeout), lease: Math.ceil(cluster.lease), threads, out }),
  ];
}

/** Quotes `text` as one word of Bash, on one line. */
export function shellQuote(text: string): string {
  if (/^[\w./:,=@+-]+$/.test(text)) return text;
  const escaped = (character: string): string =>
    Array.from(Buffer.from(character), (byte) => `\\x${byte.toString(16).padStart(2, "0")}`).join("");
  // sbatch reads options from lines that start with #PBS even inside quotes, so a line break must be an escape.
  return /\p{Cc}/u.test(text)
    ? `$'${text.replaceAll(/[\p{Cc}'\\]/gu, escaped)}'`
    : `'${text.replaceAll("'", "'\\''")}'`;
}
