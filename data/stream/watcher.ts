// Lists the files that match a job's patterns, and tells which of them are no longer being written. It polls, since
// network file systems send no events.

import { createReadStream } from "node:fs";
import { lstat, readdir, readlink, realpath, stat } from "node:fs/promises";
import { basename, join, relative, sep } from "node:path";
import { buffer } from "node:stream/consumers";
import { UsageError } from "../../files/index.js";
import type { FileOptions } from "../formats/index.js";
import { isCompressed } from "../io/bytes.js";
import { findMatches, resolveFiles } from "../io/paths.js";

const DEFAULT_SETTLE_SECONDS = 2;
/** The wait for a file that looks truncated or cannot be read, as a multiple of `data.settleSeconds`. */
const GRACE_FACTOR = 3;

/** The names under which programs write a file that they will rename. */
const TEMPORARY = /\.(tmp|temp|part|partial|crdownload|inprogress|_COPYING_)$/i;
const LINE_FORMATS = new Set(["csv", "tsv", "jsonl", "libsvm", "conll", "text"]);

export interface WatchedFile {
  readonly path: string;
  /** The file's path from `data.dir`, with forward slashes. */
  readonly name: string;
  /** The inode stays the same when the file is renamed, and another file may have it once this one is deleted. */
  readonly inode: string;
  /** The version changes with the file's contents, name or permissions. */
  readonly version: string;
  readonly bytes: number;
  /** A lower bound on the time since its last change. */
  readonly unchangedMs: number;
}

export class FileWatcher {
  readonly settleMs: number;
  readonly graceMs: number;
  /** For the files whose times lie ahead of this machine's clock: when each was first seen as it is. */
  readonly #firstSeen = new Map<string, { changedMs: number; atMs: number }>();

  constructor(private readonly data: FileOptions) {
    this.settleMs = 1000 * (data.settleSeconds ?? DEFAULT_SETTLE_SECONDS);
    this.graceMs = GRACE_FACTOR * this.settleMs;
  }

  /** The files, in the order of the patterns and then of their names. */
  async list(): Promise<WatchedFile[]> {
    const files = new Map<string, WatchedFile>();
    for (const pattern of resolveFiles(this.data.dir, this.data.train) as string[]) {
      const matches = await findMatches(pattern);
      if (!matches && (await stat(pattern).catch(() => undefined))?.isDirectory())
        throw new UsageError(`${pattern}: expected a pattern of files, such as ${join(pattern, "*")}, found a folder`);
      const found = await Promise.all((matches ?? [pattern]).map((path) => this.statFile(path)));
      for (const file of found) if (file && !TEMPORARY.test(basename(file.path))) files.set(file.path, file);
    }
    return [...files.values()];
  }

  /** Returns undefined unless `path` is a regular file. */
  async statFile(path: string): Promise<WatchedFile | undefined> {
    const stats = await stat(path).catch(() => undefined);
    if (!stats?.isFile()) return undefined;
    const changedMs = Math.max(stats.mtimeMs, stats.ctimeMs);
    if (changedMs > Date.now() && this.#firstSeen.get(path)?.changedMs !== changedMs)
      this.#firstSeen.set(path, { changedMs, atMs: Date.now() });
    const seen = this.#firstSeen.get(path);
    const unchangedMs = Date.now() - (seen?.changedMs === changedMs ? seen.atMs : changedMs);
    const name = relative(this.data.dir, path).replaceAll(sep, "/");
    return {
      path,
      name,
      inode: String(stats.ino),
      version: [stats.size, stats.mtimeMs, stats.ctimeMs].join(),
      bytes: stats.size,
      unchangedMs,
    };
  }

  /** Returns the `files` that seem complete, and are not empty. */
  async settled(files: readonly WatchedFile[]): Promise<WatchedFile[]> {
    const unchanged: WatchedFile[] = [];
    for (const file of files.filter(({ bytes }) => bytes > 0))
      if (file.unchangedMs >= this.graceMs || (file.unchangedMs >= this.settleMs && !(await this.endsWithinLine(file))))
        unchanged.push(file);
    if (unchanged.length === 0) return unchanged;
    const written = await filesOpenForWriting();
    const paths = await Promise.all(unchanged.map(({ path }) => realpath(path).catch(() => path)));
    return unchanged.filter((_, i) => !written.has(paths[i]));
  }

  /** Whether the first `bytes` of a file of lines end without a line break. */
  async endsWithinLine({ path, bytes }: Pick<WatchedFile, "path" | "bytes">): Promise<boolean> {
    if (!LINE_FORMATS.has(this.data.format) || isCompressed(path)) return false;
    const last = await buffer(createReadStream(path, { start: bytes - 1, end: bytes - 1 })).catch(() => undefined);
    return last?.toString() !== "\n";
  }
}

/** On Linux, the files that processes which this one may inspect are writing. Elsewhere, none. */
async function filesOpenForWriting(): Promise<Set<string>> {
  const written = new Set<string>();
  const namesIn = (folder: string): Promise<string[]> => readdir(folder).catch(() => []);
  for (const pid of (await namesIn("/proc")).filter((name) => /^\d+$/.test(name))) {
    const links = (await namesIn(`/proc/${pid}/fd`)).map(async (fd) => {
      // The mode of a descriptor's link says how its file was opened.
      const link = `/proc/${pid}/fd/${fd}`;
      if ((await lstat(link)).mode & 0o200) written.add(await readlink(link));
    });
    await Promise.allSettled(links);
  }
  return written;
}
