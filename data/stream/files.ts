// The stream of the files that come to match a pattern. Each row is taken once: a file that has grown gives only its new
// rows, and one that has been renamed, or cannot be read, gives none.

import { setTimeout as sleep } from "node:timers/promises";
import { UsageError } from "../../files/index.js";
import { plural } from "../../util/index.js";
import { BadRows } from "../bad-rows.js";
import { isCompressed } from "../io/bytes.js";
import { limits } from "../limits.js";
import { readChecksum, decompressesTo, mayBeCompressed, EMPTY_PREFIX, type Prefix, startsWith } from "./prefix.js";
import { readSegment, type Segment, type Stream, type StreamContext, type StreamState } from "./segment.js";
import { FileWatcher, type WatchedFile } from "./watcher.js";

const POLL_MS = 200;
/** The pause after a listing, as a multiple of its duration, so that a huge folder is not listed all the time. */
const PAUSE_FACTOR = 10;

/** A file as it was when it was last read or set aside, and how much of it has been trained on. */
type TakenFile = Pick<WatchedFile, "name" | "inode" | "version"> & Prefix;

/** The key for the record of a file whose name a new file has taken. No real name ends in a slash. */
const retiredName = (name: string): string => `${name}/`;

export class FileStream implements Stream {
  readonly canReread = true;
  faults: number;
  readonly #watcher: FileWatcher;
  /** By name, in the order in which they were last taken. */
  readonly #taken = new Map<string, TakenFile>();
  /** By name, the version of each file that could not be read, but may yet be completed. */
  readonly #unreadable = new Map<string, string>();
  /** The files that were complete at the last listing. */
  #ready: WatchedFile[] = [];
  readonly #closing = new AbortController();

  /** `isWithinLast` says that the run resumes partway through the last file of `state`, which is then read again first. */
  constructor(
    private readonly context: StreamContext,
    state: StreamState,
    private isWithinLast: boolean,
  ) {
    this.#watcher = new FileWatcher(context.spec.data);
    this.faults = state.faults;
    for (const [name, inode, version, bytes, checksum, rows, badRows, earlierRows, ...endHashes] of state.files)
      this.#taken.set(name, { name, inode, version, bytes, checksum, rows, badRows, earlierRows, endHashes });
  }

  get state(): StreamState {
    const files = Array.from(this.#taken.values(), (file): StreamState["files"][number] => [
      file.name,
      file.inode,
      file.version,
      file.bytes,
      file.checksum,
      file.rows,
      file.badRows,
      file.earlierRows,
      ...file.endHashes,
    ]);
    return { files, faults: this.faults };
  }

  async next(): Promise<Segment | undefined> {
    if (this.isWithinLast) return this.#rereadLast();
    const { signal } = this.#closing;
    while (!signal.aborted) {
      const file = this.#ready.shift();
      const segment = file && (await this.#tryToRead(file));
      if (segment) return segment;
      if (file) continue;
      const startMs = performance.now();
      this.#ready = await this.#watcher.settled((await this.#list()).filter((one) => this.#isDue(one)));
      const pauseMs = Math.max(POLL_MS, PAUSE_FACTOR * (performance.now() - startMs));
      if (this.#ready.length === 0) await sleep(pauseMs, undefined, { signal }).catch(() => {});
    }
    return undefined;
  }

  close(): void {
    this.#closing.abort();
  }

  /** Lists the files. The record of one that a log rotation has renamed moves to its new name. */
  async #list(): Promise<WatchedFile[]> {
    const files = await this.#watcher.list();
    const byName = new Map(files.map((file) => [file.name, file]));
    const unknownFiles = files.filter(({ name, inode }) => this.#taken.get(name)?.inode !== inode);
    const byInode = new Map(unknownFiles.map((file) => [file.inode, file]));
    const newNames = new Map<string, string>();
    for (const taken of unknownFiles.length > 0 ? this.#taken.values() : []) {
      const own = byName.get(taken.name);
      if (taken.rows === 0 || taken.bytes === 0 || own?.version === taken.version) continue;
      const isInPlace = own?.inode === taken.inode;
      const holds = (file: WatchedFile): Promise<boolean> => startsWith(file, taken).catch(() => false);
      if (isInPlace && (await holds(own))) continue;
      // The file has been renamed, or else copied and then emptied.
      for (const file of isInPlace ? unknownFiles : [byInode.get(taken.inode) ?? []].flat())
        if (!newNames.has(taken.name) && (await holds(file))) newNames.set(taken.name, file.name);
    }
    this.#forgetOldest(byName);
    if (newNames.size > 0) {
      const claimed = new Set(newNames.values());
      const kept = [...this.#taken.values()].filter(({ name }) => newNames.has(name) || !claimed.has(name));
      this.#taken.clear();
      for (const taken of kept) this.#record({ ...taken, name: newNames.get(taken.name) ?? taken.name });
    }
    return files;
  }

  /** Keeps a checkpoint small. A file that is `present` must not be forgotten, or it would be taken again. */
  #forgetOldest(present: ReadonlyMap<string, unknown>): void {
    if (present.size > limits.followedFiles)
      throw new UsageError(
        `data.follow takes a folder of at most ${plural(limits.followedFiles, "file")}; remove those that have been trained on`,
      );
    for (const name of this.#taken.size > 2 * limits.followedFiles ? this.#taken.keys() : [])
      if (this.#taken.size > limits.followedFiles && !present.has(name)) this.#taken.delete(name);
  }

  #isDue({ name, version, unchangedMs }: WatchedFile): boolean {
    if (this.#taken.get(name)?.version === version) return false;
    return this.#unreadable.get(name) !== version || unchangedMs >= this.#watcher.graceMs;
  }

  /** Returns nothing if the file has gained no bytes, changed while it was read, or cannot be read yet. */
  async #tryToRead(file: WatchedFile): Promise<Segment | undefined> {
    const hasChanged = async (): Promise<boolean> =>
      (await this.#watcher.statFile(file.path))?.version !== file.version;
    try {
      const segment = await this.#read(file);
      if (!(await hasChanged())) return segment;
      await segment?.rows?.close();
      return undefined;
    } catch (error) {
      if (await hasChanged()) return undefined;
      if (!(error instanceof UsageError)) throw error;
      if (file.unchangedMs >= this.#watcher.graceMs) return this.#setAside(file, error);
      this.#unreadable.set(file.name, file.version);
      return undefined;
    }
  }

  /** Reads the rows that a file has gained, if it has gained any bytes. */
  async #read(file: WatchedFile): Promise<Segment | undefined> {
    const { path, name, inode, version, bytes } = file;
    const own = this.#taken.get(name);
    const hasGrown = own !== undefined && own.bytes > 0 && (await startsWith(file, own));
    const before = hasGrown ? own : await this.#takenUncompressed(file);
    // Other bytes under a known name are a new file, as after a rotation, unless they hold the old one's rows.
    const replaced = !hasGrown && own && own.rows > 0 ? own : undefined;
    if (bytes === before.bytes) {
      this.#taken.set(name, { ...before, name, inode, version });
      return undefined;
    }
    const checksum = await readChecksum(path, before.bytes, bytes, before.checksum);
    // A last line that was truncated may have counted as a bad row, and be a good one now.
    const wasTruncated = before.bytes > 0 && (await this.#watcher.endsWithinLine({ path, bytes: before.bytes }));
    const known = Math.max(0, before.badRows - Number(wasTruncated));
    const badRows = new BadRows(Math.max(0, this.context.spec.data.maxBadRows - this.faults) + known);
    const part = { first: before.rows, knownHashes: replaced?.endHashes };
    const { rows, ids, total, endHashes, hasKnownRow } = await readSegment(this.context, path, badRows, part);
    if (hasKnownRow) {
      await rows?.close();
      throw new UsageError(
        `${path}: has been rewritten since ${plural(replaced!.rows, "row")} of it were trained on; write new rows to a new file`,
      );
    }
    const prefix = {
      bytes,
      checksum,
      rows: Math.max(total, before.rows),
      badRows: badRows.record.length,
      earlierRows: before.rows,
      endHashes,
    };
    const note = wasTruncated
      ? `${name} was taken while it ended within a line, and has grown since; raise data.settleSeconds if its writer pauses`
      : undefined;
    return this.#segmentOf(
      { ...prefix, name, inode, version },
      { rows, ids, faults: badRows.record.slice(known), note },
      replaced,
    );
  }

  /** A file that has been compressed has other bytes, but begins with the rows that were taken of the plain one. */
  async #takenUncompressed(file: WatchedFile): Promise<Prefix> {
    const candidates = (isCompressed(file.name) ? [...this.#taken.values()] : []).filter(
      ({ name, rows }) => rows > 0 && mayBeCompressed(file, name),
    );
    for (const plain of candidates.toReversed())
      if (await decompressesTo(file, plain)) return { ...EMPTY_PREFIX, rows: plain.rows, badRows: plain.badRows };
    return EMPTY_PREFIX;
  }

  /** What had been taken of the file stays known, so it can go on from there once it is mended. */
  #setAside({ name, inode, version }: WatchedFile, error: UsageError): Segment {
    if (this.faults >= this.context.spec.data.maxBadRows) {
      const advice = "Mend or remove the file, or raise data.maxBadRows to have it set aside, and give --resume";
      throw new UsageError(`${error.message}\n${advice}`, { cause: error });
    }
    const faults = [`${name} is set aside: ${error.message.split("\n")[0]}`];
    return this.#segmentOf({ ...(this.#taken.get(name) ?? EMPTY_PREFIX), name, inode, version }, { ids: {}, faults });
  }

  #segmentOf(taken: TakenFile, read: Omit<Segment, "name" | "commit">, replaced?: TakenFile): Segment {
    const commit = (): void => {
      if (replaced) this.#record({ ...replaced, name: retiredName(replaced.name) });
      this.#record(taken);
      this.faults += read.faults.length;
    };
    return { ...read, name: taken.name, commit };
  }

  #record(taken: TakenFile): void {
    this.#unreadable.delete(taken.name);
    this.#taken.delete(taken.name);
    this.#taken.set(taken.name, taken);
  }

  async #rereadLast(): Promise<Segment> {
    this.isWithinLast = false;
    const files = await this.#list();
    const taken = [...this.#taken.values()].at(-1)!;
    const holds = async (file: WatchedFile): Promise<boolean> =>
      file.name === taken.name
        ? startsWith(file, taken)
        : mayBeCompressed(file, taken.name) && decompressesTo(file, taken);
    for (const file of files) {
      if (!(await holds(file).catch(() => false))) continue;
      const part = { first: taken.earlierRows, end: taken.rows };
      const { rows, ids } = await readSegment(this.context, file.path, new BadRows(Infinity), part);
      return this.#segmentOf(taken, { rows, ids, faults: [] });
    }
    throw new UsageError(`${taken.name}: the checkpoint lies within this file, which has changed or gone; put it back`);
  }
}
