// A trainer's discovery through etcd: it claims an initial rank, and watches for the servers. A job that is training does not need
// etcd, and goes on if it is away.

import { range } from "../../../compute/index.js";
import { type Address, formatAddress, parseAddress, PeerLostError } from "../../../rpc/index.js";
import { type FailureSignal, withTimeout } from "../../../util/index.js";
import { JobFinishedError } from "../../failures.js";
import type { ClusterAddresses, EtcdOptions } from "../../request.js";
import type { Discovery } from "../discovery.js";
import { createDoneCheck, type Entry, Registry, watchEntries } from "./registry.js";
import { serversIn } from "./servers.js";

const ANNOUNCE_MS = 2000;

const rankKey = (initialRank: number): string => `trainers/${initialRank}`;

export class EtcdDiscovery implements Discovery {
  missing: string;
  readonly #registry: Registry;
  readonly #isDone = createDoneCheck();
  #isClosed = false;
  #isTraining = false;
  /** The initial rank that this trainer has had, and takes back if its key expires. */
  #initialRank?: number;

  constructor(
    private readonly options: EtcdOptions,
    private readonly counts: { maxTrainers: number; servers: number },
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

  /** The announcement matters only to spare processes, so an unreachable etcd does not hold up the exit. */
  async announceFinished(): Promise<void> {
    await withTimeout(this.#registry.announceDone(), ANNOUNCE_MS);
  }

  close(): Promise<void> {
    this.#isClosed = true;
    return this.#registry.close();
  }

  /** Calls `found` once all addresses are known, and keeps the initial rank. Fails a generation whose addresses change before it trains. */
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

  /** Claims an initial rank if this trainer has none, which causes another change. */
  async #readAddresses(entries: readonly Entry[]): Promise<ClusterAddresses | undefined> {
    const { maxTrainers, servers: count } = this.counts;
    const { rendezvous, secure = (address: Address) => address } = this.options;
    const holders = range(maxTrainers).map((initialRank) => entries.find(({ key }) => key === rankKey(initialRank)));
    const rank = holders.findIndex((entry) => entry?.isOwn);
    if (rank < 0) {
      this.missing = `one of the ${maxTrainers} trainers' ranks in ${this.#registry.name}`;
      const value = rendezvous ? formatAddress(rendezvous.address) : "";
      const isOwnFree = this.#initialRank !== undefined && !holders[this.#initialRank];
      const free = isOwnFree ? this.#initialRank! : this.#isTraining ? -1 : holders.indexOf(undefined);
      if (free >= 0) await this.#registry.claim(rankKey(free), value).catch(() => {});
      return undefined;
    }
    this.#initialRank = rank;
    const servers = serversIn(entries)
      .slice(0, count)
      .map(({ value }) => secure(parseAddress(value)!, "call"));
    const hosted = rendezvous && parseAddress(holders[0]?.value ?? "");
    this.missing = `${servers.length < count ? `pserver ${servers.length}` : "trainer 0"} in ${this.#registry.name}`;
    if (servers.length < count || (rendezvous && !hosted)) return undefined;
    return { rank, servers, rendezvous: hosted && { address: secure(hosted, "listen") } };
  }
}
