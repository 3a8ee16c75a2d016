// The batch script of a job under Slurm. It has one task for each trainer, which runs task.ts.

import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { UsageError } from "../../../files/index.js";
import type { Job } from "../../../job/index.js";
import { flagArguments, serverArguments, shellQuote, trainerArguments } from "../command-lines.js";
import type { Credentials } from "../credentials.js";
import { clusterTopology, type LaunchRequest } from "../request.js";

export interface SlurmRequest extends LaunchRequest {
  readonly out: string;
  readonly resume?: boolean;
  /** The script of the `scull` command. The nodes must have it, and Node, at the same paths as this machine. */
  readonly scull: string;
  readonly name?: string;
  readonly partition?: string;
  readonly account?: string;
  readonly time?: string;
  readonly nodes?: number;
  readonly memory?: string;
  readonly gpuType?: string;
  /** Further options of sbatch, each as `--NAME` or `--NAME=VALUE`. */
  readonly sbatch?: readonly string[];
}

/** Options that would change what the tasks are, or what sbatch answers. */
const RESERVED = ["ntasks", "array", "wrap", "wait", "test-only", "clusters", "chdir", "output", "error"];

export const logPath = (folder: string, id: string): string => join(folder, `${id}.log`);

/** `folder` is the launch's own. It and the paths of `request` are absolute. */
export function batchScript(request: SlurmRequest, job: Job, credentials: Credentials, folder: string): string {
  const { trainers, servers, hasRendezvous } = clusterTopology(job);
  const { restarts, timeout } = job.cluster;
  const security = credentials.flags((name) => join(folder, name));
  const perTask = flagArguments({ "cpus-per-task": request.cpus, "gpus-per-task": gpusPerTask(request) });
  const task = [process.execPath, fileURLToPath(new URL("task.js", import.meta.url))];
  const words = (list: readonly string[]): string => list.map(shellQuote).join(" ");
  const array = (list: readonly string[]): string => `(\n${list.map((word) => `  ${shellQuote(word)}\n`).join("")})`;
  return `#!/bin/bash
${formatDirectives(request, trainers, folder).join("\n")}
set -u
cd ${shellQuote(process.cwd())} || exit 2

folder=${shellQuote(folder)}
task=${array([...task, ...flagArguments({ scull: request.scull, out: request.out, servers, restarts, timeout }), ...(hasRendezvous ? ["--rendezvous"] : [])])}
trainer=${array([...trainerArguments(request, job, request.out), ...security])}
server=${array([...serverArguments(request, job, request.out), ...security])}

# At SIGTERM the tasks save and end, which this script waits for.
trap 'is_stopping=1' TERM

# A task starts its own processes again. This loop is for the loss of a task itself, which ends the others.
for ((attempt = 0; attempt <= ${restarts}; attempt++)); do
  store=$(mktemp -d "$folder/store-XXXXXX") || exit 1
  srun ${words([`--ntasks=${trainers}`, ...perTask])} --label --kill-on-bad-exit=1 --wait=0 \\
    "\${task[@]}" --store="$store" -- "\${trainer[@]}" -- "\${server[@]}"
  code=$?
  if [[ -s $store/failed ]]; then code=$(<"$store/failed"); fi
  rm -r "$store"
  if ((code <= 2 || \${is_stopping:-0})); then exit "$code"; fi
  echo "A task was lost (code $code)" >&2
done
exit 1
`;
}

const gpusPerTask = ({ gpu, gpuType }: SlurmRequest): string | undefined =>
  gpu ? (gpuType ? `${gpuType}:1` : "1") : undefined;

function formatDirectives(request: SlurmRequest, trainers: number, folder: string): string[] {
  const { name = "scull", partition, account, time, nodes, memory, cpus, sbatch = [] } = request;
  if (nodes !== undefined && nodes > trainers)
    throw new UsageError(`--nodes: expected at most one for each trainer (${trainers}), found ${nodes}`);
  // In the name of a log, sbatch takes a backslash to mean that %j is text.
  if (/[\\\p{Cc}]/u.test(folder))
    throw new UsageError(
      `--out: Slurm cannot log to a path with a backslash or a line break: ${JSON.stringify(folder)}`,
    );
  const own = flagArguments({
    "job-name": name,
    partition,
    account,
    time,
    nodes,
    ntasks: trainers,
    "cpus-per-task": cpus,
    "gpus-per-task": gpusPerTask(request),
    mem: memory,
    output: logPath(folder.replaceAll("%", "%%"), "%j"),
    "open-mode": "append",
  });
  for (const option of sbatch) {
    const [, key] = /^--([a-z][a-z-]*)(?:=|$)/.exec(option) ?? [];
    if (!key) throw new UsageError(`--sbatch: expected --NAME or --NAME=VALUE, found ${JSON.stringify(option)}`);
    if (RESERVED.includes(key)) throw new UsageError(`--sbatch: the batch script does not work with another --${key}`);
  }
  return [...own, ...sbatch].map(directive);
}

/** sbatch reads these lines itself: it knows quotes and backslashes, and expands nothing. */
function directive(option: string): string {
  if (/\p{Cc}/u.test(option))
    throw new UsageError(`an option of sbatch cannot hold a line break or a tab: ${JSON.stringify(option)}`);
  const quoted = (value: string): string =>
    /^[\w./:,@+%-]+$/.test(value) ? value : `"${value.replaceAll(/["\\]/g, "\\$&")}"`;
  return `#SBATCH ${option.replace(/(?<==).*/s, quoted)}`;
}
