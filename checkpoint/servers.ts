// servers.txt in a run's folder: the addresses of the servers that the launcher started, and then their token. Only its
// owner can read it, and it exists while they listen.

import { readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { hasCode, replaceFile, rethrowWithPath, UsageError } from "../files/index.js";
import { type Address, formatAddress, isLoopback, parseAddress } from "../rpc/index.js";

export const SERVERS_FILE = "servers.txt";

/** Writes the file, and returns a function that deletes it. A run does not need the file, so errors are ignored. */
export function writeServerList(folder: string, addresses: readonly Address[]): () => Promise<void> {
  const file = join(folder, SERVERS_FILE);
  const text = `${addresses.map(formatAddress).join()}\n${addresses[0].credentials!.token}\n`;
  const written = replaceFile(file, (handle) => handle.writeFile(text), undefined, 0o600);
  const settled = written.catch(() => {});
  return () => settled.then(() => rm(file, { force: true })).catch(() => {});
}

export async function readServerList(folder: string): Promise<Address[]> {
  const file = join(folder, SERVERS_FILE);
  const text = await readFile(file, "utf8").catch((error: Error) => {
    if (!hasCode(error, "ENOENT", "ENOTDIR")) return rethrowWithPath(file)(error);
    throw new UsageError(
      `${folder} is neither a list of HOST:PORT nor the folder of a run that is training with servers`,
    );
  });
  const [addresses, token] = text.trim().split("\n");
  return addresses.split(",").map((part) => {
    const address = parseAddress(part);
    if (address && isLoopback(address)) return { ...address, credentials: { token } };
    throw new UsageError(`${file}: expected addresses on this machine, with commas between them`);
  });
}
