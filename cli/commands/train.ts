// `scull train` and `scull time`.

import { randomBytes } from "node:crypto";
import { join, parse } from "node:path";
import type { Argv, CommandModule, InferredOptionTypes } from "yargs";
import { UsageError } from "../../files/index.js";
import { parseOverrides, type Profile, type RunEvent } from "../../job/index.js";
import { runJob } from "../../launch/index.js";
import { MAX_TRAINERS } from "../../pserver/index.js";
import { parseAddress } from "../../rpc/index.js";
import { type RunRequest, UnsavedStopError } from "../../trainer/index.js";
import {
  adaptersFlag,
  addressesFlag,
  commonFlags,
  countFlag,
  deviceFlag,
  etcdFlag,
  flag,
  jobFlags,
  pathFlag,
  withJob,
} from "../flags.js";
import { refuseExisting, writeOutFile } from "../out-file.js";
import { printJson } from "../output.js";
import { RunDisplay } from "../progress.js";
import { expectNoCredentials, readSecurity, securityFlags } from "../security.js";
import { failWithoutEndingJob, signalExitCode, stopOnSignals } from "../signals.js";
import { formatTrace } from "../trace.js";

const runFlags = {
  ...jobFlags,
  trainers: countFlag("trainers", "The number of trainers", 1, MAX_TRAINERS),
  pservers: countFlag("pservers", "The number of parameter servers to start", 0, MAX_TRAINERS),
  "pserver-device": deviceFlag("pserver-device", "Where those servers compute (default: cpu)"),
  connect: addressesFlag("connect", "Be one trainer, with servers that run at HOST:PORT,..."),
  rendezvous: flag(
    "rendezvous",
    "Be one trainer of an all-reduce, whose trainer 0 listens at HOST:PORT",
    "HOST:PORT",
    parseAddress,
  ),
  ...securityFlags,
  rank: countFlag("rank", "Which trainer to be, from 0", 0, MAX_TRAINERS - 1),
  etcd: etcdFlag("Be one trainer, with a rank and servers from etcd"),
  ...commonFlags,
  adapter: adaptersFlag,
} as const;

const folderFlags = {
  out: pathFlag("out", "The run's folder (default: a new one under runs/)"),
  resume: { type: "boolean", describe: "Continue the run in --out from its checkpoint" },
  overwrite: { type: "boolean", describe: "Replace the run in --out" },
  supervised: {
    type: "boolean",
    describe: "A scheduler restarts this process: resume --out if it can be, and at SIGTERM leave the job to go on",
  },
} as const;

const profileFlags = {
  profile: { type: "boolean", describe: "Show where the step's time goes" },
  trace: pathFlag("trace", "With --profile: write a trace that Perfetto opens to this file"),
  overwrite: { type: "boolean", describe: "Replace the file in --trace" },
} as const;

type RunFlags = InferredOptionTypes<typeof runFlags> & { job: string };
type TrainFlags = RunFlags & InferredOptionTypes<typeof folderFlags>;

const withRunFlags = (command: Argv): Argv<RunFlags> => withJob(command).options(runFlags);

export const train: CommandModule<object, TrainFlags> = {
  command: "train <job>",
  describe: "Train a model",
  builder: (command) =>
    withRunFlags(command)
      .options(folderFlags)
      .example("$0 train job.yaml --trainers 2 --pservers 2", "")
      .example("$0 train job.yaml --out run --resume --set train.passes=20", ""),
  handler: async (flags) =>
    run({ ...(await readRequest(flags)), out: readFolderFlags(flags), isSupervised: flags.supervised }, flags),
};

export const time: CommandModule<object, RunFlags & InferredOptionTypes<typeof profileFlags>> = {
  command: "time <job>",
  describe: "Measure the time of a training step",
  builder: (command) =>
    withRunFlags(command)
      .options(profileFlags)
      .example("$0 time job.yaml --set train.precision=mixed", "")
      .example("$0 time job.yaml --profile --trace trace.json", ""),
  handler: async (flags) => {
    const { profile, trace, overwrite } = flags;
    if (trace !== undefined && !profile) throw new UsageError("--trace needs --profile");
    refuseExisting({ out: trace, overwrite });
    let found: Profile | undefined;
    await run({ ...(await readRequest(flags)), isProfiled: profile }, flags, (event) => {
      if (event.event === "profile") found = event;
    });
    if (trace === undefined) return;
    if (!found) throw new UsageError(`--trace: only trainer 0 has a profile, so ${trace} was not written`);
    await writeOutFile(trace, [formatTrace(found)]);
  },
};

async function readRequest(flags: RunFlags): Promise<RunRequest> {
  const { connect = [], rank, rendezvous, etcd } = flags;
  if (etcd && (connect.length > 0 || rank !== undefined))
    throw new UsageError("--etcd takes the place of --connect and --rank");
  if (!etcd && (connect.length === 0 && !rendezvous) !== (rank === undefined))
    throw new UsageError(`${rendezvous ? "--rendezvous" : "--connect"} and --rank must be given together`);
  if (rendezvous?.port === 0) throw new UsageError("--rendezvous: expected a port that all trainers know, found 0");
  if (rank !== undefined && (flags.pservers ?? connect.length) !== connect.length) {
    throw new UsageError(`--pservers: expected the ${connect.length} of --connect, found ${flags.pservers}`);
  }
  return {
    jobFile: flags.job,
    overrides: parseOverrides(flags.set ?? [], flags),
    device: flags.device ?? "auto",
    adapters: flags.adapter,
    threads: flags.threads,
    serverDevice: flags["pserver-device"],
    init: flags.init,
    ...(await readClusterFlags(flags)),
  };
}

/** The servers or the rendezvous to join. A rendezvous is checked as an address to listen on, since every trainer of an all-reduce listens. */
async function readClusterFlags(flags: RunFlags): Promise<Pick<RunRequest, "join" | "etcd">> {
  const { connect = [], rank, etcd } = flags;
  if (rank === undefined && etcd === undefined) {
    expectNoCredentials(flags);
    return {};
  }
  const secure = await readSecurity(flags);
  const rendezvous = flags.rendezvous && { address: secure(flags.rendezvous, "listen") };
  if (etcd !== undefined) return { etcd: { url: etcd, rendezvous, secure } };
  return { join: { servers: connect.map((address) => secure(address, "call")), rank: rank!, rendezvous } };
}

function readFolderFlags({ job, out, resume, overwrite, rank, supervised }: TrainFlags): RunRequest["out"] {
  if (supervised && (out === undefined || overwrite))
    throw new UsageError(
      "--supervised needs --out, and excludes --overwrite, which would start again at every restart",
    );
  if (resume && overwrite) throw new UsageError("--resume and --overwrite exclude each other");
  if (resume && out === undefined && !rank)
    throw new UsageError("--resume needs --out, the folder of the run to continue");
  const stamp = new Date().toISOString().slice(0, 19).replaceAll(/[-:]/g, "").replace("T", "-");
  const path = out ?? join("runs", `${parse(job).name}-${stamp}-${randomBytes(2).toString("hex")}`);
  return { path, reuse: resume ? "resume" : overwrite ? "overwrite" : "refuse" };
}

async function run(request: RunRequest, { json }: RunFlags, onEvent?: (event: RunEvent) => void): Promise<void> {
  const display = json ? undefined : await RunDisplay.open();
  const stop = new AbortController();
  function report(event: RunEvent): void {
    // Before the first step, and in timing, there is nothing to save, so a signal simply ends the process.
    if (event.event === "start" && request.out) stopOnSignals(askToStop);
    if (event.event === "stopped") process.exitCode = signalExitCode("SIGINT");
    onEvent?.(event);
    if (display) display.show(event);
    else printJson(event);
  }
  function askToStop(): void {
    report({ event: "note", message: "Stopping after this step. Ctrl-C again stops at once, at the last checkpoint." });
    stop.abort();
  }

  try {
    await runJob(request, { onEvent: report, signal: stop.signal });
  } catch (error) {
    if (!(error instanceof UnsavedStopError && request.isSupervised)) throw error;
    failWithoutEndingJob(error);
  } finally {
    display?.close();
  }
}
