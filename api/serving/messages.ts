// The messages between a program and its model's process. Each request gets one reply, in order.

import { BusyError } from "../errors.js";
import type { LoadedModel, ModelEvent } from "./types.js";

export interface LoadRequest {
  readonly dir: string;
  /** The model's process checks these, and those of a `PredictRequest`. */
  readonly options: unknown;
  /** The sequence number of the last delta to apply, so that a restarted process loads the same state. */
  readonly upTo?: number;
}

/** The reply to a `LoadRequest`. */
export interface ModelInfo extends Pick<LoadedModel, "columns" | "classes" | "heads" | "device" | "step"> {
  /** The sequence number of a published model. */
  readonly sequence?: number;
  /** The optional columns, which the model otherwise fills in by a join. */
  readonly joinedColumns: readonly string[];
  /** The maximum rows in a request. */
  readonly batchRows: number;
  readonly maxWaitingCalls: number;
  readonly timeoutMs: number;
}

export interface PredictRequest {
  readonly rows: readonly object[];
  /** The number of the call's rows before these. */
  readonly first: number;
  readonly options: unknown;
  /** Whether the text of the one row is wanted as it grows. */
  readonly isStreamed?: boolean;
}

/** What a text has gained in one step, which may be nothing, and the text's length before that. */
export interface TextPiece {
  readonly offset: number;
  readonly text: string;
}

/** The process sends these before its reply to the request whose id is `pieceOf`. */
export interface PieceMessage extends TextPiece {
  readonly pieceOf: number;
}

/** Asks the process to stop the request of this id, which then fails. */
export interface CancelMessage {
  readonly cancel: number;
}

export interface Request {
  readonly id: number;
  /** When the caller stops waiting, by `now`. */
  readonly deadline: number;
  /** A `LoadRequest` or a `PredictRequest` from `v8.serialize`, so that a retry sends the same bytes. */
  readonly body: Uint8Array;
}

/** A process's request to be replaced: it holds memory that only its exit can free, or its folder has a new model. */
export const REPLACE_ME = "replace";

/** A message from the process that answers no request. */
export type Notice = typeof REPLACE_ME | ModelEvent;

export const timeoutError = (timeoutMs: number): BusyError =>
  new BusyError(`the model gave no answer within ${timeoutMs} ms`);

/** Milliseconds on a monotonic clock that all the machine's processes share. */
export const now = (): number => Number(process.hrtime.bigint()) / 1e6;
