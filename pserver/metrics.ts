// A server's health and figures over plain HTTP, for probes and Prometheus. Nothing here changes the job or tells of its
// weights, data or addresses, so it asks for no token.

import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { type Address, formatAddress, type Listener } from "../rpc/index.js";
import type { RunningServer } from "./server.js";

const MAX_CONNECTIONS = 256;
const IDLE_MS = 10_000;

export async function serveMetrics(address: Address, server: Pick<RunningServer, "status">): Promise<Listener> {
  const { Gauge, Registry } = await import("prom-client");
  const registry = new Registry();
  const step = new Gauge({ name: "scull_step", help: "The steps applied so far", registers: [registry] });

  const http = createServer(async ({ method, url = "" }, response) => {
    const answer = (code: number, text: string, type = "text/plain"): void =>
      void response.writeHead(code, { "content-type": type }).end(text);
    const [[path], status] = [url.split("?"), server.status()];
    if (path !== "/healthz" && path !== "/metrics") return answer(404, "there are only /healthz and /metrics\n");
    if (method !== "GET" && method !== "HEAD") return answer(405, "only GET is allowed\n");
    if (path === "/healthz") return status.hasFailed ? answer(503, "failed\n") : answer(200, "ok\n");
    step.set(status.step);
    answer(200, await registry.metrics(), registry.contentType);
  });
  http.setTimeout(IDLE_MS).maxConnections = MAX_CONNECTIONS;
  await once(http.listen(address.port, address.host), "listening").catch((error: Error) => {
    throw new Error(`cannot listen on ${formatAddress(address)}: ${error.message}`, { cause: error });
  });
  return {
    address: { ...address, port: (http.address() as AddressInfo).port },
    close: () => http.close().closeAllConnections(),
  };
}
