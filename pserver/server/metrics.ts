// A server's health and figures over plain HTTP, for probes and Prometheus. Nothing here changes the job or tells of its
// weights, data or addresses, so it asks for no token.

import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import type { ServerStatus, TrainerStatus } from "../../proto/index.js";
import { type Address, type Listener, listenFailed } from "../../rpc/index.js";
import type { RunningServer } from "./serve.js";

const MAX_CONNECTIONS = 256;
const IDLE_MS = 10_000;

type Labels = Readonly<Record<string, string | number>>;
type Reading = readonly [labels: Labels, value: number | undefined];

const STATES = ["WAITING", "LOADING", "TRAINING", "RECOVERING", "FAILED", "SERVING"];

/** A name that ends in _total is a counter's. A reading with no value is left out. */
function metricsOf(status: ServerStatus): [name: string, help: string, readings: readonly Reading[]][] {
  const { trainers, tables, slowest, isAsynchronous } = status;
  const one = (value: number): Reading[] => [[{}, value]];
  const ofTrainers = (read: (trainer: TrainerStatus) => number): Reading[] =>
    trainers.map((trainer) => [{ trainer: trainer.rank }, read(trainer)]);
  const ofTables = (key: "rows" | "bytes" | "evicted" | "refused"): Reading[] =>
    tables.map((table) => [{ table: table.name }, table[key]]);
  const ofSlowest = (key: "secondsPerStep" | "stepsBehind", applies: boolean): Reading[] =>
    slowest && applies ? [[{ trainer: slowest.trainer }, slowest[key]]] : [];
  return [
    [
      "state",
      "1 for the server's state",
      STATES.map((state) => [{ state: state.toLowerCase() }, +(state === status.state)]),
    ],
    ["missing", "1 for each trainer that is waited for", status.missing.map((trainer) => [{ trainer }, 1])],
    ["generation", "The id of the job's generation", one(status.generation)],
    ["recoveries_total", "The job's recoveries", one(status.recoveries)],
    ["trainers", "The trainers in the job", one(trainers.length)],
    ["step", "The steps applied so far", one(status.step)],
    ["steps_per_second", "The recent rate of steps", one(status.stepsPerSecond)],
    ["held_bytes", "The memory set aside for the job", one(status.bytesHeld)],
    ["received_bytes_total", "The bytes of the messages taken", one(status.bytesIn)],
    ["sent_bytes_total", "The bytes of the messages sent", one(status.bytesOut)],
    ["table_rows", "The rows in this shard of a table", ofTables("rows")],
    ["table_bytes", "The memory set aside for this shard of a table", ofTables("bytes")],
    ["table_evicted_total", "The rows that its full buckets have evicted", ofTables("evicted")],
    ["table_refused_total", "The new ids that its full buckets have not taken", ofTables("refused")],
    ["trainer_steps_total", "A trainer's steps in this generation", ofTrainers(({ steps }) => steps)],
    ["trainer_wait_seconds_total", "Its time spent waiting for others", ofTrainers(({ waitSeconds }) => waitSeconds)],
    [
      "slowest_seconds_per_step",
      "How far the slowest trainer lags in a step",
      ofSlowest("secondsPerStep", !isAsynchronous),
    ],
    ["slowest_steps_behind", "Its steps behind the fastest, under async", ofSlowest("stepsBehind", isAsynchronous)],
  ];
}

export async function serveMetrics(address: Address, server: RunningServer): Promise<Listener> {
  const { Counter, Gauge, Registry } = await import("prom-client");
  const scrape = async (): Promise<string> => {
    const registry = new Registry();
    for (const [name, help, readings] of metricsOf(await server.status())) {
      const known = readings.filter(([, value]) => value !== undefined);
      if (known.length === 0) continue;
      const options = { name: `scull_${name}`, help, labelNames: Object.keys(known[0][0]), registers: [registry] };
      const metric = name.endsWith("_total") ? new Counter(options) : new Gauge(options);
      for (const [labels, value] of known) metric.inc(labels, value);
    }
    return registry.metrics();
  };

  const http = createServer(({ method, url = "" }, response) => {
    const answer = (code: number, text: string, type = "text/plain"): void =>
      void response.writeHead(code, { "content-type": type }).end(text);
    const [path] = url.split("?");
    if (path !== "/healthz" && path !== "/metrics") return answer(404, "there are only /healthz and /metrics\n");
    if (method !== "GET" && method !== "HEAD") return answer(405, "only GET is allowed\n");
    if (path === "/healthz") return server.hasFailed() ? answer(503, "failed\n") : answer(200, "ok\n");
    scrape().then(
      (text) => answer(200, text, Registry.PROMETHEUS_CONTENT_TYPE),
      () => answer(500, "the figures could not be read\n"),
    );
  });
  http.setTimeout(IDLE_MS).maxConnections = MAX_CONNECTIONS;
  await once(http.listen(address.port, address.host), "listening").catch(listenFailed(address));
  return {
    address: { ...address, port: (http.address() as AddressInfo).port },
    close: () => http.close().closeAllConnections(),
  };
}
