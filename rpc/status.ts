// How errors cross the wire, as gRPC's statuses.

/** Those of gRPC's codes that scull gives. */
export const Code = {
  OK: 0,
  CANCELLED: 1,
  DEADLINE_EXCEEDED: 4,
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

export class StatusError extends Error implements Status {
  constructor(
    readonly code: number,
    readonly details: string,
  ) {
    super(details);
  }
}

/** A call that was turned away and changed nothing. */
export class PreconditionError extends Error {
  override readonly name = "PreconditionError";
}

/** A process or a connection is gone. Nothing is wrong with the job, which may go on without it. */
export class PeerLostError extends Error {
  override readonly name = "PeerLostError";
}

/** Whether a call failed because its handler threw a `PreconditionError`. */
export const isPreconditionError = (error: unknown): boolean =>
  (error as Partial<Status> | undefined)?.code === Code.FAILED_PRECONDITION;

/** Whether a call failed because either side did not accept the other's credentials. */
export const isUnauthenticated = (error: unknown): boolean =>
  (error as Partial<Status> | undefined)?.code === Code.UNAUTHENTICATED;

/** An error may quote a request, and must fit in a header all the same. */
const MAX_DETAILS_LENGTH = 2000;

/** How a handler's error reaches its caller. */
export function statusOf(error: unknown): Status {
  const code =
    error instanceof StatusError ? error.code : error instanceof PeerLostError ? Code.DATA_LOSS : Code.ABORTED;
  const details = (error as Error).message.slice(0, MAX_DETAILS_LENGTH).toWellFormed();
  return { code: error instanceof PreconditionError ? Code.FAILED_PRECONDITION : code, details };
}

/** The error that a handler threw, or one that blames `peer` if the call never reached a handler's end. */
export function errorFrom(peer: string, error: unknown): Error {
  const { code, details } = error as Partial<Status>;
  if (details === undefined) return error as Error;
  if (isPreconditionError(error)) return new PreconditionError(`${peer} refused: ${details}`);
  if (isUnauthenticated(error)) return new PreconditionError(`cannot authenticate with ${peer}: ${details}`);
  if (code === Code.ABORTED) return new Error(details);
  if (code === Code.DATA_LOSS) return new PeerLostError(details);
  return new PeerLostError(
    `${peer} ${code === Code.DEADLINE_EXCEEDED ? "did not answer in time" : `was lost (${details})`}`,
  );
}
