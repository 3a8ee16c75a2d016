// A job's keys in etcd, under the path of its URL. Each belongs to its writer's lease, and goes with it:
//   trainers/RANK   the trainer's rendezvous, if it has one
//   pservers/N      a server's address. The job's servers have the lowest numbers, and any others are spares.
//   sequence        written to get the next such number
//   done            for a moment, once the job is over

import { randomInt } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Worker } from "node:worker_threads";
import type { Etcd3, Namespace } from "etcd3";
import { PeerLostError } from "../../../rpc/index.js";
import { Deferred } from "../../../util/index.js";
import { clientOf } from "./client.js";

const RETRY_MS = 500;

/** etcd grants no shorter lease. */
const MIN_LEASE_SECONDS = 2;
const DONE_SECONDS = 10;

export interface Entry {
  readonly key: string;
  readonly value: string;
  readonly isOwn: boolean;
}

export class Registry {
  readonly name: string;
  readonly #client: Etcd3;
  readonly #keys: Namespace;
  #isWatching = false;
  /** The id of this process's lease. It never changes, so keys that have outlasted an absence of etcd are still its own. */
  readonly #lease = String(randomInt(1, 2 ** 48));
  #refresher?: Worker;
  #change = new Deferred<void>();

  constructor(
    private readonly url: string,
    private readonly leaseSeconds: number,
  ) {
    const { origin, pathname } = new URL(url);
    this.name = `etcd at ${origin}`;
    this.#client = clientOf(url);
    this.#keys = this.#client.namespace(`${pathname.replace(/\/+$/, "") || "/scull"}/`);
  }

  /** The keys, and a promise of their next change. Throws a `PeerLostError` if etcd does not answer. */
  read(): Promise<{ entries: Entry[]; changed: Promise<void> }> {
    return this.#request(async () => {
      const changed = this.#change.promise;
      if (!this.#isWatching) this.#watch();
      const { kvs } = await this.#keys.getAll().exec();
      const entries = kvs.map(({ key, value, lease }) => ({
        key: String(key),
        value: String(value),
        isOwn: lease === this.#lease,
      }));
      return { entries, changed };
    });
  }

  /** Writes a key, unless somebody holds it. */
  claim(key: string, value: string): Promise<unknown> {
    return this.#request(async () => {
      await this.#grant();
      return this.#keys.if(key, "Create", "==", 0).then(this.#keys.put(key).value(value).lease(this.#lease)).commit();
    });
  }

  /** A number that is higher than any given before: etcd's revision after a write of this process's own. */
  nextSequence(): Promise<string> {
    return this.#request(async () => {
      await this.#grant();
      return (await this.#keys.put("sequence").value("").lease(this.#lease).exec()).header.revision;
    });
  }

  /** Tells spares, and trainers that stand by, that they are not needed. */
  async announceDone(): Promise<void> {
    const lease = this.#keys.lease(DONE_SECONDS, { autoKeepAlive: false });
    await lease
      .put("done")
      .value(new Date().toISOString())
      .exec()
      .catch(() => {});
  }

  async close(): Promise<void> {
    if (this.#refresher) {
      await this.#refresher.terminate();
      await this.#client.leaseClient.leaseRevoke({ ID: this.#lease }, { deadline: Date.now() + 1000 }).catch(() => {});
    }
    this.#client.close();
  }

  /** Makes sure of the lease, which may be new, expired or alive. */
  async #grant(): Promise<void> {
    const seconds = Math.max(MIN_LEASE_SECONDS, Math.ceil(this.leaseSeconds));
    const workerData = { url: this.url, id: this.#lease, seconds };
    this.#refresher ??= new Worker(new URL("./lease-thread.js", import.meta.url), { workerData, execArgv: [] })
      // The lease then expires, and the claim that follows starts another.
      .on("error", () => (this.#refresher = undefined));
    const { leaseClient } = this.#client;
    const { TTL } = await leaseClient.leaseTimeToLive({ ID: this.#lease });
    if (Number(TTL) < 0) await leaseClient.leaseGrant({ ID: this.#lease, TTL: seconds });
  }

  /** The client resumes a watch by itself, and what happened before it connected is read anew. */
  #watch(): void {
    this.#isWatching = true;
    const wake = (): void => this.#wake();
    const watcher = this.#keys.watch().prefix("").watcher();
    watcher.on("error", () => {
      this.#isWatching = false;
      wake();
    });
    watcher.on("put", wake).on("delete", wake).on("connected", wake);
  }

  #wake(): void {
    this.#change.resolve();
    this.#change = new Deferred();
  }

  async #request<Answer>(send: () => Promise<Answer>): Promise<Answer> {
    try {
      return await send();
    } catch (error) {
      // A failed request changes nothing, so its caller is woken to try again.
      setTimeout(() => this.#wake(), RETRY_MS).unref();
      throw new PeerLostError(`${this.name} did not answer (${(error as Error).message})`);
    }
  }
}

/** The entries now, and again after each change, until `isOver`. An etcd that is away is asked again. */
export async function* watchEntries(
  registry: Registry,
  isOver: () => boolean,
  onUnreachable: (error: Error) => void,
): AsyncGenerator<Entry[]> {
  while (!isOver()) {
    const view = await registry.read().catch(onUnreachable);
    if (view && !isOver()) yield view.entries;
    await (view?.changed ?? sleep(RETRY_MS));
  }
}

/** Whether the job has ended since this process came. A mark that was there before is an earlier run's. */
export function createDoneCheck(): (entries: readonly Entry[]) => boolean {
  let earlier: string | undefined;
  return (entries) => {
    const mark = entries.find(({ key }) => key === "done")?.value ?? "";
    earlier ??= mark;
    return mark !== "" && mark !== earlier;
  };
}
