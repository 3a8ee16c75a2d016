// The Kubernetes objects of a job: indexed Jobs of trainers and of servers, and what their pods need.

import { posix } from "node:path";
import { range } from "../../../compute/index.js";
import type { Job } from "../../../job/index.js";
import { serverArguments, trainerArguments } from "../command-lines.js";
import type { Credentials } from "../credentials.js";
import { type LaunchRequest, topologyOf } from "../request.js";

export interface KubernetesRequest extends LaunchRequest {
  readonly name: string;
  readonly image: string;
  readonly pullSecret?: string;
  readonly namespace?: string;
  readonly context?: string;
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
  readonly serverMemory?: string;
  readonly gpuResource?: string;
}

/** The job's own file, which a ConfigMap carries. */
export interface JobText {
  readonly fileName: string;
  readonly text: string;
}

const MOUNTS = {
  job: "/etc/scull/job",
  credentials: "/etc/scull/credentials",
  runs: "/runs",
  data: "/data",
  tmp: "/tmp",
};
const PORTS = { rendezvous: 7163, pserver: 7164, metrics: 9464 };
/** The image's user. */
const USER = 1000;

const runFolderOf = ({ name, out = name }: KubernetesRequest): string => posix.join(MOUNTS.runs, out);

/** Kubernetes would replace $(NAME) in an argument, and reads $$ as $. */
const literal = (argument: string): string => argument.split("$").join("$$");

/** It is not base64, so Kubernetes refuses a Secret that has it, and it never becomes a token that anyone can guess. */
const REDACTED = "<redacted>";

/** `redacted` names the files of `credentials` whose contents are left out. */
export function manifestsOf(
  request: KubernetesRequest,
  job: Job,
  file: JobText,
  credentials: Credentials,
  redacted: readonly string[] = [],
): object[] {
  const { name, namespace, claim, dataClaim, gpuResource = "nvidia.com/gpu" } = request;
  const { trainers, servers, meets, isAlone } = topologyOf(job);
  const labels = { "app.kubernetes.io/name": "scull", "app.kubernetes.io/instance": name };
  const object = (apiVersion: string, kind: string, body: object, suffix = ""): object => ({
    apiVersion,
    kind,
    metadata: { name: name + suffix, namespace, labels },
    ...body,
  });

  const hasSecret = Object.keys(credentials.files).length > 0;
  const security = credentials.flags((key) => posix.join(MOUNTS.credentials, key));
  const common: Volumes = { tmp: { emptyDir: {} } };
  // The pod's group owns the files, so its user can read them and no other can.
  if (hasSecret) common.credentials = { secret: { secretName: name, defaultMode: 0o440 } };
  const indexedJob = (role: Role): object =>
    object("batch/v1", "Job", { spec: jobSpec(request, job, labels, role) }, `-${role.name}`);
  const addressOf = (role: Role["name"], index: number, port: number): string =>
    `${name}-${role}-${index}.${name}:${port}`;

  const dataDir = posix.resolve(MOUNTS.data, request.data ?? ".");
  const inPod = {
    ...request,
    jobFile: posix.join(MOUNTS.job, file.fileName),
    set: [`data.dir=${JSON.stringify(dataDir)}`, ...request.set],
  };
  const trainerArgs = [...trainerArguments(inPod, job, runFolderOf(request)), ...security].map(literal);
  if (meets) trainerArgs.push(`--rendezvous=${addressOf("trainer", 0, PORTS.rendezvous)}`);
  if (servers > 0)
    trainerArgs.push(
      `--connect=${range(servers)
        .map((i) => addressOf("pserver", i, PORTS.pserver))
        .join(",")}`,
    );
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
      resources: {
        requests: { cpu: request.cpus, memory: request.memory },
        limits: { memory: request.memory, ...(request.gpu && { [gpuResource]: 1 }) },
      },
    },
  };

  const health = { httpGet: { path: "/healthz", port: "metrics" }, timeoutSeconds: 10 };
  const server: Role = {
    name: "pserver",
    count: servers,
    volumes: common,
    container: {
      args: [
        ...[...serverArguments(request, job), ...security].map(literal),
        `--listen=0.0.0.0:${PORTS.pserver}`,
        `--metrics=0.0.0.0:${PORTS.metrics}`,
      ],
      ports: [
        { name: "grpc", containerPort: PORTS.pserver },
        { name: "metrics", containerPort: PORTS.metrics },
      ],
      resources: {
        requests: { cpu: request.cpus, memory: request.serverMemory },
        limits: { memory: request.serverMemory },
      },
      startupProbe: { ...health, periodSeconds: 2, failureThreshold: 60 },
      livenessProbe: { ...health, periodSeconds: 10, failureThreshold: 6 },
    },
  };

  const secrets = Object.entries(credentials.files).map(([key, text]) => [
    key,
    redacted.includes(key) ? REDACTED : Buffer.from(text).toString("base64"),
  ]);
  const newClaim = {
    accessModes: [trainers > 1 ? "ReadWriteMany" : "ReadWriteOnce"],
    storageClassName: request.storageClass,
    resources: { requests: { storage: request.storage ?? "10Gi" } },
  };
  // Processes must find one another before any is ready.
  const service = { clusterIP: "None", publishNotReadyAddresses: true, selector: labels };
  return [
    object("v1", "ConfigMap", { immutable: true, data: { [file.fileName]: file.text } }),
    hasSecret && object("v1", "Secret", { immutable: true, data: Object.fromEntries(secrets) }),
    !claim && object("v1", "PersistentVolumeClaim", { spec: newClaim }),
    !isAlone && object("v1", "Service", { spec: service }),
    servers > 0 && indexedJob(server),
    indexedJob(trainer),
  ].filter((made) => made !== false);
}

type Volumes = Partial<Record<keyof typeof MOUNTS, object>>;

interface Role {
  readonly name: "trainer" | "pserver";
  readonly count: number;
  readonly volumes: Volumes;
  readonly container: object;
}

function jobSpec({ name, image, pullSecret }: KubernetesRequest, { cluster }: Job, labels: object, role: Role): object {
  const volumes = Object.keys(role.volumes) as (keyof Volumes)[];
  const container = {
    name: role.name,
    image,
    command: ["scull"],
    ...role.container,
    volumeMounts: volumes.map((volume) => ({ name: volume, mountPath: MOUNTS[volume] })),
    terminationMessagePolicy: "FallbackToLogsOnError",
    securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: ["ALL"] } },
  };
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
      spec: {
        restartPolicy: "Never",
        subdomain: name,
        automountServiceAccountToken: false,
        enableServiceLinks: false,
        imagePullSecrets: pullSecret && [{ name: pullSecret }],
        securityContext: {
          runAsNonRoot: true,
          runAsUser: USER,
          runAsGroup: USER,
          fsGroup: USER,
          fsGroupChangePolicy: "OnRootMismatch",
          seccompProfile: { type: "RuntimeDefault" },
        },
        containers: [container],
        volumes: volumes.map((volume) => ({ name: volume, ...role.volumes[volume] })),
      },
    },
  };
}
