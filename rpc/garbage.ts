// Node reads a socket into new buffers, which V8 counts but does not hurry to free: after 64 MB of them it collects the
// whole heap, again and again, and that halves the speed of the wire. They die young, so a minor collection will do.

import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

const BYTES_BETWEEN_COLLECTIONS = 1 << 22;

let collect: ((options: { type: "minor" }) => void) | undefined;
let received = 0;

export function noteReceived(bytes: number): void {
  if ((received += bytes) < BYTES_BETWEEN_COLLECTIONS) return;
  received = 0;
  // The flag gives the function to new contexts. It is the whole process's, so another thread may clear it meanwhile.
  while (!collect) {
    setFlagsFromString("--expose-gc");
    collect = runInNewContext("globalThis.gc") as typeof collect;
    setFlagsFromString("--no-expose-gc");
  }
  collect({ type: "minor" });
}
