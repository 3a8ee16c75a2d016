// Membership through etcd: servers say where they are, and trainers claim slots and watch for changes. A job that is
// training does not need etcd, and goes on if it is away.

import { setTimeout as sleep } from "node:timers/promises";
import { range } from "../../../compute/index.js";
import { type Address, formatAddress, parseAddress, PeerLostError } from "../../../rpc/index.js";
import { type FailureSignal, withTimeout } from "../../../util/index.js";
import { JobFinishedError } from "../../failures.js";
import type { ClusterAddresses, EtcdOptions } from "../../request.js";
import type { Discovery } from "../discovery.js";
import { type Entry, Registry, RETRY_MS } from "./registry.js";

const ANNOUNCE_MS = 2000;

const slotKey = (slot: number): string => `trainers/${slot}`;
/** Padded, since etcd lists keys in order of their text. */
const serverKey = (sequence: string): string => `pservers/${sequence.padStart(19, "0")}`;
const serversIn = (entries: readonly Entry[]): Entry[] =>
  entries.filter(({ key, value }) => key.startsWith("pservers/") && parseAddress(value));

/** The entries now, and again after each change, until `isOver`. An etcd that is away is asked again. */
async function* watchEntries(
  registry: Registry,
  isOver: () => boolean,
  onAway: (error: Error) => void,
): AsyncGenerator<Entry[]> {
  while (!isOver()) {
    const view = await registry.read().catch(onAway);
    if (view && !isOver()) yield view.entries;
    await (view?.changed ?? sleep(RETRY_MS));
  }
}

/** Whether the job has ended since this process came. A mark that was there before is an earlier run's. */
function createDoneCheck(): (entries: readonly Entry[]) => boolean {
  let earlier: string | undefined;
  return (entries) => {
    const mark = entries.find(({ key }) => key === "done")?.value ?? "";
    earlier ??= mark;
    return mark !== "" && mark !== earlier;
  };
}

export class EtcdDiscovery implements Discovery {
  missing: string;
  readonly #registry: Registry;
  readonly #isDone = createDoneCheck();
  #isClosed = false;
  #isTraining = false;
  /** The slot that this trainer has had, and takes back if its key expires. */
  #slot?: number;

  constructor(
    private readonly options: EtcdOptions,
    private readonly counts: { slots: number; servers: number },
    leaseSeconds: number,
  ) {
    this.#registry = new Registry(options.url, leaseSeconds);
    this.missing = this.#registry.name;
  }

  find(failure: FailureSignal): Promise<ClusterAddresses> {
    this.#isTraining = false;
    return failure.guard(new Promise((found, failed) => void this.#follow(failure, found).catch(failed)));
  }

  onTrainingStarted(): void {
    this.#isTraining = true;
  }

  /** Only spares need to hear it, so an etcd that is away does not hold up the exit. */
  async announceFinished(): Promise<void> {
    await withTimeout(this.#registry.announceDone(), ANNOUNCE_MS);
  }

  close(): Promise<void> {
    this.#isClosed = true;
    return this.#registry.close();
  }

  /** Calls `found` once all addresses are known, and keeps the slot. Fails a generation whose addresses change before it trains. */
  async #follow(failure: FailureSignal, found: (addresses: ClusterAddresses) => void): Promise<void> {
    const isOver = (): boolean => this.#isClosed || failure.error !== undefined;
    let given: ClusterAddresses | undefined;
    for await (const entries of watchEntries(this.#registry, isOver, () => void (this.missing = this.#registry.name))) {
      if (this.#isDone(entries) && !given) throw new JobFinishedError();
      const addresses = await this.#readAddresses(entries);
      if (!given && addresses) found((given = addresses));
      // Servers take their keys away as a job ends, so a missing key is left for their heartbeats to report.
      else if (addresses && !this.#isTraining && JSON.stringify(addresses) !== JSON.stringify(given))
        failure.set(new PeerLostError(`${this.#registry.name} lists other processes now`));
    }
  }

  /** Claims a slot if this trainer has none, which causes another change. */
  async #readAddresses(entries: readonly Entry[]): Promise<ClusterAddresses | undefined> {
    const { slots, servers: count } = this.counts;
    const { rendezvous, secure = (address: Address) => address } = this.options;
    const holders = range(slots).map((slot) => entries.find(({ key }) => key === slotKey(slot)));
    const rank = holders.findIndex((entry) => entry?.isOwn);
    if (rank < 0) {
      this.missing = `one of the ${slots} trainers' slots in ${this.#registry.name}`;
      const value = rendezvous ? formatAddress(rendezvous.address) : "";
      const isOwnFree = this.#slot !== undefined && !holders[this.#slot];
      const free = isOwnFree ? this.#slot! : this.#isTraining ? -1 : holders.indexOf(undefined);
      if (free >= 0) await this.#registry.claim(slotKey(free), value).catch(() => {});
      return undefined;
    }
    this.#slot = rank;
    const servers = serversIn(entries)
      .slice(0, count)
      .map(({ value }) => secure(parseAddress(value)!, "call"));
    const hosted = rendezvous && parseAddress(holders[0]?.value ?? "");
    this.missing = `${servers.length < count ? `pserver ${servers.length}` : "trainer 0"} in ${this.#registry.name}`;
    if (servers.length < count || (rendezvous && !hosted)) return undefined;
    return { rank, servers, rendezvous: hosted && { address: secure(hosted, "listen") } };
  }
}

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
  readonly onAway: (error: Error) => void;
}

/** Keeps a server listed until the result is called. If its key expires, it takes its place back only if it is training. */
export function advertise(
  url: string,
  address: Address,
  { leaseSeconds, isTraining, onDone, onAway }: AdvertiseOptions,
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
    for await (const entries of watchEntries(registry, () => isClosed, onAway)) {
      if (isDone(entries)) onDone();
      if (!serversIn(entries).some(({ isOwn }) => isOwn)) await list().catch(onAway);
    }
  };
  void keep();
  return () => {
    isClosed = true;
    return registry.close();
  };
}
