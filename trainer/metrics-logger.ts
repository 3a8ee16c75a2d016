// Trainer 0's pictures of its run: TensorBoard's events as they come, and the report every few seconds.

import { basename, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { RunFolder } from "../checkpoint/index.js";
import { type Decisions, outlineOf } from "../gradientmachine/index.js";
import type { Report, RunEvent } from "../job/index.js";
import { isSolver, nameOfMethod } from "../optimizers/index.js";
import {
  classify,
  drawPage,
  EventFile,
  extend,
  learningRateAt,
  readSnapshot,
  scalarsOf,
  scalarsOfPass,
  VERSION,
} from "../report/index.js";
import type { Classification, PassEvent, Point, Scalars, Snapshot } from "../report/index.js";
import type { PhaseTimes } from "../util/index.js";
import type { Preparation } from "./preparation.js";
import { STEPS_BETWEEN_READS, type Trainer } from "./trainer.js";

/** The pause after drawing the page is this many times as long as that took, within these bounds. */
const PAUSE = { factor: 200, leastMs: 2000, mostMs: 60_000 };

export class Chronicle {
  readonly #curves = new Map<string, Point[]>();
  readonly #closing = new AbortController();
  readonly #outset: { step: number; phases: PhaseTimes };
  /** When the speed was last taken. */
  #mark: { step: number; phases: PhaseTimes };
  #events?: EventFile;
  #drawing?: Promise<void>;
  #hardware = "";
  #ending?: Pick<Snapshot, "state" | "test" | "bestPass">;
  #decisions?: Decisions;
  #classification?: Classification;
  /** Summing up may take a sort, so it waits until the page is drawn. */
  #classify?: () => Classification;
  #layers?: Snapshot["layers"];
  #hasComplained = false;

  /** The folder's metrics must have been cut back to the trainer's position. */
  static async open(
    folder: RunFolder,
    run: string,
    preparation: Preparation,
    trainer: Trainer,
    report: Report,
  ): Promise<Chronicle> {
    const chronicle = new Chronicle(folder, run, preparation, trainer, report);
    await chronicle.#recall().catch(chronicle.#complain);
    return chronicle;
  }

  private constructor(
    private readonly folder: RunFolder,
    private readonly run: string,
    private readonly preparation: Preparation,
    private readonly trainer: Trainer,
    private readonly report: Report,
  ) {
    this.#mark = this.#outset = { step: trainer.position.step, phases: trainer.phases.read() };
  }

  hear(event: RunEvent): void {
    if (event.event === "start") {
      this.#hardware = event.hardware;
      this.#drawing = this.#keepDrawing();
    } else if (event.event === "pass") {
      this.trainer.takeRecentCost();
      const { job, origin } = this.preparation;
      this.#log(event.step, [...scalarsOfPass(job.optimizer, event, origin.scheduleStart), ...this.#takeSpeed()]);
      this.#attribute(`validation data, pass ${event.pass}`);
    } else if (event.event === "done") {
      this.#ending = { state: "finished", test: event.test, bestPass: event.bestPass };
      this.#log(event.step, scalarsOf("test", event.test));
      this.#attribute("test data");
    } else if (event.event === "stopped") this.#ending = { state: "stopped" };
  }

  /** The next event tells which rows these were. */
  weigh(decisions: Decisions): void {
    this.#decisions = decisions;
  }

  /** A long pass has points within it, at the steps where the trainer reads its device anyway. */
  stepped(): void {
    const { position, plan, isPassOver } = this.trainer;
    const { optimizer } = this.preparation.job;
    const isDue = Math.floor(position.step / STEPS_BETWEEN_READS) > Math.floor(this.#mark.step / STEPS_BETWEEN_READS);
    if (!isDue || isPassOver || plan.batches < 2 * STEPS_BETWEEN_READS || isSolver(optimizer)) return;
    const { scheduleStart } = this.preparation.origin;
    const learningRate = learningRateAt(optimizer, { ...position, step: position.step - 1 }, scheduleStart);
    const recent = scalarsOf("train", { recentCost: this.trainer.takeRecentCost(), learningRate });
    this.#log(position.step, [...recent, ...this.#takeSpeed()]);
  }

  /** Resolves when the page is as the run has left it. */
  async close(): Promise<void> {
    this.#closing.abort();
    await this.#drawing;
  }

  /** The last page may be behind the metrics or ahead of the checkpoint, and an older folder has no page or events. */
  async #recall(): Promise<void> {
    const { step, pass, batch } = this.trainer.position;
    const { optimizer } = this.preparation.job;
    const continues = pass + batch > 0;
    const [earlier, lines] = continues
      ? [await readSnapshot(this.folder.reportFile), await this.folder.passLines()]
      : [undefined, []];
    for (const [tag, curve] of Object.entries(earlier?.run === this.run ? earlier.curves : {}))
      this.#curves.set(
        tag,
        curve.filter(([at]) => at <= step),
      );
    this.#events = await EventFile.open(this.folder.path, step, continues);
    for (const line of lines) {
      const event = JSON.parse(line) as PassEvent;
      const scalars = scalarsOfPass(optimizer, event, this.preparation.origin.scheduleStart);
      this.#plot(event.step, scalars);
      if (this.#events.isFirst) this.#events.write(event.step, scalars);
    }
  }

  /** That of the steps alone, without checkpoints and tests. */
  #takeSpeed(): Scalars {
    const { position, plan, phases } = this.trainer;
    const { host, device, wire, waiting } = phases.since(this.#mark.phases);
    const steps = position.step - this.#mark.step;
    this.#mark = { step: position.step, phases: phases.read() };
    return scalarsOf("train", {
      rowsPerSecond: (1000 * steps * (plan.rows / plan.batches)) / (host + device + wire + waiting),
    });
  }

  #log(step: number, scalars: Scalars): void {
    if (this.#closing.signal.aborted || scalars.length === 0) return;
    this.#plot(step, scalars);
    try {
      this.#events?.write(step, scalars);
    } catch (error) {
      // Nothing that follows a torn record could be read.
      this.#events = undefined;
      this.#complain(error);
    }
  }

  #plot(step: number, scalars: Scalars): void {
    for (const [tag, value] of scalars) {
      const curve = this.#curves.get(tag) ?? [];
      if (step > (curve.at(-1)?.[0] ?? -1)) this.#curves.set(tag, extend(curve, [step, value]));
    }
  }

  #attribute(source: string): void {
    const decisions = this.#decisions;
    const [{ size, classNames }] = this.preparation.network.objectives;
    if (decisions) this.#classify = () => classify(source, decisions, size, classNames);
    this.#decisions = undefined;
  }

  /** The first drawing is slow only because its code is new, so it does not count. */
  async #keepDrawing(): Promise<void> {
    const { signal } = this.#closing;
    await this.#draw();
    for (let drawingMs = 0, isLast = false; !isLast; drawingMs = await this.#draw()) {
      const pauseMs = Math.min(PAUSE.mostMs, Math.max(PAUSE.leastMs, PAUSE.factor * drawingMs));
      await sleep(pauseMs, undefined, { signal, ref: false }).catch(() => {});
      isLast = signal.aborted;
    }
  }

  /** Returns the milliseconds for which it kept the trainer from its steps. */
  async #draw(): Promise<number> {
    const began = performance.now();
    const saved = (async () => this.folder.saveReport(drawPage(this.#snapshot())))();
    const ms = performance.now() - began;
    await saved.catch(this.#complain);
    return ms;
  }

  #snapshot(): Snapshot {
    const { job, network } = this.preparation;
    const { position, plan, phases } = this.trainer;
    this.#classification = this.#classify?.() ?? this.#classification;
    this.#classify = undefined;
    return {
      version: VERSION,
      run: this.run,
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
      firstStep: this.#outset.step,
      phases: phases.since(this.#outset.phases),
      curves: Object.fromEntries(this.#curves),
      classification: this.#classification,
      layers: (this.#layers ??= outlineOf(network)),
    };
  }

  /** Pictures are not worth a run, so it goes on without them. */
  readonly #complain = (error: unknown): void => {
    if (this.#hasComplained) return;
    this.#hasComplained = true;
    this.report({
      event: "note",
      message: `The report or TensorBoard's events are not up to date: ${(error as Error).message}`,
    });
  };
}
