// Writes a server's shard to a file of the run's folder, as it was at one step, while training goes on.

import { access, constants, readFile } from "node:fs/promises";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { sumOf } from "../../compute/index.js";
import { checkpointModeIn, lockPath, type TensorSource, writeTensors } from "../../files/index.js";
import { RECORD_HEAD, type Snapshot, takeSnapshot } from "../../optimizers/index.js";
import type { SaveShardRequest, SentSaveShardReply } from "../../proto/index.js";
import { PreconditionError } from "../../rpc/index.js";
import { allFinite, asFloats, asWords, Deferred, withTimeout } from "../../util/index.js";
import { shardFileName, shardMetadata } from "../shard-files.js";
import type { LocalTables } from "../tables.js";

/** Steps wait for the disk while the copies of changed rows take more than this share of the tables. */
const MAX_LOGGED_SHARE = 0.12;
const MIN_LOGGED_BYTES = 1 << 24;
const POLL_MS = 1000;
const INFINITE_BITS = 0x7f800000;

interface Save {
  readonly tag: string;
  readonly reply: { bytes: number; isDone: boolean; failure?: string; notFinite?: string };
  readonly done: Promise<void>;
}

const bytesIn = ({ records, recordWords }: Snapshot): number => 4 * records * recordWords;

export class ShardWriter {
  #save?: Save;

  /** A server writes only to the `folder` that it was started with. `check` throws once the job has failed. */
  constructor(
    private readonly tables: LocalTables,
    private readonly shard: number,
    private readonly folder: string | undefined,
    private readonly check: () => void,
  ) {}

  /** Resolves when no save is under way. */
  get idle(): Promise<void> | undefined {
    return this.#save?.done;
  }

  /** Whether the folder is writable, and the one whose lock says `lock`. */
  async canSave(lock: string): Promise<boolean> {
    if (this.folder === undefined) return false;
    return Promise.all([readFile(lockPath(this.folder), "utf8"), access(this.folder, constants.W_OK)]).then(
      ([found]) => found.trimEnd() === lock,
      () => false,
    );
  }

  /** Says how the save with this tag is doing, after a short wait for its end, if it has begun. */
  async poll(tag: string): Promise<SentSaveShardReply | undefined> {
    const save = this.#save;
    if (save?.tag !== tag) return undefined;
    await withTimeout(save.done, POLL_MS);
    return { canSave: true, ...save.reply };
  }

  /** Resolves when the next step may begin. `copyDense` reads the dense vectors into memory. */
  async begin({ tag, lock }: SaveShardRequest, step: number, copyDense: () => Promise<TensorSource[]>): Promise<void> {
    if (!(await this.canSave(lock))) throw new PreconditionError("this server cannot save to the run's folder");
    await this.tables.runExclusive(async () => {
      if (this.#save?.reply.isDone === false) throw new PreconditionError("another save is under way");
      const dense = await copyDense();
      // Trainer 0 saves the frozen tables, once for the run.
      const stores = [...this.tables.byName.values()].flatMap((table) => (table.shape.frozen ? [] : table.stores));
      const snapshots = await Promise.all(stores.map((store) => takeSnapshot(store.device, store)));
      const reply: Save["reply"] = { bytes: 0, isDone: false };
      const done = this.#write(shardFileName(step, tag, this.shard), tag, dense, snapshots, reply)
        .catch(({ message }: Error) => void (reply.failure = message))
        .then(() => void (reply.isDone = true));
      this.#save = { tag, reply, done };
    });
  }

  async #write(
    name: string,
    tag: string,
    dense: TensorSource[],
    snapshots: Snapshot[],
    reply: Save["reply"],
  ): Promise<void> {
    const { tables, check } = this;
    const maxLoggedBytes = Math.max(MIN_LOGGED_BYTES, MAX_LOGGED_SHARE * sumOf(snapshots.map(bytesIn)));
    let pageRead = new Deferred<void>();
    tables.beforeStep = async () => {
      while (sumOf(snapshots.map(({ loggedBytes }) => loggedBytes)) > maxLoggedBytes)
        await (pageRead = new Deferred()).promise;
    };
    const watched = (tensor: TensorSource, isFinite: (page: ArrayBufferView) => boolean): TensorSource => ({
      ...tensor,
      async *chunks() {
        for await (const page of tensor.chunks()) {
          check();
          pageRead.resolve();
          if (!isFinite(page)) throw new Error((reply.notFinite = tensor.name));
          // An empty page is not written, so nothing else would let the event loop turn.
          if (page.byteLength === 0) await setImmediate();
          reply.bytes += Math.max(1, page.byteLength);
          yield page;
        }
      },
    });
    /** A GPU reads rows through the same buffers as pulls do, so a page takes its turn with those. */
    async function* readPages(snapshot: Snapshot): AsyncGenerator<Uint32Array> {
      const pages = snapshot.pages();
      for (let page; !(page = await tables.runExclusive(async () => pages.next())).done;) yield page.value;
    }
    // Only the log of the store being written shrinks, so steps would wait longest if anything large came first.
    const stores = snapshots
      .toSorted((a, b) => bytesIn(a) - bytesIn(b))
      .map((snapshot) => {
        const { store, records, recordWords } = snapshot;
        const tensor = { name: store.shape.name, dtype: "U32", shape: [records, recordWords] } as const;
        return watched({ ...tensor, chunks: () => readPages(snapshot) }, (page) =>
          hasFiniteRows(asWords(page), recordWords),
        );
      });
    const tensors = [...stores, ...dense.map((tensor) => watched(tensor, (page) => allFinite(asFloats(page))))];
    try {
      const mode = await checkpointModeIn(this.folder!);
      await writeTensors(join(this.folder!, name), tensors, shardMetadata(name), { tag, check }, mode);
    } finally {
      for (const snapshot of snapshots) snapshot.close();
      tables.beforeStep = undefined;
      pageRead.resolve();
    }
  }
}

function hasFiniteRows(page: Uint32Array, recordWords: number): boolean {
  for (let start = 0; start < page.length; start += recordWords)
    for (let at = start + RECORD_HEAD; at < start + recordWords; at++)
      if ((page[at] & INFINITE_BITS) === INFINITE_BITS) return false;
  return true;
}
