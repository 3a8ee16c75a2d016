// The memory of messages. A large one lies in shared memory, which any thread can read. That is always reused, since
// shared memory that is dropped stays until every thread that has seen it has collected its garbage.

import { ArrayPool, copyInto, isShared } from "../util/index.js";

const MIN_POOLED_BYTES = 1 << 14;
const ALIGNMENT = 64;

const pool = new ArrayPool();

/** A message ends on an aligned address, so a tensor that is its last field can be viewed in place. */
function allocate(length: number, isPooled: boolean): Uint8Array {
  const bytes = Math.ceil(length / ALIGNMENT) * ALIGNMENT;
  const { buffer } = isPooled ? pool.take(Uint32Array, bytes / 4) : Buffer.allocUnsafeSlow(bytes);
  return new Uint8Array(buffer, bytes - length, length);
}

/** The contents are whatever the last user left. */
export const allocateMessage = (length: number): Uint8Array => allocate(length, length >= MIN_POOLED_BYTES);

/** Only the thread that has allocated a message may release it. */
export function releaseMessage(message: Uint8Array): void {
  if (isShared(message)) pool.give(message);
}

/** Returns a message's bytes in memory that is not reused. */
export function keepMessage(message: Uint8Array): Uint8Array {
  if (!isShared(message)) return message;
  const copy = allocate(message.length, false);
  copyInto(copy, message);
  return copy;
}
