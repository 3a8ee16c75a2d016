// Launches a job on Kubernetes, through kubectl.

import { readFile } from "node:fs/promises";
import { extname, posix, resolve } from "node:path";
import { stringify } from "yaml";
import { checkExist, listFiles, resolveFiles } from "../../../data/index.js";
import { UsageError } from "../../../files/index.js";
import { type Job, readJobSource } from "../../../job/index.js";
import { isMapping } from "../../../util/index.js";
import { flagArguments, shellQuote } from "../command-lines.js";
import { createPrivateFile, loadCredentials, secretFileNames } from "../credentials.js";
import { runProgram } from "../programs.js";
import { checkAgainstData, type LaunchPlan, loadLaunchedJob } from "../request.js";
import { createManifests, type KubernetesRequest } from "./manifests.js";

/** Default timeouts in seconds. A pod may wait for a node and an image, and for a back-off of minutes. */
const TIMEOUTS = { timeout: 1200, recoveryTimeout: 900 };

const REDACTION_NOTICE = "# The key and token are redacted. For manifests that can be submitted, give --write FILE.\n";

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

  const { jobFile, name, namespace, context } = request;
  const extension = /^\.\w+$/.exec(extname(jobFile))?.[0] ?? "";
  const file = { fileName: `job${extension}`, text: await readFile(jobFile, "utf8") };
  const textWithout = (redacted: readonly string[]): string =>
    createManifests(request, document.value, file, credentials, redacted).map(toYaml).join("---\n");
  const text = textWithout([]);
  const secrets = secretFileNames(credentials);
  const scope = flagArguments({ context, namespace });
  const kubectl = ["kubectl", ...scope].map(shellQuote).join(" ");
  return {
    preview: (secrets.length > 0 ? REDACTION_NOTICE : "") + textWithout(secrets),
    notes,
    async write(path) {
      await createPrivateFile(path, text);
      return `${kubectl} create -f ${shellQuote(resolve(path))}`;
    },
    async submit() {
      const create = (...more: string[]): Promise<string> =>
        runProgram("kubectl", [...scope, "create", "--filename=-", ...more], "Install it, or give --write FILE", text);
      // `create` replaces nothing, but goes on past an object that is refused.
      await create("--dry-run=server");
      await create();
      return {
        id: name,
        follow: `${kubectl} logs --follow job/${name}-trainer`,
        cancel: `${kubectl} delete job,service,secret,configmap --selector=app.kubernetes.io/instance=${name}`,
      };
    },
  };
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

/** Kubernetes reads YAML 1.1, in which `no` is false and U+0085 ends a line, so all text is quoted and in ASCII. */
function toYaml(object: object): string {
  const options = { defaultStringType: "QUOTE_DOUBLE", defaultKeyType: "PLAIN", doubleQuotedAsJSON: true } as const;
  return stringify(object, { ...options, lineWidth: 0, aliasDuplicateObjects: false }).replaceAll(
    /[^\n -~]/gu,
    (character) => `\\U${character.codePointAt(0)!.toString(16).padStart(8, "0")}`,
  );
}
