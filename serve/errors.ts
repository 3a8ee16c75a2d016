// Why a request fails, and the status that says so in HTTP and in gRPC.

import { BusyError, UsageError } from "../api/index.js";
import { Code } from "../rpc/index.js";

/** By the name under which the metrics count them. */
export const STATUSES = {
  invalid: { http: 400, grpc: Code.INVALID_ARGUMENT },
  unauthenticated: { http: 401, grpc: Code.UNAUTHENTICATED },
  not_found: { http: 404, grpc: Code.NOT_FOUND },
  too_large: { http: 413, grpc: Code.RESOURCE_EXHAUSTED },
  failed: { http: 500, grpc: Code.INTERNAL },
  overloaded: { http: 503, grpc: Code.UNAVAILABLE },
} as const;

export type Failure = keyof typeof STATUSES;

export class RequestError extends Error {
  constructor(
    readonly failure: Failure,
    message: string,
  ) {
    super(message);
  }
}

export function failureOf(error: unknown): Failure {
  if (error instanceof RequestError) return error.failure;
  if (error instanceof UsageError) return "invalid";
  return error instanceof BusyError ? "overloaded" : "failed";
}

/** A caller's value for a message: quoted, and short enough for a gRPC trailer. */
export function quote(value: unknown): string {
  const text = JSON.stringify(value) ?? "nothing";
  return text.length > 60 ? `${text.slice(0, 59)}…` : text;
}
