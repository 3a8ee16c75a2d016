// The metadata of every call, which is the caller's version and token, and the listener's check of it.

import { createHash, timingSafeEqual } from "node:crypto";
import type { Address, Credentials } from "./address.js";
import { Code, PreconditionError, type Status, statusOf } from "./status.js";
import { packageVersion, VERSION_RULE } from "./version.js";

const VERSION_KEY = "scull-version";
/** `scull status` is no part of the job, so it may be of any version. */
const STATUS_PATH = "/scull.v1.ParameterServer/Status";

export function callMetadata({ credentials }: Address): Record<string, string> {
  return {
    [VERSION_KEY]: packageVersion(),
    ...(credentials?.token && { authorization: `Bearer ${credentials.token}` }),
  };
}

/** Digests have one length, so the time of a comparison reveals nothing of the token, not even its size. */
const digest = (text: string): Buffer => createHash("sha256").update(text).digest();

/** Returns the status with which to refuse a call, if any. A call with no version, such as grpcurl's, is served. */
export function checkCall(
  { tls, token }: Credentials = {},
  isEncrypted: boolean,
  path: string,
  { authorization, [VERSION_KEY]: version = packageVersion() }: Readonly<Record<string, unknown>>,
): Status | undefined {
  const unauthenticated = (details: string): Status => ({ code: Code.UNAUTHENTICATED, details });
  if (tls && !isEncrypted) return unauthenticated("it needs TLS, and the call came without");
  if (token) {
    const [, given] = /^Bearer +(\S+)$/i.exec(String(authorization)) ?? [];
    if (!given) return unauthenticated("it needs a token, and the call has none");
    if (!timingSafeEqual(digest(given), digest(token))) return unauthenticated("the token is wrong");
  }
  if (version === packageVersion() || path === STATUS_PATH) return undefined;
  return statusOf(
    new PreconditionError(`it runs scull ${packageVersion()}, and the caller ${version as string}; ${VERSION_RULE}`),
  );
}

/** A caller that sends no version would take UNIMPLEMENTED for a lost peer, and retry. */
export const unknownMethod = (path: string): Error =>
  new PreconditionError(`it runs scull ${packageVersion()}, and does not serve ${path}; ${VERSION_RULE}`);
