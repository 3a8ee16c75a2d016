// Says which of computing, the wire and the servers limits a cluster's step.

import type { Bottleneck } from "../job/index.js";
import type { PhaseTimes } from "../util/index.js";

/**
 * `serverMs` is how long the busiest server worked in a step. A trainer sees that only as time on the wire or at a
 * barrier, so it is taken out of those. What remains of the barriers is the other trainers' computing.
 */
export function findBottleneck({ host, device, wire, waiting }: PhaseTimes, serverMs: number): Bottleneck {
  const server = Math.min(serverMs, wire + waiting);
  const transfers = Math.max(0, wire - server);
  const ms = { compute: host + device + (wire + waiting - server - transfers), wire: transfers, server };
  const limit = (["compute", "wire", "server"] as const).reduce((most, part) => (ms[part] > ms[most] ? part : most));
  return { limit, ...ms };
}
