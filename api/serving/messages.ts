// What a program and its model's process say to one another. Each request gets one reply, in order.

import type { LoadedModel, Prediction } from "./types.js";

export interface LoadRequest {
  readonly dir: string;
  /** Not yet checked, as in a `PredictRequest`. */
  readonly options: unknown;
}

export interface Loaded extends Pick<LoadedModel, "columns" | "classes" | "device"> {
  /** The most rows in a request. */
  readonly batchRows: number;
  readonly maxWaitingCalls: number;
  readonly timeoutMs: number;
}

export interface PredictRequest {
  readonly rows: readonly object[];
  /** The number of the call's rows before these. */
  readonly first: number;
  readonly options: unknown;
}

export interface Request {
  readonly id: number;
  /** When the caller stops waiting, by `now`. */
  readonly deadline: number;
  /** A `LoadRequest` or a `PredictRequest` from `v8.serialize`, so that it can be sent again as it was. */
  readonly body: Uint8Array;
}

export type Reply = { readonly id: number } & (
  { readonly result: Loaded | Prediction[] } | { readonly fault: string; readonly kind: "usage" | "late" | "other" }
);

/** The process sends this unasked, when it holds memory that only its end can give back. */
export const REPLACE_ME = "replace";

export const noAnswerWithin = (timeoutMs: number): string => `the model gave no answer within ${timeoutMs} ms`;

/** Milliseconds on a clock that all the machine's processes share, and that nobody sets. */
export const now = (): number => Number(process.hrtime.bigint()) / 1e6;
