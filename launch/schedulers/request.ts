// What a launch asks of any scheduler: a job, checked here, and its numbers of processes.

import type { DeviceChoice } from "../../compute/index.js";
import { type Job, type JobDocument, loadJob, parseOverrides, serverCount } from "../../job/index.js";
import { modes } from "../../pserver/index.js";
import { Preparer, type RunRequest } from "../../trainer/index.js";

export interface LaunchRequest {
  readonly jobFile: string;
  /** The arguments of `--set`, as typed. */
  readonly set: readonly string[];
  readonly trainers?: number;
  readonly pservers?: number;
  readonly init?: string;
  /** Whether each trainer gets a GPU. */
  readonly gpu: boolean;
  readonly device?: DeviceChoice;
  /** Cores for each trainer. */
  readonly cpus?: number;
  /** Whether the check may read the data. */
  readonly readsData: boolean;
  /** Absent for a cluster with no encryption or authentication. */
  readonly credentials?: CredentialSource;
}

/** The user's files. A certificate or token that is absent is generated. */
interface CredentialSource {
  readonly tls?: { readonly cert: string; readonly key: string; readonly ca?: string; readonly name?: string };
  readonly tokenFile?: string;
}

/** A checked launch, of which nothing has been written yet. */
export interface LaunchPlan {
  /** The batch script, or the manifests, with no key or token in them. */
  readonly preview: string;
  readonly notes: readonly string[];
  /** Leaves the whole text in a new file for the user to submit, and returns the command that would do so. */
  write(file: string): Promise<string>;
  submit(): Promise<Submission>;
}

interface Submission {
  /** Slurm's job id, or the name of the Kubernetes objects. */
  readonly id: string;
  /** Commands that show the job's output, and that end it. */
  readonly follow: string;
  readonly cancel: string;
}

export const loadLaunchedJob = (request: LaunchRequest): Promise<JobDocument<Job>> =>
  loadJob(request.jobFile, parseOverrides(request.set, request));

/** Reads the data and builds the network, so that a trainer's refusal does not come after a wait in the queue. */
export async function checkAgainstData(
  { jobFile }: LaunchRequest,
  document: JobDocument<Job>,
  initial: Pick<RunRequest, "init" | "out"> = {},
): Promise<void> {
  const preparer = new Preparer(document);
  await preparer.loadData({ jobFile, overrides: [], device: "cpu", ...initial }).finally(() => preparer.close());
}

interface Topology {
  readonly trainers: number;
  readonly servers: number;
  /** Whether the trainers rendezvous at an address of trainer 0's. */
  readonly hasRendezvous: boolean;
  /** One trainer with no server takes no rank, and opens no port. */
  readonly isAlone: boolean;
}

export function clusterTopology({ cluster }: Job): Topology {
  const { trainers } = cluster;
  const servers = serverCount(cluster);
  const isAlone = trainers + servers === 1;
  return { trainers, servers, hasRendezvous: modes[cluster.mode].connectsPeers === true && !isAlone, isAlone };
}
