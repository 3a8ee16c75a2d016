// Writes a server's tables to a file of the run's folder, as they were at one step, while training goes on.

import { access, constants, readFile, stat } from "node:fs/promises";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { type TensorSource, writeTensors } from "../../files/index.js";
import { RECORD_HEAD, StoreSnapshot } from "../../optimizers/index.js";
import type { SaveTablesRequest, SentSaveTablesReply } from "../../proto/index.js";
import { PreconditionError } from "../../rpc/index.js";
import { Deferred, withTimeout } from "../../util/index.js";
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

export class TableSaver {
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

  /** Whether the folder is writable, and the one whose lock says `lock`. A GPU's tables cannot be read while they change. */
  async canSave(lock: string): Promise<boolean> {
    if (this.folder === undefined || !this.tables.stores.every(({ device }) => device.kind === "cpu")) return false;
    return Promise.all([readFile(join(this.folder, "lock"), "utf8"), access(this.folder, constants.W_OK)]).then(
      ([found]) => found.trimEnd() === lock,
      () => false,
    );
  }

  /** Says how the save with this tag is doing, after a short wait for its end, if it has begun. */
  async poll(tag: string): Promise<SentSaveTablesReply | undefined> {
    const save = this.#save;
    if (save?.tag !== tag) return undefined;
    await withTimeout(save.done, POLL_MS);
    return { canSave: true, ...save.reply };
  }

  /** Resolves when the tables may change again. */
  async begin({ tag, lock }: SaveTablesRequest, step: number): Promise<void> {
    if (!(await this.canSave(lock))) throw new PreconditionError("this server cannot save to the run's folder");
    await this.tables.inTurn(async () => {
      if (this.#save?.reply.isDone === false) throw new PreconditionError("another save is under way");
      const reply: Save["reply"] = { bytes: 0, isDone: false };
      const done = this.#write(shardFileName(step, tag, this.shard), tag, reply)
        .catch(({ message }: Error) => void (reply.failure = message))
        .then(() => void (reply.isDone = true));
      this.#save = { tag, reply, done };
    });
  }

  /** It takes its snapshots before it first waits. */
  async #write(name: string, tag: string, reply: Save["reply"]): Promise<void> {
    const { tables, check } = this;
    // Only the log of the store being written shrinks, so steps would wait longest if a large one came first.
    const snapshots = tables.stores.map((store) => new StoreSnapshot(store)).sort((a, b) => a.bytes - b.bytes);
    const bytes = snapshots.reduce((sum, { bytes }) => sum + bytes, 0);
    const isFull = (): boolean =>
      snapshots.reduce((sum, { loggedBytes }) => sum + loggedBytes, 0) >
      Math.max(MIN_LOGGED_BYTES, MAX_LOGGED_SHARE * bytes);
    let pageRead = new Deferred<void>();
    tables.beforeStep = async () => {
      while (isFull()) await (pageRead = new Deferred()).promise;
    };
    const tensors = snapshots.map((snapshot): TensorSource => ({
      name: snapshot.store.shape.name,
      dtype: "U32",
      shape: [snapshot.records, snapshot.recordWords],
      async *chunks() {
        for (const page of snapshot.pages()) {
          check();
          pageRead.resolve();
          if (!hasFiniteRows(page, snapshot.recordWords)) throw new Error((reply.notFinite = this.name));
          // An empty page is not written, so nothing else would let the event loop turn.
          if (page.length === 0) await setImmediate();
          reply.bytes += Math.max(1, page.byteLength);
          yield page;
        }
      },
    }));
    try {
      // A shard is as private as the checkpoint that it replaces.
      const { mode } = await stat(join(this.folder!, "checkpoint.safetensors")).catch(() => ({ mode: 0o666 }));
      await writeTensors(join(this.folder!, name), tensors, shardMetadata(name), { tag, check }, mode & 0o777);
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
