// The certificate, key and token that all processes of a launched job share: the user's, or new ones.

import { randomBytes } from "node:crypto";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { readBounded, UsageError } from "../../files/index.js";
import type { Job } from "../../job/index.js";
import { checkedCredentials, PreconditionError } from "../../rpc/index.js";
import { flagWords } from "./command-lines.js";
import { runProgram } from "./programs.js";
import { type LaunchRequest, topologyOf } from "./request.js";

const OWN_NAME = "scull";
const VALID_DAYS = 365;
const MAX_FILE_BYTES = 1 << 18;

export interface Credentials {
  /** Contents by file name. An insecure cluster has none, nor has a trainer that is alone. */
  readonly files: Readonly<Record<string, string>>;
  /** The flags of a process that finds each of `files` at `pathOf` its name. */
  flags(pathOf: (name: string) => string): string[];
}

/** The names of those of `files` that must not be shown. A certificate's file may hold its key too. */
export const secretsOf = ({ files }: Credentials): string[] =>
  Object.keys(files).filter((name) => name === "token" || name === "tls.key" || files[name].includes("PRIVATE KEY"));

export async function credentialsFor({ credentials: source }: LaunchRequest, job: Job): Promise<Credentials> {
  if (topologyOf(job).isAlone) return { files: {}, flags: () => [] };
  if (!source) return { files: {}, flags: () => ["--insecure"] };
  const { tls, tokenFile } = source;
  const token = tokenFile === undefined ? randomBytes(32).toString("hex") : await readSmall(tokenFile);
  const { cert, key } = tls ? { cert: await readSmall(tls.cert), key: await readSmall(tls.key) } : await selfSigned();
  const ca = tls?.ca === undefined ? undefined : await readSmall(tls.ca);
  check({ tls: { cert, key, ca, name: tls?.name ?? OWN_NAME }, token });
  return {
    files: { "tls.crt": cert, "tls.key": key, ...(ca && { "ca.crt": ca }), token },
    flags: (pathOf) =>
      flagWords({
        "tls-cert": pathOf("tls.crt"),
        "tls-key": pathOf("tls.key"),
        "tls-ca": ca && pathOf("ca.crt"),
        "tls-name": tls?.name ?? OWN_NAME,
        "token-file": pathOf("token"),
      }),
  };
}

/** Refuses now what the processes would refuse after their wait in the queue. */
function check(credentials: Parameters<typeof checkedCredentials>[0]): void {
  const names = { cert: "--tls-cert", key: "--tls-key", ca: "--tls-ca", name: "--tls-name", token: "--token-file" };
  try {
    checkedCredentials(credentials, { ...names, insecure: "--insecure" });
  } catch (error) {
    throw error instanceof PreconditionError ? new UsageError(error.message) : error;
  }
}

const readSmall = async (file: string): Promise<string> =>
  (await readBounded(file, "a file", MAX_FILE_BYTES)).toString();

async function selfSigned(): Promise<{ cert: string; key: string }> {
  const folder = await mkdtemp(join(tmpdir(), "scull-"));
  try {
    const cert = join(folder, "cert");
    const key = join(folder, "key");
    const request = `req -x509 -newkey rsa:2048 -nodes -days ${VALID_DAYS} -subj /CN=${OWN_NAME} -addext subjectAltName=DNS:${OWN_NAME}`;
    const remedy = "It makes the job's certificate: install it, or give --tls-cert and --tls-key, or --insecure";
    await runProgram("openssl", [...request.split(" "), "-out", cert, "-keyout", key], remedy);
    return { cert: await readFile(cert, "utf8"), key: await readFile(key, "utf8") };
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
