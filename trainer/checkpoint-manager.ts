// Trainer 0's record of a training run, in the run's folder: checkpoints, the best pass, and at the end the tested model.

import type { Facts, RunFolder } from "../checkpoint/index.js";
import type { Dataset } from "../data/index.js";
import type { TensorSource } from "../files/index.js";
import type { GradientMachine, Scores } from "../gradientmachine/index.js";
import { loadModel, overflow, testFilesOf } from "../inference/index.js";
import type { Report } from "../job/index.js";
import { stepRuleOf } from "../optimizers/index.js";
import { LocalTables } from "../pserver/index.js";
import { AveragedStatistics } from "./averaged.js";
import { Checkpointer } from "./checkpoint-writer.js";
import type { Keeper } from "./keeper.js";
import type { PassLoop } from "./passes.js";
import type { Preparation } from "./preparation.js";
import type { Trainer } from "./trainer.js";
import { Validation } from "./validation.js";

/** What is being trained, and the ways to read and score it. */
export interface Subject {
  readonly machine: GradientMachine;
  readonly trainer: Trainer;
  readonly keeper: Keeper;
  readonly score: (rows: Dataset) => Promise<Scores>;
}

/** What all the checkpoints of a run have in common. */
type Identity = Pick<Facts<"checkpoint">, "run" | "digest" | "slices">;

export class Recorder {
  readonly #checkpointer: Checkpointer;
  readonly #validation?: Validation;
  readonly #averaged?: AveragedStatistics;

  /** The origin's tensors must still be open. */
  static async open(
    folder: RunFolder,
    preparation: Preparation,
    subject: Subject,
    identity: Identity,
    report: Report,
  ): Promise<Recorder> {
    const recorder = new Recorder(folder, preparation, subject, identity, report);
    await recorder.#validation?.resume(preparation.origin);
    return recorder;
  }

  private constructor(
    private readonly folder: RunFolder,
    private readonly preparation: Preparation,
    private readonly subject: Subject,
    private readonly identity: Identity,
    private readonly report: Report,
  ) {
    const { job, data, network, origin } = preparation;
    const isLast = origin.run !== undefined && origin.file === folder.fileOf("checkpoint");
    this.#checkpointer = new Checkpointer(folder, report, isLast ? origin.position.step : undefined);
    this.#validation = data.validation && new Validation(job, data.validation, network, subject.score);
    if (stepRuleOf(job.optimizer).average && network.running.length > 0)
      this.#averaged = new AveragedStatistics(
        subject.machine,
        data.train,
        subject.trainer.plan.capacity,
        job.train.seed,
      );
  }

  /** From here on there is always a checkpoint to resume from, and it is this run's. No trainer differs from it yet. */
  async begin(isResumed: boolean): Promise<void> {
    if (!isResumed) await this.checkpoint(0, []);
    await this.flush();
    await this.folder.begin(this.#facts.job, this.subject.trainer.position.pass);
    await this.folder.recordBadRows(this.preparation.data.badRows);
  }

  /** Nothing, if the job has no validation data. */
  get judging(): Pick<PassLoop, "validate" | "best"> | undefined {
    const { trainer, keeper } = this.subject;
    const validation = this.#validation;
    if (!validation) return undefined;
    const validate = async (): Promise<Scores> => {
      await trainer.updater.apply();
      const restoreStatistics = await this.#averaged?.apply(trainer.position.pass);
      const scores = await validation.judge(trainer.position.pass, () => keeper.tensors("model", trainer.position));
      restoreStatistics?.();
      await trainer.updater.restore();
      return scores;
    };
    return { validate, best: () => validation.best };
  }

  /** `own` is the state in which the trainers differ. */
  async checkpoint(passCost: number, own: readonly TensorSource[]): Promise<void> {
    const { trainer, keeper } = this.subject;
    const { position, updater } = trainer;
    const lossScale = await trainer.lossScale();
    const facts = {
      ...this.#facts,
      ...this.identity,
      position,
      earlierSteps: this.preparation.origin.earlierSteps,
      scheduleStart: this.preparation.origin.scheduleStart,
      rowSpan: this.preparation.origin.rowSpan,
      passCost,
      lossScale,
      best: this.#validation?.best,
      solver: updater.progress && { isConverged: updater.progress.isConverged, search: updater.progress.search },
    };
    const tensors = await keeper.tensors("checkpoint", position);
    await this.#checkpointer.write(facts, [...tensors, ...own, ...(this.#validation?.tensors ?? [])]);
  }

  /** Resolves when the last checkpoint is on disk. */
  flush(): Promise<void> {
    return this.#checkpointer.flush();
  }

  /** Throws if a checkpoint could not be written. */
  check(): void {
    this.#checkpointer.check();
  }

  /** The servers are still there, since they may hold tables. */
  async conclude(): Promise<void> {
    const { folder, report, subject } = this;
    const { machine, trainer, keeper, score } = subject;
    const { job, network, data } = this.preparation;
    const { position, updater } = trainer;
    const best = this.#validation?.best;
    for (const { name } of network.tables) report({ event: "table", name, shards: await updater.tables.usage(name) });
    for (const message of this.#validation?.notes ?? []) report({ event: "note", message });
    await trainer.phases.during("checkpoint", async () => {
      await updater.apply();
      await this.#averaged?.apply(position.pass);
      const last = await keeper.tensors("model", position);
      await folder.saveModel(this.#facts, this.#validation?.bestOf(last) ?? last);
    });
    await folder.pruneCheckpoints(0);
    if (best && data.test) {
      if (updater.tables instanceof LocalTables) updater.tables.release();
      const { tensors } = await folder.openModel();
      await loadModel(machine, job, tensors).finally(() => tensors.close());
    }

    machine.takeUnknown();
    const test = data.test && (await trainer.phases.during("test", () => score(data.test!)));
    if (test && !Number.isFinite(test.cost)) {
      report({ event: "note", message: `The model is saved in ${folder.path}, but could not be tested` });
      throw overflow(testFilesOf(job), "the cost");
    }
    const unknown = machine.takeUnknown();
    report({ event: "done", step: position.step, bestPass: best?.pass, test, unknown, out: folder.path });
  }

  get #facts(): Facts<"model"> {
    const { job, data, network } = this.preparation;
    const { slices } = this.identity;
    return {
      job: { ...job, cluster: { ...job.cluster, slices } },
      encoding: data.encoding,
      longest: data.train.longest,
      formulas: network.formulas,
    };
  }
}
