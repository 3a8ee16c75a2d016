// The file that holds the encoded rows that do not stay in memory.

import { randomUUID } from "node:crypto";
import * as fs from "node:fs";
import { statfs } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { hasCode, rethrowWithPath, UsageError } from "../../files/index.js";
import { formatBytes } from "../../util/index.js";

const readv = promisify(fs.readv);
const write = promisify(fs.write);
const close = promisify(fs.close);

/**
 * The file is created at the first write, and unlinked at once. So the system frees its space when the last process
 * that has it open ends, however that happens, and other processes can have it only by inheriting `fd`.
 */
export class Scratch {
  #fd?: number;
  #size = 0;
  readonly #pending = new Set<Promise<unknown>>();

  constructor(
    readonly folder = tmpdir(),
    inherited?: number,
  ) {
    this.#fd = inherited;
  }

  get fd(): number {
    return (this.#fd ??= this.#create());
  }

  get size(): number {
    return this.#size;
  }

  /** Throws if the disk has fewer than `bytes` free. `what` names the rows. */
  async checkFreeSpace(bytes: number, what: string): Promise<void> {
    const { bavail, bsize } = await statfs(this.folder).catch(this.#refuseFolder);
    if (bytes <= bavail * bsize) return;
    throw new UsageError(
      `${what} take ${formatBytes(bytes)} once encoded, but ${this.folder} has ${formatBytes(bavail * bsize)} free; ` +
        "use fewer rows or columns, or set data.scratch to a folder on another disk",
    );
  }

  /** Adds `bytes` at the offset `size`. */
  async append(bytes: Uint8Array): Promise<void> {
    const offset = this.#size;
    this.#size += bytes.length;
    try {
      for (let done = 0; done < bytes.length;)
        done += (await this.#track(write(this.fd, bytes, done, bytes.length - done, offset + done))).bytesWritten;
    } catch (error) {
      if (!hasCode(error, "ENOSPC", "EDQUOT", "EFBIG")) throw error;
      throw new UsageError(
        `${this.folder}: no space for more than ${formatBytes(offset)} of encoded rows, since the disk is full or limits ` +
          `a file's size (${error.code}); free some space, or set data.scratch to a folder on another disk`,
      );
    }
  }

  /** Fills `views`, one after another, from `offset`. */
  async read(views: readonly NodeJS.ArrayBufferView[], offset: number): Promise<void> {
    const { bytesRead } = await this.#track(readv(this.fd, views, offset));
    if (bytesRead < views.reduce((sum, view) => sum + view.byteLength, 0))
      throw new Error(`${this.folder}: could not read back the encoded rows at byte ${offset} of the scratch file`);
  }

  /** Frees the space. A later write makes a new file. */
  async close(): Promise<void> {
    // The descriptor's number may go to another file as soon as it is closed.
    await Promise.allSettled(this.#pending);
    const fd = this.#fd;
    this.#fd = undefined;
    this.#size = 0;
    if (fd !== undefined) await close(fd);
  }

  #track<T>(work: Promise<T>): Promise<T> {
    this.#pending.add(work);
    return work.finally(() => this.#pending.delete(work));
  }

  readonly #refuseFolder = (error: NodeJS.ErrnoException): never =>
    rethrowWithPath(`data.scratch: cannot write to ${this.folder}`)(error);

  #create(): number {
    const path = join(this.folder, `scull-${randomUUID()}.rows`);
    try {
      const fd = fs.openSync(path, "wx+", 0o600);
      fs.unlinkSync(path);
      return fd;
    } catch (error) {
      return this.#refuseFolder(error as NodeJS.ErrnoException);
    }
  }
}
