// The stream of the files that come to match a pattern. Each row is taken once: a file that has grown gives only its new
// rows, and one that cannot be read gives none.

import { createReadStream } from "node:fs";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { crc32 } from "node:zlib";
import { rethrowWithPath, UsageError } from "../../files/index.js";
import { plural } from "../../util/index.js";
import { BadRows } from "../bad-rows.js";
import { limits } from "../limits.js";
import {
  readSegment,
  type Segment,
  type Stream,
  type StreamContext,
  type StreamState,
  type TakenFile,
} from "./segment.js";
import { FileWatcher, type WatchedFile } from "./watcher.js";

const POLL_MS = 200;
/** A folder of very many files is listed so seldom that this takes about a tenth of the time. */
const PAUSE_FACTOR = 10;

/** What has been taken of a file. */
interface Progress {
  readonly bytes: number;
  readonly modifiedMs: number;
  readonly checksum: number;
  readonly rows: number;
  readonly badRows: number;
}

const NOTHING: Progress = { bytes: 0, modifiedMs: 0, checksum: 0, rows: 0, badRows: 0 };

const progressOf = ([, bytes, modifiedMs, checksum, rows, badRows]: TakenFile): Progress => ({
  bytes,
  modifiedMs,
  checksum,
  rows,
  badRows,
});

async function checksumOf(path: string, start: number, end: number, checksum = 0): Promise<number> {
  if (start < end)
    for await (const chunk of createReadStream(path, { start, end: end - 1 }))
      checksum = crc32(chunk as Buffer, checksum);
  return checksum;
}

export class FileStream implements Stream {
  readonly canReread = true;
  readonly #watcher: FileWatcher;
  readonly #taken: TakenFile[];
  /** By name, the last of `#taken`. */
  readonly #progress: Map<string, Progress>;
  #faults: number;
  /** The files that were complete at the last listing. */
  #ready: WatchedFile[] = [];
  /** By name, the time of change of each file that could not be read, but may yet be completed. */
  readonly #doubtful = new Map<string, number>();
  readonly #closing = new AbortController();

  /** If the run `isWithinLast` file of `state`, that one comes again first. */
  constructor(
    private readonly context: StreamContext,
    state: StreamState,
    private isWithinLast: boolean,
  ) {
    this.#watcher = new FileWatcher(context.spec.data);
    this.#taken = [...state.files];
    this.#progress = new Map(state.files.map((file) => [file[0], progressOf(file)]));
    this.#faults = state.faults;
  }

  async next(): Promise<Segment | undefined> {
    if (this.isWithinLast) return this.#rereadLast();
    const { signal } = this.#closing;
    while (!signal.aborted) {
      const file = this.#ready.shift();
      const segment = file && (await this.#take(file));
      if (segment) return segment;
      if (file) continue;
      const startMs = performance.now();
      this.#ready = await this.#watcher.settled((await this.#watcher.list()).filter((one) => this.#isDue(one)));
      const pauseMs = Math.max(POLL_MS, PAUSE_FACTOR * (performance.now() - startMs));
      if (this.#ready.length === 0) await sleep(pauseMs, undefined, { signal }).catch(() => {});
    }
    return undefined;
  }

  close(): void {
    this.#closing.abort();
  }

  #isDue({ name, bytes, modifiedMs, stillMs }: WatchedFile): boolean {
    const known = this.#progress.get(name);
    if (known?.bytes === bytes && known.modifiedMs === modifiedMs) return false;
    return this.#doubtful.get(name) !== modifiedMs || stillMs >= this.#watcher.doubtMs;
  }

  /** Returns nothing if the file has only been touched, or is better tried again later. */
  async #take(file: WatchedFile): Promise<Segment | undefined> {
    const { path, name, bytes, modifiedMs } = file;
    const before = this.#progress.get(name) ?? NOTHING;
    const read = await this.#read(file, before).catch((error: Error) => error);
    const now = await this.#watcher.look(path);
    if (now?.bytes !== bytes || now.modifiedMs !== modifiedMs) {
      if (!(read instanceof Error)) await read?.rows?.close();
      return undefined;
    }
    if (!read) return void this.#progress.set(name, { ...before, modifiedMs });
    if (!(read instanceof Error)) return this.#record(name, read.progress, read);

    if (!(read instanceof UsageError)) throw read;
    if (file.stillMs < this.#watcher.doubtMs) return void this.#doubtful.set(name, modifiedMs);
    const { maxBadRows } = this.context.spec.data;
    if (this.#faults >= maxBadRows) {
      const advice = "Mend or remove the file, or raise data.maxBadRows to have it set aside, and give --resume";
      throw new UsageError(`${read.message}\n${advice}`, { cause: read });
    }
    // The rows of a file that has given some are known by its old checksum, which no longer fits its length.
    const checksum = before.rows > 0 ? before.checksum : await checksumOf(path, 0, bytes).catch(() => 0);
    const faults = [`${name} is set aside: ${read.message.split("\n")[0]}`];
    return this.#record(name, { ...before, bytes, modifiedMs, checksum }, { ids: {}, faults });
  }

  /** Reads the rows that a file has gained, if it has changed at all. */
  async #read({ path, bytes, modifiedMs }: WatchedFile, before: Progress) {
    const start = await checksumOf(path, 0, Math.min(bytes, before.bytes)).catch(rethrowWithPath(path));
    const hasSameStart = bytes >= before.bytes && start === before.checksum;
    if (hasSameStart && bytes === before.bytes) return undefined;
    if (!hasSameStart && before.rows > 0)
      throw new UsageError(
        `${path}: has been rewritten since ${plural(before.rows, "row")} of it were trained on; give new rows a new name`,
      );
    const checksum = await checksumOf(path, Math.min(bytes, before.bytes), bytes, start).catch(rethrowWithPath(path));
    const known = hasSameStart ? before.badRows : 0;
    const badRows = new BadRows(Math.max(0, this.context.spec.data.maxBadRows - this.#faults) + known);
    const { rows, ids, total } = await readSegment(this.context, path, badRows, before.rows);
    const progress = {
      bytes,
      modifiedMs,
      checksum,
      rows: Math.max(total, before.rows),
      badRows: badRows.record.length,
    };
    return { rows, ids, faults: badRows.record.slice(known), progress };
  }

  #record(name: string, progress: Progress, read: Omit<Segment, "name" | "state">): Segment {
    if (this.#taken.length >= limits.followedFiles)
      throw new UsageError(
        `a run takes at most ${plural(limits.followedFiles, "file")}; move them away, and go on with --init`,
      );
    const { bytes, modifiedMs, checksum, rows, badRows } = progress;
    this.#taken.push([name, bytes, modifiedMs, checksum, rows, badRows]);
    this.#progress.set(name, progress);
    this.#doubtful.delete(name);
    this.#faults += read.faults.length;
    return { name, rows: read.rows, ids: read.ids, faults: read.faults, state: this.#snapshot() };
  }

  /** The list is copied only for a checkpoint. */
  #snapshot(): () => StreamState {
    const { length } = this.#taken;
    const faults = this.#faults;
    return () => ({ files: this.#taken.slice(0, length), faults });
  }

  async #rereadLast(): Promise<Segment> {
    this.isWithinLast = false;
    const [name] = this.#taken.at(-1)!;
    const path = resolve(this.context.spec.data.dir, name);
    const { bytes, checksum, rows: end } = this.#progress.get(name)!;
    const earlier = this.#taken.slice(0, -1).findLast(([other]) => other === name);
    if ((await checksumOf(path, 0, bytes).catch(() => undefined)) !== checksum)
      throw new UsageError(
        `${path}: the checkpoint lies within this file, which has changed or gone. Put it back, or go on with --init`,
      );
    const first = earlier ? progressOf(earlier).rows : 0;
    const { rows, ids } = await readSegment(this.context, path, new BadRows(Infinity), first, end);
    return { name, rows, ids, faults: [], state: this.#snapshot() };
  }
}
