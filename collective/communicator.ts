// The public API over a PeerMesh: NCCL's calls, with their arguments checked.

import { availableCores, range } from "../compute/index.js";
import { type Credentials, isLoopback, MAX_THREADS, parseAddress, wireThreadsFor } from "../rpc/index.js";
import { Deferred, formatRanks } from "../util/index.js";
import {
  allGatherNumbers,
  blocksOf,
  copy,
  exchange,
  reduceScatter,
  ringAllReduce,
  treeBroadcast,
  treeReduce,
} from "./algorithms.js";
import type { Tree } from "./algorithms.js";
import {
  assertInteger,
  checkOp,
  checkOperands,
  checkTimeout,
  oneOf,
  overlap,
  UNUSED,
  withCredentials,
} from "./arguments.js";
import { type Algorithm, algorithmFor, algorithms, fanOutFor } from "./cost-model.js";
import { combiner, divide, type ElementType, type Reduction, widthOf } from "./elements.js";
import { CollectiveError } from "./failure-detector.js";
import type { Data, Operand } from "./operands.js";
import { PeerMesh, type Peers } from "./peer-mesh.js";
import { formatId, MAX_RANKS, parseId, startRendezvous } from "./rendezvous.js";

export interface UniqueIdOptions extends Credentials {
  /** HOST:PORT, at which all ranks can reach this process. By default, a free port on loopback. */
  readonly listen?: string;
  /** Allows addresses beyond loopback without `tls` and a `token`. */
  readonly insecure?: boolean;
  /** The most seconds that joining, or any one call, may take. By default 300. */
  readonly timeout?: number;
}

export interface CommunicatorOptions extends Omit<UniqueIdOptions, "listen"> {
  /** Worker threads for large transfers, up to 16. By default up to 4, if the machine has the cores. */
  readonly threads?: number;
}

export interface TypeOptions {
  /** Needed for a `Uint16Array`: "f16" or "bf16". */
  readonly type?: ElementType;
}

export interface ReduceOptions extends TypeOptions {
  /** By default "sum". */
  readonly op?: Reduction;
}

export interface RootOptions extends TypeOptions {
  /** By default 0. */
  readonly root?: number;
}

export interface OutOptions {
  /** Takes the result, and leaves `data` as it was. By default the call works in place. */
  readonly out?: Data;
}

/** Starts a rendezvous in this process, for one communicator. Pass its id to every rank. */
export async function createUniqueId(options: UniqueIdOptions = {}): Promise<string> {
  const { listen = "127.0.0.1:0" } = options;
  const address = parseAddress(listen);
  if (!address) throw new TypeError(`listen: expected HOST:PORT, found "${listen}"`);
  return formatId(await startRendezvous(withCredentials(address, options), checkTimeout(options)));
}

/** One rank of several. All must make the same collectives in the same order. An array is in use until its call resolves. */
export class Communicator {
  readonly #mesh: PeerMesh;
  /** The calls that `group` has collected so far. */
  #group?: { start: () => Promise<unknown>; done: Deferred<void> }[];
  #splits = 0;
  readonly #shrinks = new Map<string, number>();

  /** Resolves when all `size` ranks have joined, in any order. */
  static async join(id: string, rank: number, size: number, options: CommunicatorOptions = {}): Promise<Communicator> {
    const parsed = parseId(id);
    if (!parsed) throw new TypeError(`id: expected one from createUniqueId, found "${id}"`);
    assertInteger("size", size, 1, MAX_RANKS);
    assertInteger("rank", rank, 0, size - 1);
    const { threads = wireThreadsFor(isLoopback(parsed.address) ? size : 1, availableCores()) } = options;
    assertInteger("threads", threads, 0, MAX_THREADS);
    const uniqueId = { ...parsed, address: withCredentials(parsed.address, options) };
    const timeoutSeconds = checkTimeout(options);
    return new Communicator(await PeerMesh.join(uniqueId, rank, size, { role: "rank", timeoutSeconds, threads }));
  }

  /** Every rank, in this one process. */
  static async all(size: number, options: CommunicatorOptions = {}): Promise<Communicator[]> {
    assertInteger("size", size, 1, MAX_RANKS);
    assertInteger("threads", options.threads ?? 0, 0, MAX_THREADS);
    const address = withCredentials({ host: "127.0.0.1", port: 0 }, options);
    const rendezvous = await startRendezvous(address, checkTimeout(options));
    const ranks = range(size).map((rank) => Communicator.join(formatId(rendezvous), rank, size, options));
    return Promise.all(ranks).finally(() => rendezvous.close());
  }

  private constructor(mesh: PeerMesh) {
    this.#mesh = mesh;
  }

  get rank(): number {
    return this.#mesh.rank;
  }

  get size(): number {
    return this.#mesh.size;
  }

  /** Gives every rank the reduction. `algorithm` overrides the cost model. */
  allReduce(data: Data, options: ReduceOptions & OutOptions & { readonly algorithm?: Algorithm } = {}): Promise<void> {
    return this.#call(() => {
      const [input, output] = checkOperands(data, options.out ?? data, options, 1, 1);
      const { bytes, type } = output;
      const op = checkOp(options);
      const algorithm = oneOf("algorithm", options.algorithm ?? algorithmFor(bytes.length, this.size), algorithms);
      const signature = `allReduce(${input.count} ${type}, ${op}, ${algorithm})`;
      return this.#collective(signature, input, output, async (peers) => {
        const tree = this.#treeFor(bytes);
        const combine = combiner(type, op);
        copy(input.bytes, bytes);
        if (algorithm === "ring") await ringAllReduce(peers, bytes, widthOf(type), combine);
        else await treeReduce(peers, tree, bytes, combine).then(() => treeBroadcast(peers, tree, bytes));
        if (op === "avg") divide(type, bytes, this.size);
      });
    });
  }

  /** Gives every rank the root's data. */
  broadcast(data: Data, options: RootOptions & OutOptions = {}): Promise<void> {
    return this.#call(() => {
      const root = this.#checkRoot(options);
      const target = options.out ?? data;
      const [input, output] = checkOperands(root === this.rank ? data : UNUSED, target, options, 1, 1);
      const { bytes, count, type } = output;
      return this.#collective(`broadcast(${count} ${type}, root ${root})`, input, output, (peers) => {
        if (input) copy(input.bytes, bytes);
        return treeBroadcast(peers, this.#treeFor(bytes, root), bytes);
      });
    });
  }

  /** Gives the root the reduction, and changes nothing on the others. */
  reduce(data: Data, options: ReduceOptions & RootOptions & OutOptions = {}): Promise<void> {
    return this.#call(() => {
      const root = this.#checkRoot(options);
      const op = checkOp(options);
      const [input, output] = checkOperands(data, root === this.rank ? (options.out ?? data) : UNUSED, options, 1, 1);
      const { count, type } = input;
      return this.#collective(`reduce(${count} ${type}, ${op}, root ${root})`, input, output, async (peers) => {
        const bytes = output?.bytes ?? new Uint8Array(input.bytes.length);
        copy(input.bytes, bytes);
        await treeReduce(peers, this.#treeFor(bytes, root), bytes, combiner(type, op));
        if (output && op === "avg") divide(type, bytes, this.size);
      });
    });
  }

  /** Block i of `out` gets rank i's data, which may be that very block. */
  allGather(data: Data, out: Data, options: TypeOptions = {}): Promise<void> {
    return this.#call(() => {
      const [input, output] = checkOperands(data, out, options, 1, this.size, this.rank);
      return this.#collective(`allGather(${input.count} ${input.type})`, input, output, (peers) =>
        exchange(peers, () => input.bytes, blocksOf(output.bytes, this.size)),
      );
    });
  }

  /** Rank i gets block i of the reduction, taken in rank order. `out` may be that block of its data. */
  reduceScatter(data: Data, out: Data, options: ReduceOptions = {}): Promise<void> {
    return this.#call(() => {
      const [input, output] = checkOperands(data, out, options, this.size, 1, this.rank);
      const { bytes, count, type } = output;
      const op = checkOp(options);
      return this.#collective(`reduceScatter(${count} ${type}, ${op})`, input, output, async (peers) => {
        await reduceScatter(peers, input.bytes, bytes, combiner(type, op));
        if (op === "avg") divide(type, bytes, this.size);
      });
    });
  }

  /** Block j of rank i's data becomes block i of rank j's. */
  allToAll(data: Data, options: TypeOptions & OutOptions = {}): Promise<void> {
    return this.#call(() => {
      const [input, output] = checkOperands(data, options.out ?? data, options, this.size, this.size);
      return this.#collective(`allToAll(${input.count} ${input.type})`, input, output, (peers) => {
        const bytes = overlap(input.bytes, output.bytes) ? new Uint8Array(input.bytes) : input.bytes;
        return exchange(peers, blocksOf(bytes, this.size), blocksOf(output.bytes, this.size));
      });
    });
  }

  /** As `allGather`, to the root alone. The others need no `out`. */
  gather(data: Data, out: Data | undefined, options: RootOptions = {}): Promise<void> {
    return this.#call(() => {
      const root = this.#checkRoot(options);
      const [input, output] = checkOperands(data, root === this.rank ? out : UNUSED, options, 1, this.size, root);
      return this.#collective(`gather(${input.count} ${input.type}, root ${root})`, input, output, (peers) =>
        exchange(peers, (peer) => (peer === root ? input.bytes : undefined), blocksOf(output?.bytes, this.size)),
      );
    });
  }

  /** Rank i gets block i of the root's data. The others need no `data`. */
  scatter(data: Data | undefined, out: Data, options: RootOptions = {}): Promise<void> {
    return this.#call(() => {
      const root = this.#checkRoot(options);
      const [input, output] = checkOperands(root === this.rank ? data : UNUSED, out, options, this.size, 1, root);
      return this.#collective(`scatter(${output.count} ${output.type}, root ${root})`, input, output, (peers) =>
        exchange(peers, blocksOf(input?.bytes, this.size), (peer) => (peer === root ? output.bytes : undefined)),
      );
    });
  }

  /** Pairs with the peer's next `recv` from this rank, and may wait for it. */
  send(data: Data, peer: number, options: TypeOptions = {}): Promise<void> {
    return this.#call(() => {
      const [input] = checkOperands(data, UNUSED, options, 1, 1);
      assertInteger("peer", peer, 0, this.size - 1);
      return () =>
        this.#mesh.direct("send", peer, `${input.count} ${input.type}`, (peers) =>
          input.download().then(() => peers.send(peer, input.bytes)),
        );
    });
  }

  recv(out: Data, peer: number, options: TypeOptions = {}): Promise<void> {
    return this.#call(() => {
      const [, output] = checkOperands(UNUSED, out, options, 1, 1);
      assertInteger("peer", peer, 0, this.size - 1);
      return () =>
        this.#mesh.direct("recv", peer, `${output.count} ${output.type}`, (peers) =>
          peers.receive(peer, output.bytes).then(() => output.upload()),
        );
    });
  }

  /** Resolves once every rank has called it. */
  barrier(): Promise<void> {
    return this.#call(() => () => this.#mesh.collective("barrier()", (peers) => allGatherNumbers(peers, [0])));
  }

  /**
   * Holds back the calls that `write` makes before it returns, and then starts them together. It resolves when all have.
   * If `write` throws, none is made. Groups nest.
   */
  async group(write: () => void): Promise<void> {
    const outer = this.#group;
    const calls = (this.#group = [] as NonNullable<typeof outer>);
    try {
      write();
      if (outer) outer.push(...calls);
      else for (const { start, done } of calls) start().then(() => done.resolve(), done.reject);
    } catch (error) {
      for (const { done } of calls) done.reject(error as Error);
      throw error;
    } finally {
      this.#group = outer;
    }
    await Promise.all(calls.map(({ done }) => done.promise));
  }

  /** A collective that gives each colour a new communicator, ranked by key and then as here. Colour −1 gets none. */
  async split(color: number, key = 0): Promise<Communicator | undefined> {
    assertInteger("color", color, -1, Number.MAX_SAFE_INTEGER);
    assertInteger("key", key, Number.MIN_SAFE_INTEGER, Number.MAX_SAFE_INTEGER);
    this.#assertNoGroup("split");
    const name = `split ${++this.#splits} ${color}`;
    const all = await this.#mesh.collective("split()", (peers) => allGatherNumbers(peers, [color, key]));
    const ranks = range(this.size).filter((rank) => all[2 * rank] === color);
    ranks.sort((a, b) => all[2 * a + 1] - all[2 * b + 1]);
    return color < 0 ? undefined : new Communicator(this.#mesh.subset(name, ranks));
  }

  /**
   * Only the ranks that stay call `shrink`, also after a failure. They keep their order. The old communicator must still
   * be closed. If it fails, the error's `lost` are the ranks to exclude at the next try.
   */
  async shrink(excluded: readonly number[]): Promise<Communicator> {
    for (const rank of excluded) assertInteger("excluded", rank, 0, this.size - 1);
    if (excluded.includes(this.rank)) throw new RangeError(`excluded: rank ${this.rank} cannot exclude itself`);
    this.#assertNoGroup("shrink");
    const ranks = range(this.size).filter((rank) => !excluded.includes(rank));
    const name = `only ${ranks.join()}`;
    this.#shrinks.set(name, (this.#shrinks.get(name) ?? 0) + 1);
    const smaller = new Communicator(this.#mesh.subset(`${name} ${this.#shrinks.get(name)}`, ranks));
    try {
      await smaller.barrier();
      return smaller;
    } catch (error) {
      await smaller.close();
      const { message, lost } = error as CollectiveError;
      const more = lost.map((rank) => ranks[rank]);
      const cause =
        more.length > 0
          ? `${formatRanks(more, "rank")} died, or did not make the same call in time`
          : `by the new numbers, ${message}`;
      const all = range(this.size).filter((rank) => excluded.includes(rank) || more.includes(rank));
      throw new CollectiveError(`shrink([${excluded.join(", ")}]) failed: ${cause}`, all);
    }
  }

  /** Fails all calls, on every rank, and closes this one. */
  abort(reason = "it was aborted"): Promise<void> {
    return this.#mesh.abort(`rank ${this.rank} ended the communicator: ${reason}`);
  }

  /** Finishes this rank's calls, waits for the others to close, and frees the sockets and threads. */
  close(): Promise<void> {
    return this.#mesh.close();
  }

  /** `prepare` checks the arguments. A call that it refuses has no effect, but fails the promise of its group. */
  #call(prepare: () => () => Promise<unknown>): Promise<void> {
    let start: () => Promise<unknown>;
    try {
      start = prepare();
    } catch (error) {
      start = () => Promise.reject(error);
    }
    if (!this.#group) return start().then(() => {});
    const done = new Deferred<void>();
    this.#group.push({ start, done });
    return done.promise;
  }

  #collective(
    signature: string,
    input: Operand | undefined,
    output: Operand | undefined,
    algorithm: (peers: Peers) => Promise<unknown>,
  ): () => Promise<void> {
    return () =>
      this.#mesh.collective(signature, async (peers) => {
        await input?.download();
        await algorithm(peers);
        await output?.upload();
      });
  }

  #treeFor({ length }: Uint8Array, root = 0): Tree {
    return { root, fanOut: fanOutFor(length, this.size) };
  }

  #checkRoot({ root = 0 }: RootOptions): number {
    assertInteger("root", root, 0, this.size - 1);
    return root;
  }

  #assertNoGroup(name: string): void {
    if (this.#group) throw new Error(`${name} cannot be part of a group`);
  }
}
