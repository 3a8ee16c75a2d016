// Keeps a run's HTML report up to date: it collects the curves and predictions, and draws the page every few seconds.

import { basename, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { RunFolder } from "../checkpoint/index.js";
import { type Decisions, type Objective, outlineOf } from "../gradientmachine/index.js";
import { passesOf } from "../job/index.js";
import { nameOfMethod } from "../optimizers/index.js";
import {
  addPoint,
  type HeadSummary,
  drawPage,
  type Point,
  readSnapshot,
  type ReportSnapshot,
  type Scalars,
  SNAPSHOT_VERSION,
  summarizeDecisions,
  summarizeEstimates,
} from "../report/index.js";
import { type PhaseTimes, withTimeout } from "../util/index.js";
import { DRAIN_TIMEOUT_MS } from "./failures.js";
import type { Replica } from "./process.js";
import { Steps } from "./steps.js";

/** The pause after drawing the page is this many times as long as that took, within these bounds. */
const PAUSE = { factor: 200, minMs: 2000, maxMs: 60_000 };

export class ReportWriter {
  /** How the run has ended, once it has. */
  ending?: Pick<ReportSnapshot, "state" | "test" | "bestPass">;
  /** Each head's predictions in the last validation or test, until `labelPredictions` says which it was. */
  readonly decisions = new Map<Objective, Decisions>();
  readonly #curves = new Map<string, Point[]>();
  readonly #closing = new AbortController();
  readonly #start: { step: number; phases: PhaseTimes };
  #drawing?: Promise<void>;
  #hardware = "";
  #heads: HeadSummary[] = [];
  /** The summary may need a sort, so it waits until the page is drawn. */
  #summarizeDecisions?: () => HeadSummary[];
  #layers?: ReportSnapshot["layers"];

  constructor(
    private readonly folder: RunFolder,
    private readonly replica: Replica,
    private readonly steps: Steps,
    private readonly onError: (error: unknown) => void,
  ) {
    this.#start = { step: steps.position.step, phases: replica.phases.read() };
  }

  /** Takes a resumed run's curves from its last page, which may be ahead of the checkpoint, or missing. */
  async restore(): Promise<void> {
    const earlier = await readSnapshot(this.folder.reportFile);
    for (const [tag, curve] of Object.entries(earlier?.run === this.replica.runId ? earlier.curves : {}))
      this.#curves.set(
        tag,
        curve.filter(([step]) => step <= this.#start.step),
      );
  }

  start(hardware: string): void {
    this.#hardware = hardware;
    this.#drawing = this.#keepDrawing();
  }

  /** Draws the page once more. */
  async close(): Promise<void> {
    this.#closing.abort();
    await withTimeout(Promise.allSettled([this.#drawing]), DRAIN_TIMEOUT_MS);
  }

  plot(step: number, scalars: Scalars): void {
    for (const [tag, value] of scalars) {
      const curve = this.#curves.get(tag) ?? [];
      if (step > (curve.at(-1)?.[0] ?? -1)) this.#curves.set(tag, addPoint(curve, [step, value]));
    }
  }

  labelPredictions(source: string): void {
    const all = [...this.decisions];
    const summarize = ([{ name, label, size, classNames }, decisions]: (typeof all)[number]): HeadSummary => {
      const title = this.replica.network.heads.length > 1 ? `${name}, ${source}` : source;
      return label.type === "class"
        ? { classification: summarizeDecisions(title, decisions, size, classNames) }
        : { regression: summarizeEstimates(title, decisions) };
    };
    if (all.length > 0) this.#summarizeDecisions = () => all.map(summarize);
    this.decisions.clear();
  }

  /** The first drawing is slow only because its code is new, so it does not count. */
  async #keepDrawing(): Promise<void> {
    const { signal } = this.#closing;
    await this.#draw();
    for (let drawingMs = 0, isLast = false; !isLast; drawingMs = await this.#draw()) {
      const pauseMs = Math.min(PAUSE.maxMs, Math.max(PAUSE.minMs, PAUSE.factor * drawingMs));
      await sleep(pauseMs, undefined, { signal, ref: false }).catch(() => {});
      isLast = signal.aborted;
    }
  }

  /** Returns the milliseconds for which it kept the trainer from its steps. */
  async #draw(): Promise<number> {
    const began = performance.now();
    const saved = (async () => this.folder.saveReport(drawPage(this.#snapshot())))();
    const ms = performance.now() - began;
    await saved.catch(this.onError);
    return ms;
  }

  #snapshot(): ReportSnapshot {
    const { job, network, phases, request, events } = this.replica;
    const { position, plan } = this.steps;
    this.#heads = this.#summarizeDecisions?.() ?? this.#heads;
    this.#summarizeDecisions = undefined;
    return {
      version: SNAPSHOT_VERSION,
      run: this.replica.runId,
      name: basename(resolve(this.folder.path)),
      state: "training",
      ...this.ending,
      warnings: [...new Set([...(request.launcher?.warnings ?? []), ...events.warnings])],
      writtenMs: Date.now(),
      hardware: this.#hardware,
      trainers: job.cluster.trainers,
      optimizer: nameOfMethod(job.optimizer),
      rows: plan.rows,
      passes: passesOf(job),
      pass: position.pass,
      step: position.step,
      firstStep: this.#start.step,
      phases: phases.since(this.#start.phases),
      curves: Object.fromEntries(this.#curves),
      heads: this.#heads,
      layers: (this.#layers ??= outlineOf(network)),
    };
  }
}
