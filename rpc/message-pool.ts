// The memory of messages. A large one lies in shared memory that is reused: any thread can read it, and it costs no page faults.

import { copyInto, isShared } from "../util/index.js";

/** A piece of a tensor, and its message's other fields. */
const BUFFER_BYTES = (1 << 20) + (1 << 12);
const MIN_POOLED_BYTES = 1 << 14;
const MAX_FREE_BUFFERS = 64;
const ALIGNMENT = 64;

const free: SharedArrayBuffer[] = [];

/** A message ends on an aligned address, so a tensor that is its last field can be viewed in place. */
function atEndOf(length: number, allocate: (bytes: number) => ArrayBufferLike): Uint8Array {
  const bytes = Math.ceil(length / ALIGNMENT) * ALIGNMENT;
  return new Uint8Array(allocate(bytes), bytes - length, length);
}

const allocatePrivate = (bytes: number): ArrayBufferLike => Buffer.allocUnsafeSlow(bytes).buffer;

/** The contents are whatever the last user left. */
export function allocateMessage(length: number): Uint8Array {
  if (length < MIN_POOLED_BYTES || length > BUFFER_BYTES) return atEndOf(length, allocatePrivate);
  return atEndOf(length, () => free.pop() ?? new SharedArrayBuffer(BUFFER_BYTES));
}

/** Only the thread that has allocated a message may release it. */
export function releaseMessage(message: Uint8Array): void {
  if (isShared(message) && free.length < MAX_FREE_BUFFERS) free.push(message.buffer as SharedArrayBuffer);
}

/** Returns a message's bytes in memory that is not reused. */
export function keepMessage(message: Uint8Array): Uint8Array {
  if (!isShared(message)) return message;
  const copy = atEndOf(message.length, allocatePrivate);
  copyInto(copy, message);
  return copy;
}
