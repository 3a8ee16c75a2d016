// Reads regular files, whole or in part, with errors that name the file.

import { type FileHandle, open, readFile, stat } from "node:fs/promises";
import { formatBytes } from "../util/index.js";
import { UsageError } from "./errors.js";
import { rethrowWithPath } from "./system-errors.js";
import { refuseUrl } from "./urls.js";

/** Refuses a folder, and a pipe, which may never end. `what` says what was expected, such as "a job file". */
export async function regularFileSize(file: string, what: string): Promise<number> {
  refuseUrl(file);
  const stats = await stat(file).catch(rethrowWithPath(file));
  if (stats.isFile()) return stats.size;
  throw new UsageError(`${file}: expected ${what}, found ${stats.isDirectory() ? "a folder" : "a pipe or device"}`);
}

export async function readBounded(file: string, what: string, maxBytes: number): Promise<Buffer> {
  const size = await regularFileSize(file, what);
  if (size <= maxBytes) return readFile(file).catch(rethrowWithPath(file));
  throw new UsageError(`${file}: expected at most ${formatBytes(maxBytes)}, found ${size} bytes`);
}

/** The result has its ArrayBuffer to itself. `label` starts the error for a file that ends too soon. */
export async function readExactly(
  handle: FileHandle,
  start: number,
  length: number,
  label: string,
): Promise<Buffer<ArrayBuffer>> {
  const bytes = Buffer.allocUnsafeSlow(length);
  for (let filled = 0; filled < length;) {
    const { bytesRead } = await handle.read(bytes, filled, Math.min(length - filled, 2 ** 30), start + filled);
    if (bytesRead === 0) throw new UsageError(`${label}: it is cut short, at byte ${start + filled}`);
    filled += bytesRead;
  }
  return bytes;
}

/** Holds the file open only while it reads, since a folder of weights may have more files than a process can open. */
export async function readRange(file: string, start: number, length: number): Promise<Buffer<ArrayBuffer>> {
  const handle = await open(file).catch(rethrowWithPath(file));
  return readExactly(handle, start, length, file).finally(() => handle.close());
}
