// What a trainer process is asked to do. It is plain data, so that a launcher can send it to its children.

import { type LockHolder, type ReusePolicy, RunFolder } from "../checkpoint/index.js";
import type { Adapter, DeviceChoice } from "../compute/index.js";
import type { SharedData } from "../data/index.js";
import type { Override } from "../job/index.js";
import type { Address } from "../rpc/index.js";

/** One trainer's place in a cluster whose other processes are started elsewhere. */
export interface ClusterAddresses {
  readonly rank: number;
  readonly servers: readonly Address[];
  /** Where the trainers of an all-reduce meet. Without a `token`, trainer 0 listens there. */
  readonly rendezvous?: { readonly address: Address; readonly token?: string };
}

export interface EtcdOptions {
  readonly url: string;
  /** Where this trainer listens if it gets rank 0 of an all-reduce. */
  readonly rendezvous?: ClusterAddresses["rendezvous"];
  /** Adds credentials to an address from etcd. */
  readonly secure?: (address: Address, use: "listen" | "call") => Address;
}

/** What the user asked for. */
export interface RunRequest {
  readonly jobFile: string;
  /** The job itself, if a program has given it. `jobFile` is then only a name for it. */
  readonly job?: object;
  readonly overrides: readonly Override[];
  readonly device: DeviceChoice;
  readonly threads?: number;
  /** The numbers of the adapters that the trainers take in turn. */
  readonly adapters?: readonly number[];
  /** The device of the servers that a launcher starts. */
  readonly serverDevice?: DeviceChoice;
  /** The run's folder. Without it, steps are timed and nothing is saved. */
  readonly out?: { readonly path: string; readonly reuse: ReusePolicy };
  /** Whether a timing gives a `profile` event too. */
  readonly isProfiled?: boolean;
  /** A scheduler restarts this trainer: it resumes if it can, and a signal stops it alone rather than the job. */
  readonly isSupervised?: boolean;
  readonly init?: string;
  /** Either of these makes this process one trainer of a cluster. */
  readonly join?: ClusterAddresses;
  readonly etcd?: EtcdOptions;
}

/** What a launcher shares with its trainers. */
export interface LauncherContext {
  /** The job's recoveries so far. */
  readonly recoveries?: number;
  /** The run's warnings so far, for its report. */
  readonly warnings?: readonly string[];
  readonly runId: string;
  /** The digests of the job's formulas when the run started. */
  readonly formulas: Record<string, string>;
  readonly lock?: LockHolder;
  /** The data that the launcher has read, in a scratch file that the trainer inherits as `fd`. */
  readonly data?: { readonly sharedData: SharedData; readonly fd: number };
}

export interface TrainerRequest extends RunRequest {
  readonly adapter?: Adapter;
  readonly launcher?: LauncherContext;
}

/** Whether this process is one trainer of a cluster whose other processes are started elsewhere. */
export const isClusterMember = ({ join, etcd }: RunRequest): boolean => (join ?? etcd) !== undefined;

/** A supervised trainer resumes whatever checkpoint its folder has by now. */
export function resumeIfSupervised<Request extends RunRequest>(request: Request): Request {
  const { isSupervised, out } = request;
  const resumes = isSupervised && out?.reuse === "refuse" && new RunFolder(out.path).hasCheckpoint;
  return resumes ? { ...request, out: { ...out, reuse: "resume" } } : request;
}
