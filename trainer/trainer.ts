// The pass loop. All trainers of a job run it in step, and only trainer 0 saves.

import { ceilDiv, HeapFullError, product } from "../compute/index.js";
import type { Scores } from "../gradientmachine/index.js";
import { isOutOfPatience, passesOf, plateauPatienceOf } from "../job/index.js";
import { DivergenceError } from "../optimizers/index.js";
import { barrier, type StepAction } from "../pserver/index.js";
import { learningRateAt } from "../report/index.js";
import { withTimeout } from "../util/index.js";
import { CheckpointManager } from "./checkpoint-manager.js";
import type { ClusterContext } from "./context.js";
import { createSteps } from "./create-steps.js";
import { Evaluation } from "./evaluation.js";
import { DRAIN_TIMEOUT_MS } from "./failures.js";
import { MetricsLogger } from "./metrics-logger.js";
import { ModelState } from "./model-state.js";
import { stepRowsOf } from "./pass-plan.js";
import type { Replica } from "./process.js";
import { RankState } from "./rank-state.js";
import { adviceToFitCpu } from "./step-plan.js";
import type { Steps } from "./steps.js";
import { timeSteps } from "./timing.js";

const CHECKPOINT_SECONDS = 600;
/** A stream's passes have no checkpoints of their own. */
const STREAM_CHECKPOINT_SECONDS = 60;
const PROGRESS_INTERVAL_MS = 100;

export class Trainer {
  readonly #rankState: RankState;
  /** Absent when steps are only being timed. */
  #evaluation?: Evaluation;
  /** Only trainer 0 of a training run has these two. */
  #checkpoints?: CheckpointManager;
  #logger?: MetricsLogger;
  /** The summed cost of the pass's rows so far. */
  #passCost = 0;
  #saved = { step: 0, atMs: 0 };

  /** Compiles the step, and brings the weights and the optimizer to their first state. */
  static async create(replica: Replica, cluster: ClusterContext): Promise<Trainer> {
    const steps = await createSteps(replica, cluster).catch(async (error: Error) => {
      if (error instanceof HeapFullError) error.message += `. ${await adviceToFitCpu(replica)}`;
      throw error;
    });
    replica.onClose(() => steps.updater.close());
    const trainer = new Trainer(replica, cluster, steps);
    await trainer.#loadState();
    return trainer;
  }

  private constructor(
    private readonly replica: Replica,
    private readonly cluster: ClusterContext,
    private readonly steps: Steps,
  ) {
    this.#rankState = new RankState(steps.updater.rankState, replica, cluster.group);
  }

  /** Trains until the job is finished or stopped. Without a folder to save in, it times steps instead. */
  async run(): Promise<void> {
    const { replica, steps } = this;
    const { events, request, folder } = replica;
    this.#emitStart();
    let isFinished = true;
    if (steps.runAsWorker && replica.rank > 0)
      isFinished = await steps.runAsWorker(() => this.cluster.requestedAction());
    else if (request.out) isFinished = await this.#train();
    else await timeSteps(steps, replica, this.cluster);
    await steps.finish(isFinished);
    const { step } = steps.position;
    if (!isFinished) {
      await this.#checkpoints?.flush();
      events.emit({ event: "stopped", step, out: folder?.path });
    } else if (this.#checkpoints) await this.#checkpoints.saveAndTestModel();
    else if (request.out) {
      await this.#evaluation!.runAsWorker("test");
      events.emit({ event: "done", step });
    }
  }

  /** The error that has ended the run, here or on a server. If a stream's training has diverged, it gains the file's name. */
  explain(error: Error): Error {
    const source = this.steps.stream?.plan.source;
    if (!source || !DivergenceError.matches(error)) return error;
    return new Error(`while training on ${source}: ${error.message}`, { cause: error });
  }

  /** Returns whether training is finished. Either way, the last step is on its way to a checkpoint. */
  async #train(): Promise<boolean> {
    const { steps, cluster } = this;
    const { job, events, phases } = this.replica;
    let passStartMs = performance.now();
    let progressMs = 0;
    // A state that only the servers hold is saved at once.
    this.#saved = { step: steps.position.step, atMs: cluster.held ? -Infinity : passStartMs };
    if (await this.#isFinished()) return true;
    await steps.updater.startPass();
    for (;;) {
      this.#check();
      const waiting = steps.stream?.plan.isWaiting ? steps.stream.plan : undefined;
      const requested = this.#requestedAction(waiting !== undefined);
      // State that is recovered from the servers may be at a pass's last batch, before `finishPass` has run.
      const action = await (waiting
        ? phases.outside(() => waiting.wait(requested))
        : steps.isPassOver
          ? "CONTINUE"
          : steps.step(requested));
      const { step, pass, batch } = steps.position;
      if (!waiting && performance.now() - progressMs > PROGRESS_INTERVAL_MS) {
        progressMs = performance.now();
        events.emit({ event: "progress", pass: pass + 1, batch, batches: steps.plan.batches, step });
      }
      if (!waiting) this.#logger?.onStep();

      const isPassOver = !waiting && steps.isPassOver;
      const saves = action === "CHECKPOINT" || action === "STOP";
      if (isPassOver || saves) await this.#takeCost();
      const isAccepted = isPassOver && (await this.#finishPass(passStartMs));
      if (isPassOver || waiting) passStartMs = performance.now();
      const isFinished = await this.#isFinished();
      if (action !== "CONTINUE" && !isFinished) await this.#publishIfDue(action);
      if (saves || isFinished || (isAccepted && !job.train.checkpointEvery && !steps.stream)) await this.#checkpoint();
      if (isFinished) return true;
      if (action === "STOP") {
        await this.#awaitCheckpoint();
        return false;
      }
      if (action === "CHECKPOINT") await cluster.regroupIfWanted?.(steps.group, step, () => this.#awaitCheckpoint());
      if (isPassOver) await steps.updater.startPass();
    }
  }

  /** Only trainer 0 publishes. The others cannot finish another step meanwhile. */
  async #publishIfDue(action: StepAction): Promise<void> {
    const publisher = this.#checkpoints?.publisher;
    const { step } = this.steps.position;
    const isEnding = action === "STOP" || this.steps.stream?.plan.hasFailed;
    if (isEnding ? publisher?.isBehind(step) : publisher?.isDue(step, this.steps.stream?.plan.isOutOfRows))
      await this.#checkpoints!.publish();
  }

  async #takeCost(): Promise<void> {
    this.#passCost += await this.steps.takeCost();
    // A step that overflows in forward is skipped as if its gradient had overflowed, but no loss scale can mend it.
    if (this.replica.precision === "mixed" && !Number.isFinite(this.#passCost)) {
      const advice = "scaling the inputs, a lower learningRate, or train.precision: f32, since f16 ends at 65,504";
      throw new DivergenceError("the pass's cost", this.steps.position.step, advice);
    }
  }

  /** What this trainer wants after the next step or, if it `isIdle`, now. */
  #requestedAction(isIdle: boolean): StepAction {
    const { position, stream } = this.steps;
    const step = position.step + Number(!isIdle);
    const canSave = isIdle || stream?.plan.canSaveWithin !== false;
    const requested = canSave ? this.cluster.requestedAction() : "CONTINUE";
    if (requested !== "CONTINUE" || this.replica.rank > 0) return requested;
    const usualSeconds = stream ? STREAM_CHECKPOINT_SECONDS : CHECKPOINT_SECONDS;
    const { checkpointEvery: every = Infinity, checkpointSeconds = every < Infinity ? Infinity : usualSeconds } =
      this.replica.job.train;
    const isDue =
      Math.floor(step / every) > Math.floor(this.#saved.step / every) ||
      performance.now() - this.#saved.atMs >= 1000 * checkpointSeconds;
    if (isDue && canSave && step > this.#saved.step) return "CHECKPOINT";
    return this.#checkpoints?.publisher?.isDue(step, stream?.plan.isOutOfRows) ? "PUBLISH" : "CONTINUE";
  }

  /** Validates and reports the pass, and returns whether it was accepted. */
  async #finishPass(startMs: number): Promise<boolean> {
    const { steps } = this;
    const { rows } = steps.plan;
    const isAccepted = await steps.finishPass();
    const losses = steps.updater.solverState?.losses;
    this.replica.events.emit({
      event: "pass",
      pass: steps.position.pass,
      cost: this.#passCost / rows,
      step: steps.position.step,
      seconds: (performance.now() - startMs) / 1000,
      ...(steps.stream && { file: steps.stream.plan.source, rows }),
      discarded: steps.takeDiscarded(),
      plateaus: steps.position.plateaus || undefined,
      ...(losses && { ...losses, accepted: isAccepted }),
      validation: isAccepted ? await this.#validate() : undefined,
    });
    this.#passCost = 0;
    await this.#countPlateau();
    return isAccepted;
  }

  async #countPlateau(): Promise<void> {
    const { job, events } = this.replica;
    const { position, group } = this.steps;
    const patience = plateauPatienceOf(job);
    if (!patience) return;
    // Only trainer 0 knows the best pass, and tells the others.
    const waited = this.#checkpoints?.validation?.best?.waited ?? 0;
    const [isPlateau] = await group.allReduce([Number(waited > 0 && waited % patience === 0)]);
    if (!isPlateau) return;
    this.steps.position = { ...position, plateaus: (position.plateaus ?? 0) + 1 };
    const rate = learningRateAt(job.optimizer, this.steps.position, this.cluster.scheduleStart)!;
    events.note(`The validation score is on a plateau: the learning rate is now ${Number(rate.toPrecision(3))}`);
  }

  async #validate(): Promise<Scores | undefined> {
    if (this.steps.stream) return this.steps.stream.validation.take();
    if (this.#checkpoints) return this.#checkpoints.validate();
    await this.#evaluation!.runAsWorker("validation");
    return undefined;
  }

  async #isFinished(): Promise<boolean> {
    const { job, events } = this.replica;
    const { patience } = job.train;
    const { position, updater, group } = this.steps;
    if (position.pass === passesOf(job) || this.steps.stream?.plan.isOver) return true;
    if (updater.solverState?.isConverged) {
      events.note(`Stopping early: ${job.optimizer.type} makes no more progress`);
      return true;
    }
    if (position.batch > 0 || patience === undefined) return false;
    // Only trainer 0 knows the best pass, and tells the others.
    const validation = this.#checkpoints?.validation;
    const [stalled] = await group.allReduce([
      Number(validation !== undefined && isOutOfPatience(job, position.pass, validation.best)),
    ]);
    if (stalled) events.note(`Stopping early: none of the last ${patience} passes was the best`);
    return stalled > 0;
  }

  async #checkpoint(): Promise<void> {
    const rankState = this.#rankState;
    const save = (): Promise<void> => this.#checkpoints?.save(this.#passCost, rankState.gather()) ?? rankState.send();
    await this.replica.phases.during("checkpoint", save);
    this.#saved = { step: this.steps.position.step, atMs: performance.now() };
  }

  /** Resolves, on every trainer, once trainer 0 has the checkpoint on disk. */
  async #awaitCheckpoint(): Promise<void> {
    await this.#checkpoints?.flush();
    await barrier(this.steps.group);
  }

  #check(): void {
    this.cluster.check?.();
    this.#checkpoints?.check();
  }

  async #loadState(): Promise<void> {
    const { replica, steps } = this;
    const { machine, initial, folder, rank } = replica;
    const isResumed = replica.request.out?.reuse === "resume";
    const state = rank === 0 ? new ModelState(replica, steps.updater) : undefined;
    if (replica.request.out) this.#evaluation = await Evaluation.create(replica, steps, () => this.#check());
    if (folder) {
      const checkpoints = new CheckpointManager(folder, replica, steps, state!, this.#evaluation!);
      this.#checkpoints = checkpoints;
      await checkpoints.validation?.resume(initial);
      // The next attempt must find whatever checkpoint was complete on disk.
      replica.onClose(() => withTimeout(Promise.allSettled([checkpoints.flush()]), DRAIN_TIMEOUT_MS));
    }
    await (state?.load(isResumed, this.cluster.held !== undefined) ?? steps.updater.start());
    await (rank === 0 ? this.#rankState.scatter(isResumed ? initial.tensors : undefined) : this.#rankState.receive());
    // Windows cannot replace a checkpoint that is still open.
    await initial.tensors?.close();
    machine.pull = (lookup, training) => steps.updater.tables.pull(lookup, steps.position, training);
    machine.shards = steps.updater.tables.shards;
    await this.#checkpoints?.begin(isResumed);
    if (!folder) return;
    const logger = (this.#logger = await MetricsLogger.open(folder, replica, steps));
    this.#evaluation!.onDecisions = (decisions, head) => logger.onPredictions(decisions, head);
    if (steps.stream) steps.stream.validation.onDecisions = this.#evaluation!.onDecisions;
    // As the newest subscriber, the folder records a result before anything else shows it.
    replica.onClose(replica.events.subscribe((event) => folder.record(event)));
  }

  #emitStart(): void {
    const { job, network, machine, events, rank, request, folder } = this.replica;
    const { position, plan, assignment } = this.steps;
    if (assignment.slices < assignment.trainers)
      events.note(
        `Only ${assignment.slices} of the ${assignment.trainers} trainers will have work, since the run's cluster.slices is ${assignment.slices / job.train.accumulate}`,
      );
    const groups = network.retrieval && ceilDiv(Math.min(stepRowsOf(job), plan.rows), network.retrieval.groupRows);
    if (groups && groups < assignment.trainers)
      events.note(
        `Only ${groups} of the ${assignment.trainers} trainers will have work, since each takes whole groups of a batch; lower the cost's group`,
      );
    const adapter = request.adapter && { adapter: request.adapter.index };
    events.emit({
      event: "start",
      trainers: job.cluster.trainers,
      device: machine.device.kind,
      hardware: machine.device.description,
      precision: this.replica.precision,
      processes: [{ role: "trainer", index: rank, pid: process.pid, ...adapter }],
      weights: [...network.parameters, ...network.tables].reduce((count, { shape }) => count + product(shape), 0),
      rows: plan.rows,
      passes: passesOf(job),
      pass: position.pass,
      step: position.step,
      out: folder?.path,
    });
  }
}
