// The fixed limits on requests, which docs/serve.md states.

import { formatBytes, formatCount } from "../util/index.js";
import { RequestError } from "./errors.js";

export const MAX_ROWS = 10_000;
/** A value may nest 8 deep, within the levels of the request itself. */
export const MAX_JSON_NESTING = 12;
/** Lists and objects take far longer to make than their bytes suggest. */
export const MAX_LISTS = 2 ** 18;
export const MAX_ANSWER_VALUES = 2 ** 22;
export const MAX_WAITING_BYTES = 2 ** 28;
export const MAX_CONNECTIONS = 4096;
/** For a connection's handshake and first bytes, and for a request to arrive. */
export const RECEIVE_TIMEOUT_MS = 30_000;

const MAX_BROADCAST_BYTES = 2 ** 26;
/** What a column counts as in each row, besides its value. */
const COLUMN_BYTES = 32;

export function checkCount(count: number, max: number, what: string): void {
  if (count > max)
    throw new RequestError("too_large", `expected at most ${formatCount(max)} ${what}, found ${formatCount(count)}`);
}

/** For `columns` of `bytes` in all, which each of `rows` gets. */
export function checkBroadcast(columns: number, bytes: number, rows: number): void {
  const total = (bytes + COLUMN_BYTES * columns) * rows;
  if (rows === 1 || total <= MAX_BROADCAST_BYTES) return;
  throw new RequestError(
    "too_large",
    `the shared columns come to ${formatBytes(total)} over ${formatCount(rows)} rows, and the limit is ${formatBytes(MAX_BROADCAST_BYTES)}`,
  );
}
