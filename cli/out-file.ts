// Writes a command's result to the path that the user gave, whatever is there.

import { existsSync } from "node:fs";
import { lstat, realpath, stat, writeFile } from "node:fs/promises";
import { asDiskError, replaceFile, rethrowWithPath, UsageError } from "../files/index.js";
import { pathFlag } from "./flags.js";
import { isReaderGone } from "./standard-output.js";

type Chunks = AsyncIterable<string | Uint8Array> | Iterable<string | Uint8Array>;

export const outFlags = {
  out: pathFlag("out", "Write to this file rather than to standard output"),
  overwrite: { type: "boolean", describe: "Replace the file in --out" },
} as const;

export function refuseExisting({ out, overwrite }: { out?: string; overwrite?: boolean }): void {
  if (out !== undefined && existsSync(out) && !overwrite)
    throw new UsageError(`${out} exists. Give --overwrite to replace it`);
}

/** Writes to `out`, or else to standard output. A failed write there ends it, and `watchStandardOutput` reports that. */
export async function writeResult(out: string | undefined, text: Chunks): Promise<void> {
  if (out !== undefined) return writeOutFile(out, text);
  for await (const lines of text) {
    const error = await new Promise<Error | null | undefined>((written) => process.stdout.write(lines, written));
    if (error) return;
  }
}

/** A file is replaced whole or not at all, behind any links to it. A pipe, a device or a link to nothing is written through. */
export async function writeOutFile(path: string, text: Chunks): Promise<void> {
  const found = await stat(path)
    .catch(() => lstat(path))
    .catch(() => undefined);
  if (found && !found.isFile())
    return writeFile(path, text).catch((error: Error) => {
      if (!isReaderGone(error)) throw asDiskError(path, error) ?? rethrowWithPath(path)(error);
    });
  return replaceFile(found ? await realpath(path) : path, (handle) => writeFile(handle, text));
}
