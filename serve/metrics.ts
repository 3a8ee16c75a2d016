// The server's figures, for Prometheus. They are counts and times, and tell nothing of rows or weights.

import { collectDefaultMetrics, Counter, exponentialBuckets, Gauge, Histogram, Registry } from "prom-client";
import type { Failure } from "./errors.js";

export type Protocol = "http" | "grpc";

/** What is read at each scrape. */
interface Readings {
  readonly step?: number;
  readonly waitingRows: number;
  readonly isReady: boolean;
}

export class Metrics {
  readonly contentType = Registry.PROMETHEUS_CONTENT_TYPE;
  readonly #registry = new Registry();
  readonly #requests = new Counter({
    ...this.#named("requests_total", "The requests for predictions, by how they ended"),
    labelNames: ["protocol", "status"],
  });
  readonly #seconds = new Histogram({
    ...this.#named("request_seconds", "The time from a request's last byte to its predictions"),
    buckets: [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10],
  });
  readonly #batchRows = new Histogram({
    ...this.#named("batch_rows", "The rows of each call of the model"),
    buckets: exponentialBuckets(1, 2, 11),
  });
  readonly #updates = new Counter(this.#named("updates_total", "The times that a newer model was put in place"));
  readonly #notes = new Counter(this.#named("notes_total", "The notes printed, such as that a delta is damaged"));
  readonly #step = new Gauge(this.#named("step", "The published step being served, or else 0"));
  readonly #waitingRows = new Gauge(this.#named("waiting_rows", "The rows that are queued or being computed"));
  readonly #ready = new Gauge(this.#named("ready", "1 until the server begins to stop"));

  constructor() {
    // Sampling the event loop's delay at the default of 10 ms would keep an idle server awake.
    collectDefaultMetrics({ register: this.#registry, eventLoopMonitoringPrecision: 100 });
  }

  /** `startMs` is by `performance.now`. */
  countAnswer(protocol: Protocol, startMs: number): void {
    this.#requests.inc({ protocol, status: "ok" });
    this.#seconds.observe((performance.now() - startMs) / 1000);
  }

  countFailure(protocol: Protocol, status: Failure): void {
    this.#requests.inc({ protocol, status });
  }

  countBatch(rows: number): void {
    this.#batchRows.observe(rows);
  }

  countEvent(event: "updated" | "note"): void {
    (event === "updated" ? this.#updates : this.#notes).inc();
  }

  scrape({ step = 0, waitingRows, isReady }: Readings): Promise<string> {
    this.#step.set(step);
    this.#waitingRows.set(waitingRows);
    this.#ready.set(Number(isReady));
    return this.#registry.metrics();
  }

  #named(name: string, help: string): { name: string; help: string; registers: Registry[] } {
    return { name: `scull_serve_${name}`, help, registers: [this.#registry] };
  }
}
