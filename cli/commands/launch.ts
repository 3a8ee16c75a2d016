// `scull launch slurm` and `scull launch kubernetes`.

import { randomBytes } from "node:crypto";
import { fileURLToPath } from "node:url";
import type { CommandModule, InferredOptionTypes } from "yargs";
import { UsageError } from "../../files/index.js";
import { type LaunchPlan, type LaunchRequest, planKubernetes, planServing, planSlurm } from "../../launch/index.js";
import { MAX_TRAINERS } from "../../pserver/index.js";
import { commonFlags, countFlag, deviceFlag, type Flag, jobFlags, pathFlag, textFlag, withJob } from "../flags.js";
import { printEvent, printNote } from "../output.js";

const objectFlag = (name: string, describe: string): Flag<string> =>
  textFlag(name, describe, "a Kubernetes name, such as my-name", /^(?=.{1,253}$)[a-z\d]([a-z\d.-]*[a-z\d])?$/);

const bytesFlag = (name: string, describe: string): Flag<string> =>
  textFlag(name, describe, "a size such as 512Mi or 8Gi", /^\d+(\.\d+)?[MGT]i?$/);

const sharedFlags = {
  ...jobFlags,
  trainers: countFlag("trainers", "The number of trainers", 1, MAX_TRAINERS),
  pservers: countFlag("pservers", "The number of parameter servers", 0, MAX_TRAINERS),
  gpus: countFlag("gpus", "GPUs for each trainer, which can use one (default: 0)", 0, 1),
  cpus: countFlag("cpus", "Cores for each trainer", 1, 256),
  device: deviceFlag("device", "Where trainers compute (default: webgpu with --gpus 1, else cpu)"),
  "tls-cert": pathFlag("tls-cert", "The certificate of all processes (default: a new self-signed one)"),
  "tls-key": pathFlag("tls-key", "Its private key"),
  "tls-ca": pathFlag("tls-ca", "The authority that signed it"),
  "tls-name": textFlag("tls-name", "The name to verify it under"),
  "token-file": pathFlag("token-file", "The token of all processes (default: a new random one)"),
  insecure: { type: "boolean", describe: "Use no encryption or authentication" },
  "skip-data": { type: "boolean", describe: "Check the job without reading its data" },
  "dry-run": { type: "boolean", describe: "Print what would be submitted, less its secrets, and write nothing" },
  write: pathFlag("write", "Write it to this new file, and do not submit it"),
  json: commonFlags.json,
} as const;

const slurmFlags = {
  ...sharedFlags,
  out: { ...pathFlag("out", "The run's folder, on a disk that all nodes share"), demandOption: true },
  resume: { type: "boolean", describe: "Continue the run in --out from its checkpoint" },
  name: textFlag("name", "The job's name in the queue (default: scull)"),
  partition: textFlag("partition", "The partition to run in"),
  account: textFlag("account", "The account to charge"),
  time: textFlag("time", "The time limit", "minutes, HH:MM:SS or DAYS-HH:MM:SS", /^(\d+-)?\d+(:\d+){0,2}$/),
  nodes: countFlag("nodes", "The nodes to spread the trainers over", 1, MAX_TRAINERS),
  memory: textFlag("memory", "Memory for each node", "a size such as 512M or 8G", /^\d+[KMGT]?$/),
  "gpu-type": textFlag("gpu-type", "The type of those GPUs", "a name such as a100", /^[\w.-]+$/),
  sbatch: { type: "string", array: true, requiresArg: true, describe: "Another option, as in --sbatch=--qos=high" },
} as const;

const kubernetesFlags = {
  ...sharedFlags,
  image: {
    ...textFlag("image", "An image with scull on its PATH", "an image's name", /^\w[\w./:@-]*$/),
    demandOption: true,
  },
  "pull-secret": objectFlag("pull-secret", "The Secret with which to pull it"),
  // A pod's host name, NAME-pserver-INDEX, has at most 63 characters.
  name: textFlag(
    "name",
    "The name of the objects (default: a new one)",
    "at most 48 lower-case letters, digits and dashes, from a letter to a letter or digit",
    /^[a-z]([a-z\d-]{0,46}[a-z\d])?$/,
  ),
  namespace: objectFlag("namespace", "Their namespace (default: kubectl's)"),
  context: textFlag("context", "The context of kubectl to use"),
  out: pathFlag("out", "The run's folder within its volume (default: the name)"),
  claim: objectFlag("claim", "An existing volume claim for the run (default: a new one)"),
  storage: bytesFlag("storage", "The size of a new claim (default: 10Gi)"),
  "storage-class": objectFlag("storage-class", "The class of a new claim"),
  "data-claim": objectFlag("data-claim", "A volume claim that holds the data"),
  data: pathFlag("data", "The data's folder: within --data-claim, or an absolute path in a pod"),
  memory: bytesFlag("memory", "Memory for each trainer"),
  "pserver-memory": bytesFlag("pserver-memory", "Memory for each server"),
  "gpu-resource": textFlag(
    "gpu-resource",
    "The resource that is a GPU (default: nvidia.com/gpu)",
    "a name such as amd.com/gpu",
    /^[a-z][a-z\d.-]*\/[\w.-]+$/,
  ),
} as const;

/** Paths are within --claim, or absolute in a pod. */
const servingFlags = {
  serve: pathFlag("serve", "Serve this run's folder within --claim, in place of training a job"),
  replicas: countFlag("replicas", "With --serve: the number of pods (default: 1)", 1, 1000),
  follow: { type: "boolean", describe: "With --serve: take up each update that the run publishes" },
  layer: textFlag("layer", "With --serve: the layer whose output is the answer", "a name"),
  candidates: pathFlag("candidates", "With --serve: a retrieval model's items, within --claim"),
  seen: pathFlag("seen", "With --serve: the items that users have had, within --claim"),
  module: pathFlag("module", "With --serve: the job's module, within --claim or absolute in a pod"),
} as const;

const TRAINING_ONLY = `
  set init trainers pservers tls-ca tls-name skip-data out storage storage-class data-claim data pserver-memory
`.match(/\S+/g)!;

type SharedFlags = InferredOptionTypes<typeof sharedFlags>;
type KubernetesFlags = InferredOptionTypes<typeof kubernetesFlags & typeof servingFlags> & { job: string | undefined };

const slurm: CommandModule<object, InferredOptionTypes<typeof slurmFlags> & { job: string }> = {
  command: "slurm <job>",
  describe: "Submit a batch job to Slurm",
  builder: (command) =>
    withJob(command)
      .options(slurmFlags)
      .example("$0 launch slurm job.yaml --out run --trainers 4 --gpus 1 --time 2:00:00", ""),
  async handler(flags) {
    checkDestination(flags);
    if (flags.gpuType && !flags.gpus) throw new UsageError("--gpu-type needs --gpus 1");
    const scull = fileURLToPath(new URL("../main.js", import.meta.url));
    await execute(await planSlurm({ ...toRequest(flags), scull }), flags);
  },
};

const kubernetes: CommandModule<object, KubernetesFlags> = {
  command: "kubernetes [job]",
  describe: "Create Jobs on Kubernetes, or with --serve a Deployment and a Service",
  builder: (command) =>
    command
      .positional("job", { type: "string", describe: "A YAML, JSON or JavaScript file" })
      .options({ ...kubernetesFlags, ...servingFlags })
      .example("$0 launch kubernetes job.yaml --image example.com/scull --data-claim data", "")
      .example("$0 launch kubernetes --serve clicks --claim runs --image example.com/scull --replicas 3", ""),
  async handler(flags) {
    const { job, serve, name = `scull-${randomBytes(3).toString("hex")}` } = flags;
    checkDestination(flags);
    if (flags.gpuResource && !flags.gpus) throw new UsageError("--gpu-resource needs --gpus 1");
    if ((job === undefined) === (serve === undefined)) throw new UsageError("expected either a job or --serve DIR");
    const misplaced = (serve ? TRAINING_ONLY : Object.keys(servingFlags)).find((flag) => flags[flag] !== undefined);
    if (misplaced) throw new UsageError(`--${misplaced} ${serve ? "is for training, not for" : "needs"} --serve`);
    const plan = serve
      ? planServing({
          ...flags,
          name,
          dir: serve,
          gpu: flags.gpus === 1,
          credentials: toCredentialFiles(flags, "serving"),
        })
      : planKubernetes({ ...toRequest({ ...flags, job: job! }), name });
    await execute(await plan, flags);
  },
};

export const launch: CommandModule = {
  command: "launch",
  describe: "Train under Slurm or Kubernetes, or serve on Kubernetes",
  builder: (command) =>
    command
      .command(slurm)
      .command(kubernetes)
      .example("$0 launch slurm job.yaml --out run --trainers 4 --dry-run", "")
      .demandCommand(1, "name a scheduler: slurm or kubernetes"),
  handler() {},
};

function checkDestination(flags: SharedFlags): void {
  if (flags["dry-run"] && flags.write) throw new UsageError("--dry-run and --write exclude each other");
}

/** Converts the shared flags. A scheduler's own flags pass through, since they are named as its request's fields. */
function toRequest<T extends SharedFlags & { job: string }>(flags: T): T & LaunchRequest {
  const { job: jobFile, set = [], gpus, "skip-data": skipsData } = flags;
  return {
    ...flags,
    jobFile,
    set,
    gpu: gpus === 1,
    readsData: !skipsData,
    credentials: toCredentialFiles(flags, "training"),
  };
}

function toCredentialFiles(flags: SharedFlags, use: "training" | "serving"): LaunchRequest["credentials"] {
  const { "tls-cert": cert, "tls-key": key, "tls-ca": ca, "tls-name": name, "token-file": tokenFile } = flags;
  const hasTls = (cert ?? key ?? ca ?? name) !== undefined;
  if (flags.insecure) {
    if (hasTls || tokenFile) throw new UsageError("--insecure excludes --token-file and the --tls flags");
    return undefined;
  }
  if (!hasTls) return { tokenFile };
  if (use === "serving" && !(cert && key))
    throw new UsageError("a certificate of your own needs --tls-cert and --tls-key");
  if (!cert || !key || (!name && use === "training"))
    throw new UsageError(
      "a certificate of your own needs --tls-cert, --tls-key and --tls-name, since the hosts are not known yet",
    );
  return { tls: { cert, key, ca, name }, tokenFile };
}

async function execute(launch: LaunchPlan, { "dry-run": isDry, write: file, json }: SharedFlags): Promise<void> {
  // Standard output may be piped to a scheduler.
  for (const message of launch.notes) printNote(json, message, console.error);
  if (isDry) return printEvent(json, { event: "plan", text: launch.preview }, launch.preview.trimEnd());
  if (file) {
    const submit = await launch.write(file);
    return printEvent(json, { event: "written", file, submit }, `Wrote ${file}\nTo submit it: ${submit}`);
  }
  const { id, follow, cancel } = await launch.submit();
  const text = `Submitted ${id}\nTo follow it: ${follow}\nTo end it: ${cancel}`;
  printEvent(json, { event: "submitted", id, follow, cancel }, text);
}
