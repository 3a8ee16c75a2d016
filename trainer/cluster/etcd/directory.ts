// Membership through etcd: servers say where they are, and trainers claim slots and watch for changes. A job that is
// training does not need etcd, and goes on if it is away.

import { setTimeout as sleep } from "node:timers/promises";
import { range } from "../../../compute/index.js";
import { type Address, formatAddress, parseAddress, PeerLostError } from "../../../rpc/index.js";
import { type FailureSignal, withTimeout } from "../../../util/index.js";
import type { EtcdPlace, Place } from "../../preparation.js";
import { type Directory, Redundant } from "../discovery.js";
import { type Entry, Registry, RETRY_MS } from "./registry.js";

const ANNOUNCE_MS = 2000;

const slotKey = (slot: number): string => `trainers/${slot}`;
/** Padded, since etcd lists keys in order of their text. */
const serverKey = (turn: string): string => `pservers/${turn.padStart(19, "0")}`;
const serversIn = (entries: readonly Entry[]): Entry[] =>
  entries.filter(({ key, value }) => key.startsWith("pservers/") && parseAddress(value));

/** The entries now, and again after each change, until `isOver`. An etcd that is away is asked again. */
async function* viewsOf(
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
function doneWatch(): (entries: readonly Entry[]) => boolean {
  let earlier: string | undefined;
  return (entries) => {
    const mark = entries.find(({ key }) => key === "done")?.value ?? "";
    earlier ??= mark;
    return mark !== "" && mark !== earlier;
  };
}

export class EtcdDirectory implements Directory {
  missing: string;
  readonly #registry: Registry;
  readonly #isDone = doneWatch();
  #isClosed = false;
  #isSettled = false;
  /** The slot that it has had, which it takes back if its key expires. */
  #slot?: number;

  constructor(
    private readonly place: EtcdPlace,
    private readonly counts: { slots: number; servers: number },
    leaseSeconds: number,
  ) {
    this.#registry = new Registry(place.url, leaseSeconds);
    this.missing = this.#registry.name;
  }

  find(failure: FailureSignal): Promise<Place> {
    this.#isSettled = false;
    return failure.guard(new Promise((found, failed) => void this.#follow(failure, found).catch(failed)));
  }

  settle(): void {
    this.#isSettled = true;
  }

  /** Only spares need to hear it, so an etcd that is away does not hold up the exit. */
  async finish(): Promise<void> {
    await withTimeout(this.#registry.announceDone(), ANNOUNCE_MS);
  }

  close(): Promise<void> {
    this.#isClosed = true;
    return this.#registry.close();
  }

  /** Gives the place once there is one, and keeps its slot. Gives up a generation that is assembling for another place. */
  async #follow(failure: FailureSignal, found: (place: Place) => void): Promise<void> {
    const isOver = (): boolean => this.#isClosed || failure.error !== undefined;
    let given: Place | undefined;
    for await (const entries of viewsOf(this.#registry, isOver, () => void (this.missing = this.#registry.name))) {
      if (this.#isDone(entries) && !given) throw new Redundant();
      const place = await this.#placeIn(entries);
      if (!given && place) found((given = place));
      // Servers take their keys away as a job ends, so a place that is merely incomplete is left for them to tell of.
      else if (place && !this.#isSettled && JSON.stringify(place) !== JSON.stringify(given))
        failure.set(new PeerLostError(`${this.#registry.name} lists other processes now`));
    }
  }

  /** If it has no slot yet it claims one, which is another change. */
  async #placeIn(entries: readonly Entry[]): Promise<Place | undefined> {
    const { slots, servers: count } = this.counts;
    const { rendezvous, reach = (address: Address) => address } = this.place;
    const holders = range(slots).map((slot) => entries.find(({ key }) => key === slotKey(slot)));
    const rank = holders.findIndex((entry) => entry?.isOwn);
    if (rank < 0) {
      this.missing = `one of the ${slots} trainers' slots in ${this.#registry.name}`;
      const value = rendezvous ? formatAddress(rendezvous.address) : "";
      const isOwnFree = this.#slot !== undefined && !holders[this.#slot];
      const free = isOwnFree ? this.#slot! : this.#isSettled ? -1 : holders.indexOf(undefined);
      if (free >= 0) await this.#registry.claim(slotKey(free), value).catch(() => {});
      return undefined;
    }
    this.#slot = rank;
    const servers = serversIn(entries)
      .slice(0, count)
      .map(({ value }) => reach(parseAddress(value)!, "call"));
    const meeting = rendezvous && parseAddress(holders[0]?.value ?? "");
    this.missing = `${servers.length < count ? `pserver ${servers.length}` : "trainer 0"} in ${this.#registry.name}`;
    if (servers.length < count || (rendezvous && !meeting)) return undefined;
    return { rank, servers, rendezvous: meeting && { address: reach(meeting, "listen") } };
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

interface Listing {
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
  { leaseSeconds, isTraining, onDone, onAway }: Listing,
): () => Promise<void> {
  const registry = new Registry(url, leaseSeconds);
  const isDone = doneWatch();
  let isClosed = false;
  let turn: string | undefined;
  async function list(): Promise<void> {
    if (turn === undefined || !isTraining()) turn = await registry.nextTurn();
    await registry.claim(serverKey(turn), formatAddress(address));
  }
  const keep = async (): Promise<void> => {
    for await (const entries of viewsOf(registry, () => isClosed, onAway)) {
      if (isDone(entries)) onDone();
      if (!serversIn(entries).some(({ isOwn }) => isOwn)) await list().catch(onAway);
    }
  };
  void keep();
  return () => ((isClosed = true), registry.close());
}
