// Trainer 0's log of its run: TensorBoard's events as they come, and the HTML report every few seconds.

import { basename, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { RunFolder } from "../checkpoint/index.js";
import { type Decisions, outlineOf } from "../gradientmachine/index.js";
import type { RunEvent } from "../job/index.js";
import { isSolver, nameOfMethod } from "../optimizers/index.js";
import {
  addPoint,
  drawPage,
  EventFile,
  learningRateAt,
  readSnapshot,
  scalarsOf,
  scalarsOfPass,
  SNAPSHOT_VERSION,
  summarizeDecisions,
} from "../report/index.js";
import type { Classification, PassEvent, Point, ReportSnapshot, Scalars } from "../report/index.js";
import { type PhaseTimes, withTimeout } from "../util/index.js";
import { DRAIN_TIMEOUT_MS } from "./failures.js";
import type { Replica } from "./process.js";
import { type Steps, STEPS_BETWEEN_READS } from "./steps.js";

/** The pause after drawing the page is this many times as long as that took, within these bounds. */
const PAUSE = { factor: 200, minMs: 2000, maxMs: 60_000 };

export class MetricsLogger {
  readonly #curves = new Map<string, Point[]>();
  readonly #closing = new AbortController();
  readonly #start: { step: number; phases: PhaseTimes };
  /** When the speed was last taken. */
  #speedMark: { step: number; phases: PhaseTimes };
  #events?: EventFile;
  #drawing?: Promise<void>;
  #hardware = "";
  #ending?: Pick<ReportSnapshot, "state" | "test" | "bestPass">;
  #decisions?: Decisions;
  #classification?: Classification;
  /** The summary may need a sort, so it waits until the page is drawn. */
  #summarizeDecisions?: () => Classification;
  #layers?: ReportSnapshot["layers"];
  #hasWarned = false;

  /** The folder's metrics must have been cut back to the trainer's position. */
  static async open(folder: RunFolder, replica: Replica, steps: Steps): Promise<MetricsLogger> {
    const logger = new MetricsLogger(folder, replica, steps);
    await logger.#restore().catch(logger.#warn);
    const unsubscribe = replica.events.subscribe((event) => logger.#onEvent(event));
    replica.onClose(async () => {
      unsubscribe();
      logger.#closing.abort();
      await withTimeout(Promise.allSettled([logger.#drawing]), DRAIN_TIMEOUT_MS);
    });
    return logger;
  }

  private constructor(
    private readonly folder: RunFolder,
    private readonly replica: Replica,
    private readonly steps: Steps,
  ) {
    this.#speedMark = this.#start = { step: steps.position.step, phases: replica.phases.read() };
  }

  #onEvent(event: RunEvent): void {
    if (event.event === "start") {
      this.#hardware = event.hardware;
      this.#drawing = this.#keepDrawing();
    } else if (event.event === "pass") {
      this.steps.takeRecentCost();
      const { job, initial } = this.replica;
      this.#log(event.step, [...scalarsOfPass(job.optimizer, event, initial.scheduleStart), ...this.#takeSpeed()]);
      this.#labelPredictions(`validation data, pass ${event.pass}`);
    } else if (event.event === "done") {
      this.#ending = { state: "finished", test: event.test, bestPass: event.bestPass };
      this.#log(event.step, scalarsOf("test", event.test));
      this.#labelPredictions("test data");
    } else if (event.event === "stopped") {
      this.#ending = { state: "stopped" };
      this.#append((file) => file.create());
    }
  }

  /** Takes the predictions of a validation or a test. The next event says which it was. */
  onPredictions(decisions: Decisions): void {
    this.#decisions = decisions;
  }

  /** A long pass has points within it, at the steps where the trainer reads its device anyway. */
  onStep(): void {
    const { position, plan, isPassOver } = this.steps;
    const { optimizer } = this.replica.job;
    const isDue =
      Math.floor(position.step / STEPS_BETWEEN_READS) > Math.floor(this.#speedMark.step / STEPS_BETWEEN_READS);
    if (!isDue || isPassOver || plan.batches < 2 * STEPS_BETWEEN_READS || isSolver(optimizer)) return;
    const { scheduleStart } = this.replica.initial;
    const learningRate = learningRateAt(optimizer, { ...position, step: position.step - 1 }, scheduleStart);
    const recent = scalarsOf("train", { recentCost: this.steps.takeRecentCost(), learningRate });
    this.#log(position.step, [...recent, ...this.#takeSpeed()]);
  }

  /** Rebuilds a resumed run's curves. The last page may be behind the metrics or ahead of the checkpoint, or missing. */
  async #restore(): Promise<void> {
    const { step, pass, batch } = this.steps.position;
    const { optimizer } = this.replica.job;
    const continues = pass + batch > 0;
    const [earlier, lines] = continues
      ? [await readSnapshot(this.folder.reportFile), await this.folder.passLines()]
      : [undefined, []];
    for (const [tag, curve] of Object.entries(earlier?.run === this.replica.runId ? earlier.curves : {}))
      this.#curves.set(
        tag,
        curve.filter(([at]) => at <= step),
      );
    this.#events = await EventFile.open(this.folder.path, step, continues);
    for (const line of lines) {
      const event = JSON.parse(line) as PassEvent;
      const scalars = scalarsOfPass(optimizer, event, this.replica.initial.scheduleStart);
      this.#plot(event.step, scalars);
      if (this.#events.isFirst) this.#events.write(event.step, scalars);
    }
  }

  /** Returns the rate of rows since the last call, without the time of checkpoints and tests. */
  #takeSpeed(): Scalars {
    const { position, plan } = this.steps;
    const { phases } = this.replica;
    const { host, device, wire, waiting } = phases.since(this.#speedMark.phases);
    const steps = position.step - this.#speedMark.step;
    this.#speedMark = { step: position.step, phases: phases.read() };
    return scalarsOf("train", {
      rowsPerSecond: (1000 * steps * (plan.rows / plan.batches)) / (host + device + wire + waiting),
    });
  }

  #log(step: number, scalars: Scalars): void {
    if (this.#closing.signal.aborted || scalars.length === 0) return;
    this.#plot(step, scalars);
    this.#append((file) => file.write(step, scalars));
  }

  #append(write: (file: EventFile) => void): void {
    try {
      if (this.#events) write(this.#events);
    } catch (error) {
      // Nothing that follows a torn record could be read.
      this.#events = undefined;
      this.#warn(error);
    }
  }

  #plot(step: number, scalars: Scalars): void {
    for (const [tag, value] of scalars) {
      const curve = this.#curves.get(tag) ?? [];
      if (step > (curve.at(-1)?.[0] ?? -1)) this.#curves.set(tag, addPoint(curve, [step, value]));
    }
  }

  #labelPredictions(source: string): void {
    const decisions = this.#decisions;
    const [{ size, classNames }] = this.replica.network.objectives;
    if (decisions) this.#summarizeDecisions = () => summarizeDecisions(source, decisions, size, classNames);
    this.#decisions = undefined;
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
    await saved.catch(this.#warn);
    return ms;
  }

  #snapshot(): ReportSnapshot {
    const { job, network, phases } = this.replica;
    const { position, plan } = this.steps;
    this.#classification = this.#summarizeDecisions?.() ?? this.#classification;
    this.#summarizeDecisions = undefined;
    return {
      version: SNAPSHOT_VERSION,
      run: this.replica.runId,
      name: basename(resolve(this.folder.path)),
      state: "training",
      ...this.#ending,
      writtenMs: Date.now(),
      hardware: this.#hardware,
      trainers: job.cluster.trainers,
      optimizer: nameOfMethod(job.optimizer),
      rows: plan.rows,
      passes: job.train.passes,
      pass: position.pass,
      step: position.step,
      firstStep: this.#start.step,
      phases: phases.since(this.#start.phases),
      curves: Object.fromEntries(this.#curves),
      classification: this.#classification,
      layers: (this.#layers ??= outlineOf(network)),
    };
  }

  /** A run goes on without its log, and says so once. */
  readonly #warn = (error: unknown): void => {
    if (this.#hasWarned) return;
    this.#hasWarned = true;
    this.replica.events.note(`The report or TensorBoard's events are not up to date: ${(error as Error).message}`);
  };
}
