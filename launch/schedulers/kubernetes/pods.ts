// What the pods of training and of serving have in common: their volumes, their Secret and their restrictions.

import type * as core from "kubernetes-types/core/v1.js";
import type { Credentials } from "../credentials.js";

/** Where a launch's objects go, and what their pods run. */
export interface LaunchTarget {
  readonly name: string;
  readonly image: string;
  readonly pullSecret?: string;
  readonly namespace?: string;
  readonly context?: string;
}

export const MOUNTS = {
  job: "/etc/scull/job",
  credentials: "/etc/scull/credentials",
  runs: "/runs",
  data: "/data",
  tmp: "/tmp",
};

export type Volumes = Partial<Record<keyof typeof MOUNTS, Omit<core.Volume, "name">>>;

export interface Pod {
  /** The name of its container. */
  readonly name: string;
  readonly volumes: Volumes;
  readonly container: Omit<core.Container, "name">;
}

/** The image's user. */
const USER = 1000;

/** This placeholder is not base64, so Kubernetes refuses a Secret that has it, and it never becomes a token that anyone can guess. */
const REDACTED = "<redacted>";

/** Kubernetes would replace $(NAME) in an argument, and reads $$ as $. */
export const escapeDollars = (argument: string): string => argument.split("$").join("$$");

export const labelsOf = (name: string): Record<string, string> => ({
  "app.kubernetes.io/name": "scull",
  "app.kubernetes.io/instance": name,
});

/** Kubernetes takes a number for a quantity, though its types have only text. */
export const resources = (cpu?: number, memory?: string, limits?: object): core.ResourceRequirements =>
  ({ requests: { cpu, memory }, limits: { memory, ...limits } }) as object;

/** The pod's group owns the files, so its user can read them and no other can. */
export const secretVolume = (secretName: string): Volumes["credentials"] => ({
  secret: { secretName, defaultMode: 0o440 },
});

export function secretOf(
  metadata: core.Secret["metadata"],
  { files }: Credentials,
  redacted: readonly string[],
): core.Secret {
  const data = Object.entries(files).map(([key, text]) => [
    key,
    redacted.includes(key) ? REDACTED : Buffer.from(text).toString("base64"),
  ]);
  return { apiVersion: "v1", kind: "Secret", metadata, immutable: true, data: Object.fromEntries(data) };
}

/** A pod's spec that meets the `restricted` Pod Security Standard. */
export function podSpec({ image, pullSecret }: LaunchTarget, pod: Pod): core.PodSpec {
  const volumes = Object.keys(pod.volumes) as (keyof Volumes)[];
  const container: core.Container = {
    name: pod.name,
    image,
    command: ["scull"],
    ...pod.container,
    volumeMounts: volumes.map((volume) => ({ name: volume, mountPath: MOUNTS[volume] })),
    terminationMessagePolicy: "FallbackToLogsOnError",
    securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: ["ALL"] } },
  };
  return {
    automountServiceAccountToken: false,
    enableServiceLinks: false,
    imagePullSecrets: pullSecret ? [{ name: pullSecret }] : undefined,
    securityContext: {
      runAsNonRoot: true,
      runAsUser: USER,
      runAsGroup: USER,
      fsGroup: USER,
      fsGroupChangePolicy: "OnRootMismatch",
      seccompProfile: { type: "RuntimeDefault" },
    },
    containers: [container],
    volumes: volumes.map((volume) => ({ name: volume, ...pod.volumes[volume] })),
  };
}
