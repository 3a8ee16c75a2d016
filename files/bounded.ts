// Reads the files that are taken whole, each of which has a limit on its size.

import { readFile } from "node:fs/promises";
import { UsageError } from "./errors.js";
import { blameFile, regularFileSize } from "./system-errors.js";

/** `what` is expected in place of a folder or a pipe, such as "a job file". */
export async function readBounded(file: string, what: string, mostBytes: number): Promise<Buffer> {
  const size = await regularFileSize(file, what);
  if (size <= mostBytes) return readFile(file).catch(blameFile(file));
  const limit = mostBytes < 2 ** 20 ? `${mostBytes / 2 ** 10} KiB` : `${mostBytes / 2 ** 20} MiB`;
  throw new UsageError(`${file}: expected at most ${limit}, found ${size} bytes`);
}
