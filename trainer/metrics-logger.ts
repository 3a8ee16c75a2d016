// Trainer 0's log of its run's scalars, which go to TensorBoard's events and to the report.

import type { RunFolder } from "../checkpoint/index.js";
import { type Decisions, type Objective } from "../gradientmachine/index.js";
import type { RunEvent } from "../job/index.js";
import { isSolver } from "../optimizers/index.js";
import { EventFile, learningRateAt, scalarsOf, scalarsOfPass } from "../report/index.js";
import type { PassEvent, Scalars } from "../report/index.js";
import { type PhaseTimes } from "../util/index.js";
import type { Replica } from "./process.js";
import { ReportWriter } from "./report-writer.js";
import { type Steps, STEPS_BETWEEN_READS } from "./steps.js";

export class MetricsLogger {
  readonly #report: ReportWriter;
  /** When the speed was last taken. */
  #speedMark: { step: number; phases: PhaseTimes };
  #events?: EventFile;
  #hasWarned = false;
  #isClosed = false;

  /** The folder's metrics must have been cut back to the trainer's position. */
  static async open(folder: RunFolder, replica: Replica, steps: Steps): Promise<MetricsLogger> {
    const logger = new MetricsLogger(folder, replica, steps);
    await logger.#restore().catch(logger.#warn);
    const unsubscribe = replica.events.subscribe((event) => logger.#onEvent(event));
    replica.onClose(() => {
      unsubscribe();
      logger.#isClosed = true;
      return logger.#report.close();
    });
    return logger;
  }

  private constructor(
    private readonly folder: RunFolder,
    private readonly replica: Replica,
    private readonly steps: Steps,
  ) {
    this.#report = new ReportWriter(folder, replica, steps, this.#warn);
    this.#speedMark = { step: steps.position.step, phases: replica.phases.read() };
  }

  #onEvent(event: RunEvent): void {
    if (event.event === "start") {
      this.#report.start(event.hardware);
    } else if (event.event === "pass") {
      this.steps.takeRecentCost();
      const { job, initial } = this.replica;
      this.#log(event.step, [...scalarsOfPass(job.optimizer, event, initial.scheduleStart), ...this.#takeSpeed(event)]);
      this.#report.labelPredictions(`validation data, pass ${event.pass}`);
    } else if (event.event === "done") {
      this.#report.ending = { state: "finished", test: event.test, bestPass: event.bestPass };
      this.#log(event.step, scalarsOf("test", event.test));
      this.#report.labelPredictions("test data");
    } else if (event.event === "stopped") {
      this.#report.ending = { state: "stopped" };
      this.#append((file) => file.create());
    }
  }

  /** Takes the predictions of a validation or a test. The next event says which it was. */
  onPredictions(decisions: Decisions, head: Objective): void {
    this.#report.decisions.set(head, decisions);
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

  /** Rebuilds a resumed run's curves. Its last page may be behind its metrics. */
  async #restore(): Promise<void> {
    const { step, pass, batch } = this.steps.position;
    const { optimizer } = this.replica.job;
    const continues = pass + batch > 0;
    if (continues) await this.#report.restore();
    const lines = continues ? await this.folder.passLines() : [];
    this.#events = await EventFile.open(this.folder.path, step, continues);
    for (const line of lines) {
      const event = JSON.parse(line) as PassEvent;
      const scalars = scalarsOfPass(optimizer, event, this.replica.initial.scheduleStart);
      this.#report.plot(event.step, scalars);
      if (this.#events.isFirst) this.#events.write(event.step, scalars);
    }
  }

  /** Returns the rate of rows since the last call, without the time of checkpoints and tests. */
  #takeSpeed(pass?: PassEvent): Scalars {
    const { position, plan } = this.steps;
    const { phases } = this.replica;
    const { host, device, wire, waiting } = phases.since(this.#speedMark.phases);
    const steps = position.step - this.#speedMark.step;
    this.#speedMark = { step: position.step, phases: phases.read() };
    if (plan.isStream) return scalarsOf("train", { rowsPerSecond: pass && pass.rows! / pass.seconds });
    return scalarsOf("train", {
      rowsPerSecond: (1000 * steps * (plan.rows / plan.batches)) / (host + device + wire + waiting),
    });
  }

  #log(step: number, scalars: Scalars): void {
    if (this.#isClosed || scalars.length === 0) return;
    this.#report.plot(step, scalars);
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

  /** A run goes on without its log, and says so once. */
  readonly #warn = (error: unknown): void => {
    if (this.#hasWarned) return;
    this.#hasWarned = true;
    this.replica.events.note(`The report or TensorBoard's events are not up to date: ${(error as Error).message}`);
  };
}
