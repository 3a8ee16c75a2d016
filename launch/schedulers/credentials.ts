// The certificate, key and token that all processes of a launched job share: the user's, or new ones.

import { randomBytes } from "node:crypto";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { readBounded, rethrowWithPath } from "../../files/index.js";
import type { Job } from "../../job/index.js";
import { asUsageError } from "../../pserver/index.js";
import { validateCredentials } from "../../rpc/index.js";
import { flagArguments } from "./command-lines.js";
import { runProgram } from "./programs.js";
import { clusterTopology, type LaunchRequest } from "./request.js";

const SELF_SIGNED_NAME = "scull";
const VALID_DAYS = 365;
/** Four such files still fit the 1 MiB of a Kubernetes secret. */
const MAX_FILE_BYTES = 1 << 18;

export interface Credentials {
  /** Contents by file name. An insecure cluster has none, nor has a trainer that is alone. */
  readonly files: Readonly<Record<string, string>>;
  /** The flags of a process that finds each of `files` at `pathOf` its name. */
  flags(pathOf: (name: string) => string): string[];
}

/** The names of the files that must not be shown. A certificate's file may hold its key too. */
export const secretFileNames = ({ files }: Credentials): string[] =>
  Object.keys(files).filter((name) => name === "token" || name === "tls.key" || files[name].includes("PRIVATE KEY"));

/** Writes a file that may hold secrets, and that only its owner can read. Fails if it exists. */
export const createPrivateFile = (file: string, text: string): Promise<void> =>
  writeFile(file, text, { flag: "wx", mode: 0o600 }).catch(rethrowWithPath(file));

export async function loadCredentials({ credentials }: LaunchRequest, job: Job): Promise<Credentials> {
  return clusterTopology(job).isAlone ? { files: {}, flags: () => [] } : obtainCredentials(credentials);
}

/** `hosts` are for a process that only listens: the names by which its callers know it. */
export async function obtainCredentials(
  source: LaunchRequest["credentials"],
  hosts?: readonly string[],
): Promise<Credentials> {
  if (!source) return { files: {}, flags: () => ["--insecure"] };
  const { tls, tokenFile } = source;
  const token = tokenFile === undefined ? randomBytes(32).toString("hex") : await readSmall(tokenFile);
  const { cert, key } = tls
    ? { cert: await readSmall(tls.cert), key: await readSmall(tls.key) }
    : await createCertificate(hosts ?? [SELF_SIGNED_NAME]);
  const ca = tls?.ca === undefined ? undefined : await readSmall(tls.ca);
  const name = hosts ? undefined : (tls?.name ?? SELF_SIGNED_NAME);
  check({ tls: { cert, key, ca, name }, token });
  return {
    files: { "tls.crt": cert, "tls.key": key, ...(ca && { "ca.crt": ca }), token },
    flags: (pathOf) =>
      flagArguments({
        "tls-cert": pathOf("tls.crt"),
        "tls-key": pathOf("tls.key"),
        "tls-ca": ca && pathOf("ca.crt"),
        "tls-name": name,
        "token-file": pathOf("token"),
      }),
  };
}

/** Refuses now what the processes would refuse after their wait in the queue. */
function check(credentials: Parameters<typeof validateCredentials>[0]): void {
  const names = { cert: "--tls-cert", key: "--tls-key", ca: "--tls-ca", name: "--tls-name", token: "--token-file" };
  try {
    validateCredentials(credentials, { ...names, insecure: "--insecure" });
  } catch (error) {
    throw asUsageError(error as Error);
  }
}

const readSmall = async (file: string): Promise<string> =>
  (await readBounded(file, "a file", MAX_FILE_BYTES)).toString();

async function createCertificate(hosts: readonly string[]): Promise<{ cert: string; key: string }> {
  const folder = await mkdtemp(join(tmpdir(), "scull-"));
  try {
    const cert = join(folder, "cert");
    const key = join(folder, "key");
    const names = hosts.map((host) => `DNS:${host}`).join();
    const request = `req -x509 -newkey rsa:2048 -nodes -days ${VALID_DAYS} -subj /CN=${hosts[0]} -addext subjectAltName=${names}`;
    const remedy = "It makes the job's certificate: install it, or give --tls-cert and --tls-key, or --insecure";
    await runProgram("openssl", [...request.split(" "), "-out", cert, "-keyout", key], remedy);
    return { cert: await readFile(cert, "utf8"), key: await readFile(key, "utf8") };
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
