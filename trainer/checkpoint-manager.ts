// What trainer 0 saves in the run's folder: checkpoints, the best pass, and at the end the tested model.

import { frozenIdOf, readResults, type RunFolder, type RunMetadata } from "../checkpoint/index.js";
import type { Segment } from "../data/index.js";
import type { TensorSource } from "../files/index.js";
import type { Scores } from "../gradientmachine/index.js";
import { loadWeights, notFiniteError, testFilesOf } from "../inference/index.js";
import { publishSecondsOf } from "../job/index.js";
import { stepRuleOf } from "../optimizers/index.js";
import { LocalTables } from "../pserver/index.js";
import { AveragedStatistics } from "./averaged-statistics.js";
import { CheckpointWriter } from "./checkpoint-writer.js";
import type { Evaluation } from "./evaluation.js";
import type { ModelState } from "./model-state.js";
import type { Replica } from "./process.js";
import { Publisher } from "./publisher.js";
import type { Steps } from "./steps.js";
import { Validation } from "./validation.js";

export class CheckpointManager {
  /** Absent if the job has no validation data. */
  readonly validation?: Validation;
  /** Absent if the job does not publish, and until `begin`. */
  publisher?: Publisher;
  readonly #writer: CheckpointWriter;
  readonly #averaged?: AveragedStatistics;
  /** The id of the file that has this run's frozen tensors. */
  #frozenId?: string;

  constructor(
    private readonly folder: RunFolder,
    private readonly replica: Replica,
    private readonly steps: Steps,
    private readonly state: ModelState,
    private readonly evaluation: Evaluation,
  ) {
    const { job, data, network, initial, machine, events } = replica;
    const isLast = initial.run !== undefined && initial.file === folder.pathOf("checkpoint");
    if (initial.run !== undefined) this.#frozenId = frozenIdOf(initial.tensors!);
    this.#writer = new CheckpointWriter(folder, events, isLast ? initial.position.step : undefined);
    this.validation =
      data.validation && new Validation(job, data.validation, network, () => evaluation.score("validation"));
    if (stepRuleOf(job.optimizer).average && network.runningStatistics.length > 0)
      this.#averaged = new AveragedStatistics(machine, data.train, steps.plan.capacity, job.train.seed);
  }

  /** Writes a new run's first checkpoint. It needs no state of the ranks, since all start equal. */
  async begin(isResumed: boolean): Promise<void> {
    if (!isResumed) await this.save(0, []);
    await this.flush();
    await this.folder.begin(this.#metadata.job, this.steps.position.pass);
    await this.folder.recordBadRows(this.replica.data.badRows, this.replica.initial.stream?.faults);
    const { folder, replica, state, steps } = this;
    const seconds = publishSecondsOf(replica.job);
    if (seconds) this.publisher = await Publisher.open(folder, replica, state, seconds, steps.position.step);
    if (steps.stream) steps.stream.plan.onSegment = (segment, faults) => this.#takeSegment(segment, faults);
  }

  async #takeSegment(segment: Segment, earlierFaults: number): Promise<void> {
    const { folder } = this;
    const faults = segment.faults.map((fault) => fault.replaceAll("\n", " "));
    await this.state.addIds(segment.ids);
    await folder.thinMetrics();
    if (segment.note) this.replica.events.note(segment.note);
    if (faults.length === 0) return;
    await folder.recordBadRows(faults, earlierFaults);
    this.replica.events.note(
      faults.length === 1
        ? `Skipped: ${faults[0]}`
        : `Bad rows skipped: ${faults.length}, listed in ${folder.badRowsFile}. The first: ${faults[0]}`,
    );
  }

  publish(): Promise<void> {
    const { position } = this.steps;
    return this.replica.phases.during("checkpoint", () =>
      this.#withModel(() => this.publisher!.publish(this.#metadata, position)),
    );
  }

  /** Runs `work` while the machine holds the model's weights, which may be an average. */
  async #withModel<T>(work: () => Promise<T>): Promise<T> {
    const { updater, position } = this.steps;
    await updater.apply();
    const restoreStatistics = await this.#averaged?.apply(position.pass);
    const result = await work();
    restoreStatistics?.();
    await updater.restore();
    return result;
  }

  /** Scores the pass that has just ended, and keeps its weights if they are the best so far. */
  async validate(): Promise<Scores | undefined> {
    const { validation, state } = this;
    const { position } = this.steps;
    if (!validation) return undefined;
    const evaluate = (): Promise<Scores> => validation.evaluate(position.pass, () => state.changing("model", position));
    return this.replica.phases.during("test", () => this.#withModel(evaluate));
  }

  /** Resolves when the tensors have been read, which may be before they are on disk. */
  async save(passCost: number, rankState: readonly TensorSource[]): Promise<void> {
    const { position, updater, plan } = this.steps;
    const { earlierSteps, scheduleStart, rowSpan } = this.replica.initial;
    const metadata = {
      ...this.#metadata,
      run: this.replica.runId,
      digest: plan.digest,
      slices: this.replica.slices,
      position,
      earlierSteps,
      scheduleStart,
      rowSpan,
      publication: this.publisher?.at(position.step),
      stream: this.steps.stream?.plan.state,
      passCost,
      lossScale: await this.steps.lossScale(),
      outerSteps: updater.outer?.steps,
      best: this.validation?.best,
      solver: updater.solverState && {
        isConverged: updater.solverState.isConverged,
        search: updater.solverState.search,
      },
    };
    await this.flush();
    const { folder, state } = this;
    if (state.hasFrozen)
      this.#frozenId = await folder.saveFrozen(() => state.frozen("checkpoint", position), this.#frozenId);
    const shards = await state.saveShards(folder.lockText);
    const changing = await state.changing("checkpoint", position, shards !== undefined);
    const tensors = [...changing, ...rankState, ...(this.validation?.tensors ?? [])];
    await this.#writer.write(metadata, tensors, shards, this.#frozenId);
  }

  /** Resolves when the last checkpoint is on disk. */
  flush(): Promise<void> {
    return this.#writer.flush();
  }

  /** Throws if a checkpoint could not be written. */
  check(): void {
    this.#writer.check();
  }

  /** The servers must still be there, since they may hold tables. */
  async saveAndTestModel(): Promise<void> {
    const { folder, validation } = this;
    const { job, data, machine, phases, events } = this.replica;
    const { position } = this.steps;
    await this.evaluation.keepWorkersWaiting("test", this.#saveModel());
    const isLoaded = validation?.best !== undefined;
    const test = data.test && (await phases.during("test", () => this.evaluation.score("test", isLoaded)));
    if (test && !Number.isFinite(test.cost)) {
      events.note(`The model is saved in ${folder.path}, but could not be tested`);
      throw notFiniteError(testFilesOf(job), "the cost");
    }
    const unknown = test && machine.takeUnknown();
    const { passes } = await readResults(folder.path);
    const bestPass = validation?.best?.pass;
    events.emit({
      event: "done",
      step: position.step,
      bestPass,
      validation: passes.findLast((one) => one.validation && one.pass === (bestPass ?? one.pass))?.validation,
      test,
      unknown,
      out: folder.path,
    });
  }

  /** Leaves the saved weights in the machine, if they are to be tested. */
  async #saveModel(): Promise<void> {
    const { folder, validation } = this;
    const { job, network, data, machine, phases, events } = this.replica;
    const { position, updater } = this.steps;
    await this.flush();
    for (const { name } of network.tables)
      events.emit({ event: "table", name, shards: await updater.tables.usage(name) });
    for (const message of validation?.warnings ?? []) events.warn(message);
    await phases.during("checkpoint", async () => {
      await updater.apply();
      await this.#averaged?.apply(position.pass);
      const last = await this.state.model(position);
      await folder.saveModel(this.#metadata, validation?.bestOf(last) ?? last);
    });
    await folder.pruneCheckpoints(0);
    if (!validation?.best || !data.test) return;
    if (updater.tables instanceof LocalTables) updater.tables.release();
    const { tensors } = await folder.openModel();
    await loadWeights(machine, job, tensors).finally(() => tensors.close());
  }

  get #metadata(): RunMetadata<"model"> {
    const { job, data, network, slices, initial } = this.replica;
    const { encoding, train } = data;
    return {
      job: { ...job, cluster: { ...job.cluster, slices } },
      encoding,
      longest: this.steps.stream?.plan.longest ?? train.longest,
      formulas: network.formulaDigests,
      pretrained: initial.pretrained,
    };
  }
}
