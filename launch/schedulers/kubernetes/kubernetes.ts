// Launches a job on Kubernetes.

import { readFile } from "node:fs/promises";
import { extname, posix } from "node:path";
import { checkExist, listFiles, resolveFiles } from "../../../data/index.js";
import { UsageError } from "../../../files/index.js";
import { type Job, readJobSource } from "../../../job/index.js";
import { isMapping } from "../../../util/index.js";
import { loadCredentials } from "../credentials.js";
import { checkAgainstData, type LaunchPlan, loadLaunchedJob } from "../request.js";
import { planObjects } from "./kubectl.js";
import { createManifests, type KubernetesRequest } from "./manifests.js";

/** Default timeouts in seconds. A pod may wait for a node and an image, and for a back-off of minutes. */
const TIMEOUTS = { timeout: 1200, recoveryTimeout: 900 };

export async function planKubernetes(given: KubernetesRequest): Promise<LaunchPlan> {
  checkVolumes(given);
  const request = { ...given, set: [...(await readMissingTimeouts(given.jobFile)), ...given.set] };
  const document = await loadLaunchedJob(request);
  const credentials = await loadCredentials(request, document.value);
  const notes: string[] = [];
  if (request.gpuResource && !request.gpuResource.startsWith("nvidia.com/"))
    notes.push(
      `For ${request.gpuResource}, the image needs that GPU's Vulkan driver. scull's Dockerfile has none: add mesa-vulkan-drivers`,
    );
  if (request.readsData) {
    if (await hasDataHere(document.value)) await checkAgainstData(request, document);
    else notes.push("The data is not on this machine, so the job was not checked against it");
  }

  const { jobFile, name } = request;
  const extension = /^\.\w+$/.exec(extname(jobFile))?.[0] ?? "";
  const file = { fileName: `job${extension}`, text: await readFile(jobFile, "utf8") };
  return planObjects(request, {
    credentials,
    notes,
    create: (redacted) => createManifests(request, document.value, file, credentials, redacted),
    logs: `job/${name}-trainer`,
    kinds: "job,service,secret,configmap",
  });
}

function checkVolumes({ out = ".", data, dataClaim, claim, storage, storageClass }: KubernetesRequest): void {
  if (posix.isAbsolute(out) || out.split("/").includes(".."))
    throw new UsageError(`--out: expected a relative path within the run's volume, found "${out}"`);
  if (!dataClaim && !posix.isAbsolute(data ?? "."))
    throw new UsageError(
      "say where pods find the data: --data-claim CLAIM, or --data with an absolute path in the image",
    );
  if (claim && (storage ?? storageClass))
    throw new UsageError("--storage and --storage-class describe a new claim, so they exclude --claim");
}

/** Returns arguments of `--set` for the timeouts that the job leaves out. */
async function readMissingTimeouts(jobFile: string): Promise<string[]> {
  const { cluster = {} } = (await readJobSource(jobFile)).value;
  return Object.entries(TIMEOUTS).flatMap(([key, seconds]) =>
    isMapping(cluster) && !(key in cluster) ? [`cluster.${key}=${seconds}`] : [],
  );
}

async function hasDataHere({ data }: Job): Promise<boolean> {
  if (!("train" in data)) return true;
  try {
    checkExist(await listFiles(resolveFiles(data.dir, data.train)));
    return true;
  } catch (error) {
    if (error instanceof UsageError) return false;
    throw error;
  }
}
