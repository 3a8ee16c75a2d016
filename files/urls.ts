// Tells a URL from a path. As a path, s3://bucket/x would mean a folder named "s3:".

import { UsageError } from "./errors.js";

/** A scheme has two letters or more, which sets it apart from a Windows drive. */
export const isUrl = (path: string): boolean => /^[a-z][a-z\d+.-]+:\/\//i.test(path);

export const NOT_A_URL = "expected a path on this machine, not a URL (copy the files here, or mount their storage)";

export function refuseUrl(path: string): void {
  if (isUrl(path)) throw new UsageError(`${path}: ${NOT_A_URL}`);
}
