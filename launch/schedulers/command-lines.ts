// The command lines of a launched job's processes, and their words as Bash must be given them.

import type { Job } from "../../job/index.js";
import { type LaunchRequest, topologyOf } from "./request.js";

/** Each flag is one word with its value, so that no value can pass for a flag. */
export const flagWords = (flags: Readonly<Record<string, string | number | undefined>>): string[] =>
  Object.entries(flags).flatMap(([name, value]) => (value === undefined ? [] : [`--${name}=${value}`]));

/** All but the rank and the addresses. The paths in `request` are those that the trainer will see. */
export function trainerArguments(request: LaunchRequest, job: Job, out: string): string[] {
  const { jobFile, set, init, gpu, cpus: threads } = request;
  // Never `auto`: it would fall back from a GPU that was paid for, or take one that was not.
  const { device = gpu ? "webgpu" : "cpu" } = request;
  const { trainers, servers: pservers } = topologyOf(job);
  return [
    "train",
    jobFile,
    ...set.map((text) => `--set=${text}`),
    ...flagWords({ trainers, pservers, out, init, device, threads }),
    "--supervised",
  ];
}

/** All but the addresses. */
export function serverArguments({ cpus: threads }: LaunchRequest, { cluster }: Job): string[] {
  return ["pserver", ...flagWords({ timeout: Math.ceil(cluster.timeout), lease: Math.ceil(cluster.lease), threads })];
}

/** `text` as one word of Bash, on one line. */
export function shellWord(text: string): string {
  if (/^[\w./:,=@+-]+$/.test(text)) return text;
  const escaped = (character: string): string =>
    Array.from(Buffer.from(character), (byte) => `\\x${byte.toString(16).padStart(2, "0")}`).join("");
  // sbatch reads options from lines that start with #PBS even inside quotes, so a line break must be an escape.
  return /\p{Cc}/u.test(text)
    ? `$'${text.replaceAll(/[\p{Cc}'\\]/gu, escaped)}'`
    : `'${text.replaceAll("'", "'\\''")}'`;
}
