// The flags for TLS and the token, and the files that they name.

import type { InferredOptionTypes } from "yargs";
import { readBounded, UsageError } from "../files/index.js";
import { asUsageError } from "../pserver/index.js";
import { type Address, assertProtected, type SettingNames, validateCredentials } from "../rpc/index.js";
import { pathFlag, textFlag } from "./flags.js";

const MAX_FILE_BYTES = 1 << 20;

const credentialFlags = {
  "tls-cert": pathFlag("tls-cert", "The certificate with which this process listens (PEM)"),
  "tls-key": pathFlag("tls-key", "Its private key (PEM)"),
  "tls-ca": pathFlag("tls-ca", "The certificates to trust (default: --tls-cert, or else the system's)"),
  "tls-name": textFlag("tls-name", "The name to verify in place of each host's", "a name"),
  "token-file": pathFlag("token-file", "A file with the job's token (default: the variable SCULL_TOKEN)"),
} as const;

export const securityFlags = {
  ...credentialFlags,
  insecure: { type: "boolean", describe: "Allow an address beyond loopback without TLS and a token" },
} as const;

/** For a process that calls no other. */
export const listenerFlags = {
  "tls-cert": securityFlags["tls-cert"],
  "tls-key": securityFlags["tls-key"],
  "token-file": pathFlag(
    "token-file",
    "A file with the token that callers must give (default: the variable SCULL_TOKEN)",
  ),
  insecure: securityFlags.insecure,
} as const;

type SecurityFlags = Partial<InferredOptionTypes<typeof securityFlags>>;

/** Gives an address the credentials, or refuses it as unsafe for this process to listen at, or to call. */
type Secure = (address: Address, use: "listen" | "call") => Address;

export async function readSecurity(flags: SecurityFlags): Promise<Secure> {
  const files = ["tls-cert", "tls-key", "tls-ca", "token-file"] as const;
  const [cert, key, ca, fileToken] = await Promise.all(files.map((name) => readFlagFile(name, flags[name])));
  const name = flags["tls-name"];
  const token = fileToken ?? (process.env.SCULL_TOKEN || undefined);
  const tls = (cert ?? key ?? ca ?? name) === undefined ? undefined : { cert, key, ca, name };

  const describeFlag = (file: (typeof files)[number]): string => `--${file} ${flags[file] ?? ""}`.trim();
  const names: SettingNames = {
    cert: describeFlag("tls-cert"),
    key: describeFlag("tls-key"),
    ca: describeFlag("tls-ca"),
    name: "--tls-name",
    token: token && fileToken === undefined ? "SCULL_TOKEN" : describeFlag("token-file"),
    insecure: "--insecure",
  };
  const credentials = withUsageErrors(() => validateCredentials({ tls, token }, names));
  return (address, use) => {
    const secured = { ...address, credentials };
    withUsageErrors(() => assertProtected(secured, use, flags.insecure, names));
    return secured;
  };
}

/** For a run that starts its own processes, where these flags would protect nothing. */
export function expectNoCredentials(flags: SecurityFlags): void {
  const given = Object.keys(credentialFlags).find((name) => flags[name as keyof SecurityFlags] !== undefined);
  if (given)
    throw new UsageError(`--${given} is for a trainer that is started by hand, with --connect, --rendezvous or --etcd`);
}

export async function readFlagFile(name: string, path: string | undefined): Promise<string | undefined> {
  if (path === undefined) return undefined;
  try {
    return (await readBounded(path, "a file", MAX_FILE_BYTES)).toString();
  } catch (error) {
    throw new UsageError(`--${name} ${(error as Error).message}`);
  }
}

function withUsageErrors<T>(check: () => T): T {
  try {
    return check();
  } catch (error) {
    throw asUsageError(error as Error);
  }
}
