// Parameter servers on this machine for a served model's tables. They end with the process that starts them.

import { range } from "../../compute/index.js";
import { type Address, DEFAULT_LEASE_SECONDS } from "../../rpc/index.js";
import { Child, createLoopbackAddress } from "./child.js";

/** For a server to listen, and then for the model to call it. */
const TIMEOUT_SECONDS = 120;

/** Resolves once all listen. Their addresses carry a new token. */
export function startModelServers(count: number): Promise<Address[]> {
  const address = createLoopbackAddress();
  const limits = { timeoutSeconds: TIMEOUT_SECONDS, leaseSeconds: DEFAULT_LEASE_SECONDS };
  const servers = range(count).map((index) => new Child("pserver", index, limits.leaseSeconds));
  // A server ends by itself once its channel to this process closes, unless it has frozen.
  process.once("exit", () => servers.forEach((server) => server.kill()));
  const listening = servers.map((server) =>
    Promise.race([
      server.serve({ kind: "serve", address, device: "cpu", threads: 1, wirePorts: [], ...limits }),
      server.ended.then((failure) => Promise.reject(failure?.error ?? new Error("a pserver ended as it started"))),
    ]),
  );
  return Promise.all(listening);
}
