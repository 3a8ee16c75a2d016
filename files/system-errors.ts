// Recognises the operating system's errors, and words them for users.
import { stat } from "node:fs/promises";
import { getSystemErrorMap } from "node:util";
import { UsageError } from "./errors.js";
import { refuseUrl } from "./urls.js";

export function hasCode(error: unknown, ...codes: string[]): error is NodeJS.ErrnoException {
  return error instanceof Error && "code" in error && codes.includes(String(error.code));
}

/** A rejection handler that reports a system error as "FILE: no such file or directory" and the like. */
export function blameFile(file: string): (error: NodeJS.ErrnoException) => never {
  return (error) => {
    const [, reason] = getSystemErrorMap().get(error.errno ?? 0) ?? [];
    throw reason === undefined ? error : new UsageError(`${file}: ${reason}`, { cause: error });
  };
}

/** The size in bytes of `file`, which must be a regular file: a folder cannot be read, and a pipe may never end. */
export async function regularFileSize(file: string, what: string): Promise<number> {
  refuseUrl(file);
  const stats = await stat(file).catch(blameFile(file));
  if (stats.isFile()) return stats.size;
  throw new UsageError(`${file}: expected ${what}, found ${stats.isDirectory() ? "a folder" : "a pipe or device"}`);
}
