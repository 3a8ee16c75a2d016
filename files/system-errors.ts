// Recognises the operating system's errors, and turns them into messages for users.
import { getSystemErrorMap } from "node:util";
import { UsageError } from "./errors.js";

export function hasCode(error: unknown, ...codes: string[]): error is NodeJS.ErrnoException {
  return error instanceof Error && "code" in error && codes.includes(String(error.code));
}

/** A rejection handler that reports a system error as "FILE: no such file or directory" and the like. */
export function rethrowWithPath(file: string): (error: NodeJS.ErrnoException) => never {
  return (error) => {
    const [, reason] = getSystemErrorMap().get(error.errno ?? 0) ?? [];
    throw reason === undefined ? error : new UsageError(`${file}: ${reason}`, { cause: error });
  };
}

/** If `error` is a full disk or a limit on size, and so no mistake of the user's, returns it with the file's name added. */
export function asDiskError(file: string, error: unknown): Error | undefined {
  if (!hasCode(error, "ENOSPC", "EDQUOT", "EFBIG")) return undefined;
  error.message = `${file}: cannot be written: ${error.message}`;
  return error;
}
