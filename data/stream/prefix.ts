// Recognises a file that has grown, moved or been compressed, by the checksum of the bytes already read from it.

import { createReadStream } from "node:fs";
import { crc32 } from "node:zlib";
import { rethrowWithPath } from "../../files/index.js";
import { isCompressed, readBytes } from "../io/bytes.js";
import type { WatchedFile } from "./watcher.js";

/** What has been taken of a file: its first `bytes`, which have this CRC-32 and these good and bad rows. */
export interface Prefix {
  readonly bytes: number;
  readonly checksum: number;
  readonly rows: number;
  readonly badRows: number;
  /** The good rows that had been taken before its last segment. */
  readonly earlierRows: number;
  /** The hashes of the first and the last good row. */
  readonly endHashes: readonly number[];
}

export const EMPTY_PREFIX: Prefix = { bytes: 0, checksum: 0, rows: 0, badRows: 0, earlierRows: 0, endHashes: [] };

/** The CRC-32 of the bytes from `start` up to `end`, after those that gave `checksum`. */
export async function readChecksum(path: string, start: number, end: number, checksum = 0): Promise<number> {
  try {
    if (start < end)
      for await (const chunk of createReadStream(path, { start, end: end - 1 }))
        checksum = crc32(chunk as Buffer, checksum);
    return checksum;
  } catch (error) {
    return rethrowWithPath(path)(error as NodeJS.ErrnoException);
  }
}

export const startsWith = async ({ path, bytes }: WatchedFile, prefix: Prefix): Promise<boolean> =>
  bytes >= prefix.bytes && (await readChecksum(path, 0, prefix.bytes)) === prefix.checksum;

/** Whether `file` may be the plain file `name` compressed. Rotation keeps the stem, as from app.csv to app.csv.1.gz or app-0131.csv.gz. */
export const mayBeCompressed = (file: WatchedFile, name: string): boolean =>
  isCompressed(file.name) && !isCompressed(name) && file.name.startsWith(name.replace(/\.[^./]*\/?$|\/$/, ""));

export async function decompressesTo({ path }: WatchedFile, prefix: Prefix): Promise<boolean> {
  let left = prefix.bytes;
  let checksum = 0;
  for await (const chunk of readBytes(path)) {
    checksum = crc32(chunk.subarray(0, left), checksum);
    if ((left -= chunk.length) <= 0) return checksum === prefix.checksum;
  }
  return false;
}
