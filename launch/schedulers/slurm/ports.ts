// Ports that stay a job's own on a shared node, even while the process that listens on one is dead.

import { randomInt } from "node:crypto";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { createServer } from "node:net";

/** The range of ports, which lies below those of Linux's outgoing connections and of Kubernetes' services. */
const FIRST = 20_000;
const END = 30_000;

/** A free TCP port, which no other call on this machine returns until this process ends. */
export async function reservePort(from = randomInt(FIRST, END)): Promise<number> {
  for (let tried = 0; tried < END - FIRST; tried++) {
    const port = FIRST + ((from - FIRST + tried) % (END - FIRST));
    // The UDP port of the same number serves as the lock, since the system frees it however its holder ends.
    const lock = createSocket("udp4").unref();
    try {
      await once(lock.bind(port), "listening");
      const probe = createServer();
      await once(probe.listen(port, "0.0.0.0"), "listening");
      await once(probe.close(), "close");
      return port;
    } catch {
      lock.close();
    }
  }
  throw new Error(`no port from ${FIRST} to ${END - 1} is free`);
}
