// TLS decrypts into new buffers, which V8 counts but does not hurry to free: after 64 MB of them it collects the whole
// heap, again and again, and that halves the speed of the wire. They die young, so a minor collection will do.

import { collectGarbage } from "../../util/index.js";

const BYTES_BETWEEN_COLLECTIONS = 1 << 22;

let received = 0;

export function countReceived(bytes: number): void {
  if ((received += bytes) < BYTES_BETWEEN_COLLECTIONS) return;
  received = 0;
  collectGarbage("minor");
}
