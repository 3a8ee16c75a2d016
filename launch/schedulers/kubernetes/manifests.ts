// The Kubernetes objects of a job: indexed Jobs of trainers and of servers, and what their pods need.

import { posix } from "node:path";
import type * as batch from "kubernetes-types/batch/v1.js";
import type * as core from "kubernetes-types/core/v1.js";
import { range } from "../../../compute/index.js";
import type { Job } from "../../../job/index.js";
import { serverArguments, trainerArguments } from "../command-lines.js";
import type { Credentials } from "../credentials.js";
import { clusterTopology, type LaunchRequest } from "../request.js";
import {
  escapeDollars,
  labelsOf,
  MOUNTS,
  type LaunchTarget,
  type Pod,
  podSpec,
  resources,
  secretOf,
  secretVolume,
  type Volumes,
} from "./pods.js";

export interface KubernetesRequest extends LaunchRequest, LaunchTarget {
  /** The run's folder, within the claim. */
  readonly out?: string;
  /** An existing claim for the run. Without one, a claim of `storage` and `storageClass` is made. */
  readonly claim?: string;
  readonly storage?: string;
  readonly storageClass?: string;
  readonly dataClaim?: string;
  /** The data's folder in a pod. A relative one starts at `dataClaim`. */
  readonly data?: string;
  readonly memory?: string;
  readonly pserverMemory?: string;
  readonly gpuResource?: string;
}

/** The job's own file, which a ConfigMap carries. */
interface JobText {
  readonly fileName: string;
  readonly text: string;
}

const PORTS = { rendezvous: 7163, pserver: 7164, metrics: 9464 };

/** `redacted` names the files of `credentials` whose contents are left out. */
export function createManifests(
  request: KubernetesRequest,
  job: Job,
  file: JobText,
  credentials: Credentials,
  redacted: readonly string[] = [],
): Manifest[] {
  const { name, namespace, out = name, claim, dataClaim, gpuResource = "nvidia.com/gpu" } = request;
  const { trainers, servers, hasRendezvous, isAlone } = clusterTopology(job);
  const labels = labelsOf(name);
  const metadata = { name, namespace, labels };

  const hasSecret = Object.keys(credentials.files).length > 0;
  const security = credentials.flags((key) => posix.join(MOUNTS.credentials, key));
  const common: Volumes = { tmp: { emptyDir: {} } };
  if (hasSecret) common.credentials = secretVolume(name);
  const indexedJob = (role: Role): batch.Job => ({
    apiVersion: "batch/v1",
    kind: "Job",
    metadata: { ...metadata, name: `${name}-${role.name}` },
    spec: jobSpec(request, job, labels, role),
  });
  const addressOf = (role: Role["name"], index: number, port: number): string =>
    `${name}-${role}-${index}.${name}:${port}`;

  const dataDir = posix.resolve(MOUNTS.data, request.data ?? ".");
  const inPod = {
    ...request,
    jobFile: posix.join(MOUNTS.job, file.fileName),
    set: [`data.dir=${JSON.stringify(dataDir)}`, ...request.set],
  };
  const trainerArgs = [...trainerArguments(inPod, job, posix.join(MOUNTS.runs, out)), ...security].map(escapeDollars);
  if (hasRendezvous) trainerArgs.push(`--rendezvous=${addressOf("trainer", 0, PORTS.rendezvous)}`);
  const serverAddresses = range(servers).map((i) => addressOf("pserver", i, PORTS.pserver));
  if (servers > 0) trainerArgs.push(`--connect=${serverAddresses.join(",")}`);
  if (!isAlone) trainerArgs.push("--rank=$(JOB_COMPLETION_INDEX)");
  const trainer: Role = {
    name: "trainer",
    count: trainers,
    volumes: {
      ...common,
      job: { configMap: { name } },
      runs: { persistentVolumeClaim: { claimName: claim ?? name } },
      ...(dataClaim && { data: { persistentVolumeClaim: { claimName: dataClaim, readOnly: true } } }),
    },
    container: {
      args: trainerArgs,
      workingDir: dataDir,
      resources: resources(request.cpus, request.memory, request.gpu ? { [gpuResource]: 1 } : {}),
    },
  };

  const health: core.Probe = { httpGet: { path: "/healthz", port: "metrics" }, timeoutSeconds: 10 };
  const server: Role = {
    name: "pserver",
    count: servers,
    volumes: common,
    container: {
      args: [
        ...[...serverArguments(request, job), ...security].map(escapeDollars),
        `--listen=0.0.0.0:${PORTS.pserver}`,
        `--metrics=0.0.0.0:${PORTS.metrics}`,
      ],
      ports: [
        { name: "grpc", containerPort: PORTS.pserver },
        { name: "metrics", containerPort: PORTS.metrics },
      ],
      resources: resources(request.cpus, request.pserverMemory),
      startupProbe: { ...health, periodSeconds: 2, failureThreshold: 60 },
      livenessProbe: { ...health, periodSeconds: 10, failureThreshold: 6 },
    },
  };

  const newClaim: core.PersistentVolumeClaimSpec = {
    accessModes: [trainers > 1 ? "ReadWriteMany" : "ReadWriteOnce"],
    storageClassName: request.storageClass,
    resources: { requests: { storage: request.storage ?? "10Gi" } },
  };
  // Processes must find one another before any is ready.
  const service: core.ServiceSpec = { clusterIP: "None", publishNotReadyAddresses: true, selector: labels };
  const manifests: (Manifest | false)[] = [
    { apiVersion: "v1", kind: "ConfigMap", metadata, immutable: true, data: { [file.fileName]: file.text } },
    hasSecret && secretOf(metadata, credentials, redacted),
    !claim && { apiVersion: "v1", kind: "PersistentVolumeClaim", metadata, spec: newClaim },
    !isAlone && { apiVersion: "v1", kind: "Service", metadata, spec: service },
    servers > 0 && indexedJob(server),
    indexedJob(trainer),
  ];
  return manifests.filter((manifest) => manifest !== false);
}

type Manifest = core.ConfigMap | core.Secret | core.PersistentVolumeClaim | core.Service | batch.Job;

interface Role extends Pod {
  readonly name: "trainer" | "pserver";
  readonly count: number;
}

function jobSpec(request: KubernetesRequest, { cluster }: Job, labels: object, role: Role): batch.JobSpec {
  return {
    completionMode: "Indexed",
    completions: role.count,
    parallelism: role.count,
    backoffLimit: cluster.restarts,
    podFailurePolicy: {
      rules: [
        { action: "Ignore", onPodConditions: [{ type: "DisruptionTarget", status: "True" }] },
        { action: "FailJob", onExitCodes: { operator: "In", values: [1, 2] } },
      ],
    },
    template: {
      metadata: { labels: { ...labels, "app.kubernetes.io/component": role.name } },
      spec: { restartPolicy: "Never", subdomain: request.name, ...podSpec(request, role) },
    },
  };
}
