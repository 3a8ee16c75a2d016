// A job's keys in etcd, under the path of its URL. Each belongs to its writer's lease, and goes with it:
//   trainers/SLOT   the trainer's rendezvous, if it has one
//   pservers/LEASE  a server's address. The job's servers are the first to have come, and any others are spares.
//   done            for a moment, once the job is over

import { Etcd3, type Lease, type Namespace } from "etcd3";
import { Deferred, Loss } from "../../rpc/index.js";

const CALL_MS = 5000;
export const RETRY_MS = 500;

/** etcd grants no shorter lease. */
const LEAST_LEASE_SECONDS = 2;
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
  #lease?: Lease;
  #change = new Deferred<void>();

  constructor(
    url: string,
    private readonly leaseSeconds: number,
  ) {
    const { origin, pathname } = new URL(url);
    this.name = `etcd at ${origin}`;
    this.#client = new Etcd3({
      hosts: origin,
      defaultCallOptions: ({ isStream }) => (isStream ? {} : { deadline: Date.now() + CALL_MS }),
      grpcOptions: { "grpc.max_reconnect_backoff_ms": 1000, "grpc.enable_http_proxy": 0 },
    });
    this.#keys = this.#client.namespace(`${pathname.replace(/\/+$/, "") || "/scull"}/`);
  }

  /** The keys, the oldest first, and a promise of their next change. Throws a `Loss` if etcd does not answer. */
  read(): Promise<{ entries: Entry[]; changed: Promise<void> }> {
    return this.#asking(async () => {
      const changed = this.#change.promise;
      if (!this.#isWatching) this.#watch();
      const [{ kvs }, own] = [await this.#keys.getAll().sort("Create", "Ascend").exec(), await this.#lease?.grant()];
      const entries = kvs.map(({ key, value, lease }) => ({
        key: String(key),
        value: String(value),
        isOwn: lease === own,
      }));
      return { entries, changed };
    });
  }

  /** Writes a key, unless somebody holds it. */
  claim(key: (lease: string) => string, value: string): Promise<unknown> {
    return this.#asking(async () => {
      const lease = await this.#held().grant();
      return this.#keys
        .if(key(lease), "Create", "==", 0)
        .then(this.#keys.put(key(lease)).value(value).lease(lease))
        .commit();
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
    await this.#lease?.revoke({ deadline: Date.now() + 1000 }).catch(() => {});
    this.#client.close();
  }

  #held(): Lease {
    return (this.#lease ??= this.#keys
      .lease(Math.max(LEAST_LEASE_SECONDS, Math.ceil(this.leaseSeconds)))
      .on("lost", () => {
        this.#lease?.release();
        this.#lease = undefined;
        this.#stir();
      }));
  }

  /** The client resumes a watch by itself, and what happened before it connected is read anew. */
  #watch(): void {
    this.#isWatching = true;
    const stir = (): void => this.#stir();
    const watcher = this.#keys.watch().prefix("").watcher();
    watcher.on("error", () => ((this.#isWatching = false), stir()));
    watcher.on("put", stir).on("delete", stir).on("connected", stir);
  }

  #stir(): void {
    this.#change.resolve();
    this.#change = new Deferred();
  }

  async #asking<Answer>(ask: () => Promise<Answer>): Promise<Answer> {
    try {
      return await ask();
    } catch (error) {
      // Whoever has asked in vain is waiting for no change that it could cause.
      setTimeout(() => this.#stir(), RETRY_MS).unref();
      throw new Loss(`${this.name} did not answer (${(error as Error).message})`);
    }
  }
}
