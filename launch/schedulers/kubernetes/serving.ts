// The Kubernetes objects that serve a run: a Deployment of `scull serve`, its Service and its Secret.

import { posix } from "node:path";
import type * as apps from "kubernetes-types/apps/v1.js";
import type * as core from "kubernetes-types/core/v1.js";
import { UsageError } from "../../../files/index.js";
import { flagArguments } from "../command-lines.js";
import { type Credentials, obtainCredentials } from "../credentials.js";
import type { LaunchPlan, LaunchRequest } from "../request.js";
import { kubectlFor, planObjects } from "./kubectl.js";
import {
  escapeDollars,
  labelsOf,
  MOUNTS,
  type LaunchTarget,
  podSpec,
  resources,
  secretOf,
  secretVolume,
} from "./pods.js";

export interface ServingRequest extends LaunchTarget, Pick<LaunchRequest, "gpu" | "device" | "cpus" | "credentials"> {
  /** The claim that holds the run. The paths below start there, unless they are absolute. */
  readonly claim?: string;
  readonly dir: string;
  readonly module?: string;
  readonly layer?: string;
  readonly candidates?: string;
  readonly seen?: string;
  readonly follow?: boolean;
  readonly replicas?: number;
  readonly memory?: string;
  readonly gpuResource?: string;
}

const PORT = 8080;
/** A Service goes on sending requests to a pod for a moment after the pod has had its SIGTERM. */
const DRAIN_DELAY_SECONDS = 5;
const TIMEOUT_SECONDS = 30;
const EXIT_SECONDS = 10;
/** The longest that a model may take to load. */
const LOAD_SECONDS = 1800;

export async function planServing(request: ServingRequest): Promise<LaunchPlan> {
  const { name, namespace, claim, dir, credentials: source } = request;
  if (!claim && !posix.isAbsolute(dir))
    throw new UsageError("say where pods find the run: --claim CLAIM, or --serve with an absolute path in the image");
  if (request.seen && !request.candidates) throw new UsageError("--seen needs --candidates");
  const domains = namespace ? ["", ".svc", ".svc.cluster.local"].map((end) => `${name}.${namespace}${end}`) : [];
  const credentials = await obtainCredentials(source, [name, ...domains]);
  const notes = [`Pods reach the model ${name} at ${source ? "https" : "http"}://${domains.at(1) ?? name}:${PORT}`];
  const show = (key: string): string =>
    `${kubectlFor(request)} get secret ${name} --template='{{index .data "${key}" | base64decode}}'`;
  if (source && !source.tokenFile) notes.push(`To read its token: ${show("token")}`);
  if (source && !source.tls) notes.push(`To read its certificate: ${show("tls.crt")}`);
  return planObjects(request, {
    credentials,
    notes,
    create: (redacted) => createManifests(request, credentials, redacted),
    logs: `deployment/${name}`,
    kinds: "deployment,service,secret",
  });
}

function createManifests(request: ServingRequest, credentials: Credentials, redacted: readonly string[]): object[] {
  const { name, namespace, claim, replicas = 1 } = request;
  const isSecure = Boolean(request.credentials);
  const labels = { ...labelsOf(name), "app.kubernetes.io/component": "server" };
  const metadata = { name, namespace, labels };
  const pod = podSpec(request, {
    name: "server",
    volumes: {
      tmp: { emptyDir: {} },
      ...(isSecure && { credentials: secretVolume(name) }),
      ...(claim && { runs: { persistentVolumeClaim: { claimName: claim, readOnly: true } } }),
    },
    container: containerOf(request, credentials),
  });
  const deployment: apps.Deployment = {
    apiVersion: "apps/v1",
    kind: "Deployment",
    metadata,
    spec: {
      replicas,
      selector: { matchLabels: labels },
      strategy: { rollingUpdate: { maxUnavailable: 0, maxSurge: 1 } },
      progressDeadlineSeconds: LOAD_SECONDS,
      template: {
        metadata: { labels },
        spec: { terminationGracePeriodSeconds: DRAIN_DELAY_SECONDS + TIMEOUT_SECONDS + EXIT_SECONDS, ...pod },
      },
    },
  };
  const service: core.Service = {
    apiVersion: "v1",
    kind: "Service",
    metadata,
    spec: { selector: labels, ports: [{ name: "serve", port: PORT, targetPort: "serve" }] },
  };
  return [...(isSecure ? [secretOf(metadata, credentials, redacted)] : []), service, deployment];
}

function containerOf(request: ServingRequest, credentials: Credentials): Omit<core.Container, "name"> {
  const { name, layer, gpu, cpus, device = gpu ? "webgpu" : "cpu", gpuResource = "nvidia.com/gpu" } = request;
  const [dir, module, candidates, seen] = [request.dir, request.module, request.candidates, request.seen].map(
    (path) => path && posix.resolve(MOUNTS.runs, path),
  );
  // One core is left to the process that reads requests.
  const threads = cpus && Math.max(1, cpus - 1);
  const args = [
    "serve",
    dir!,
    ...flagArguments({ listen: `0.0.0.0:${PORT}`, name, device, threads, module, layer, candidates, seen }),
    ...flagArguments({ timeout: TIMEOUT_SECONDS, "drain-delay": DRAIN_DELAY_SECONDS }),
    ...(request.follow ? ["--follow"] : []),
    ...credentials.flags((key) => posix.join(MOUNTS.credentials, key)),
  ];
  const probe = (path: string, periodSeconds: number, failureThreshold: number): core.Probe => ({
    httpGet: { path, port: "serve", scheme: request.credentials ? "HTTPS" : "HTTP" },
    timeoutSeconds: 10,
    periodSeconds,
    failureThreshold,
  });
  return {
    args: args.map(escapeDollars),
    ports: [{ name: "serve", containerPort: PORT }],
    resources: resources(cpus, request.memory, gpu ? { [gpuResource]: 1 } : {}),
    startupProbe: probe("/v2/health/live", 2, LOAD_SECONDS / 2),
    livenessProbe: probe("/v2/health/live", 10, 6),
    readinessProbe: probe("/v2/health/ready", 5, 2),
  };
}
