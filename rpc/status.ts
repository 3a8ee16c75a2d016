// How errors cross the wire, as gRPC's statuses.

import { packageVersion, VERSION_RULE } from "./version.js";

/** The gRPC status codes that scull uses. */
export const Code = {
  OK: 0,
  CANCELLED: 1,
  INVALID_ARGUMENT: 3,
  DEADLINE_EXCEEDED: 4,
  NOT_FOUND: 5,
  RESOURCE_EXHAUSTED: 8,
  FAILED_PRECONDITION: 9,
  ABORTED: 10,
  UNIMPLEMENTED: 12,
  INTERNAL: 13,
  UNAVAILABLE: 14,
  DATA_LOSS: 15,
  UNAUTHENTICATED: 16,
} as const;

export interface Status {
  readonly code: number;
  readonly details: string;
}

export const CANCELLED: Status = { code: Code.CANCELLED, details: "the call was cancelled" };

export class StatusError extends Error implements Status {
  constructor(
    readonly code: number,
    readonly details: string,
  ) {
    super(details);
  }
}

/** A call that was refused and changed nothing. */
export class PreconditionError extends Error {
  override readonly name = "PreconditionError";
}

/** A process or a connection is gone. Nothing is wrong with the job, which may go on without it. */
export class PeerLostError extends Error {
  override readonly name = "PeerLostError";
}

/** An error may quote a request, and must fit in a header all the same. */
const MAX_DETAILS_LENGTH = 2000;

/** The status with which a handler's error reaches its caller. */
export function statusOf(error: unknown): Status {
  const details = (error as Error).message.slice(0, MAX_DETAILS_LENGTH).toWellFormed();
  if (error instanceof StatusError) return { code: error.code, details };
  if (error instanceof PreconditionError) return { code: Code.FAILED_PRECONDITION, details };
  return { code: error instanceof PeerLostError ? Code.DATA_LOSS : Code.ABORTED, details };
}

/** The inverse of `statusOf`. A status that no handler gave becomes an error that names `peer`. */
export function errorFrom(peer: string, error: unknown): Error {
  const { code, details } = error as Partial<Status>;
  if (details === undefined) return error as Error;
  if (code === Code.FAILED_PRECONDITION) return new PreconditionError(`${peer} refused: ${details}`);
  if (code === Code.UNAUTHENTICATED) return new PreconditionError(`cannot authenticate with ${peer}: ${details}`);
  if (code === Code.UNIMPLEMENTED)
    return new PreconditionError(
      `${peer} refused: it does not answer as scull ${packageVersion()} does (${details}); ${VERSION_RULE}`,
    );
  if (code === Code.ABORTED) return new Error(details);
  if (code === Code.DATA_LOSS) return new PeerLostError(details);
  if (code === Code.DEADLINE_EXCEEDED) return new PeerLostError(`${peer} did not answer in time`);
  return new PeerLostError(`${peer} was lost (${details})`);
}
