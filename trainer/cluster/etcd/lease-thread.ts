// Refreshes an etcd lease from a thread of its own, so that a process which is busy keeps its keys.

import { workerData } from "node:worker_threads";
import { clientOf } from "./client.js";

const { url, id, seconds } = workerData as { url: string; id: string; seconds: number };
const { leaseClient } = clientOf(url);
const intervalMs = (1000 * seconds) / 4;

/** One stream for each refresh, so that none outlasts an absence of etcd. A lease that has expired is the owner's to grant again. */
async function refresh(): Promise<void> {
  const stream = await leaseClient.leaseKeepAlive({ deadline: Date.now() + 4 * intervalMs });
  stream.on("error", () => {}).on("data", () => stream.end());
  stream.write({ ID: id });
}

const tryRefresh = (): void => void refresh().catch(() => {});
tryRefresh();
setInterval(tryRefresh, intervalMs);
