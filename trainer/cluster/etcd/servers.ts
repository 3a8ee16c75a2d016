// The servers' keys in etcd: a server advertises itself, and others list them.

import { type Address, formatAddress, parseAddress } from "../../../rpc/index.js";
import { createDoneCheck, type Entry, Registry, watchEntries } from "./registry.js";

/** Padded, since etcd lists keys in order of their text. */
const serverKey = (sequence: string): string => `pservers/${sequence.padStart(19, "0")}`;
export const serversIn = (entries: readonly Entry[]): Entry[] =>
  entries.filter(({ key, value }) => key.startsWith("pservers/") && parseAddress(value));

/** The servers that etcd lists now, the job's first and then any spares. */
export async function listedServers(url: string): Promise<Address[]> {
  const registry = new Registry(url, 0);
  const { entries } = await registry.read().finally(() => registry.close());
  const addresses = serversIn(entries).map(({ value }) => parseAddress(value)!);
  if (addresses.length === 0) throw new Error(`${registry.name} lists no servers for ${url}`);
  return addresses;
}

interface AdvertiseOptions {
  readonly leaseSeconds: number;
  readonly isTraining: () => boolean;
  /** Is called when a job ends. */
  readonly onDone: () => void;
  readonly onUnreachable: (error: Error) => void;
}

/** Keeps a server listed until the result is called. If its key expires, it takes its place back only if it is training. */
export function advertise(
  url: string,
  address: Address,
  { leaseSeconds, isTraining, onDone, onUnreachable }: AdvertiseOptions,
): () => Promise<void> {
  const registry = new Registry(url, leaseSeconds);
  const isDone = createDoneCheck();
  let isClosed = false;
  let sequence: string | undefined;
  async function list(): Promise<void> {
    if (sequence === undefined || !isTraining()) sequence = await registry.nextSequence();
    await registry.claim(serverKey(sequence), formatAddress(address));
  }
  const keep = async (): Promise<void> => {
    for await (const entries of watchEntries(registry, () => isClosed, onUnreachable)) {
      if (isDone(entries)) onDone();
      if (!serversIn(entries).some(({ isOwn }) => isOwn)) await list().catch(onUnreachable);
    }
  };
  void keep();
  return () => {
    isClosed = true;
    return registry.close();
  };
}
