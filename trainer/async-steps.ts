// The steps of an asynchronous job, in which a trainer computes whatever batch it is assigned. Only trainer 0 runs the
// pass loop: it opens each round of batches, and validates and saves between rounds.

import type { AsyncRemoteUpdater, StepAction, Task } from "../pserver/index.js";
import { GradientSteps } from "./gradient-steps.js";

export class AsyncSteps extends GradientSteps<AsyncRemoteUpdater> {
  /** The task that trainer 0 runs next. Unset between rounds. */
  #task?: Task;
  #discarded = 0;

  /** Trains on one batch. The position may advance by more, since the other trainers take steps meanwhile. */
  override async step(requested: StepAction): Promise<StepAction> {
    const { pass, plateaus, batch } = this.position;
    const round = { pass, plateaus, batch, end: this.plan.batches };
    let task = this.#task ?? (await this.updater.claim({ requested, round }));
    if (task.batch !== undefined) task = await this.#runTask(task, requested);
    this.position = { ...this.position, step: task.step, batch: task.done };
    this.#task = task.roundEnd ? undefined : task;
    this.cost += task.roundEnd?.cost ?? 0;
    this.#discarded += task.roundEnd?.discarded ?? 0;
    return task.roundEnd?.action ?? "CONTINUE";
  }

  override async finish(isFinished: boolean): Promise<void> {
    if (this.replica.rank === 0) await this.updater.claim({ ending: isFinished ? "FINISHED" : "STOPPED" });
  }

  override async runAsWorker(requestedAction: () => StepAction): Promise<boolean> {
    let task = await this.updater.claim({});
    while (task.batch !== undefined) task = await this.#runTask(task, requestedAction());
    this.position = { ...this.position, step: task.step };
    return task.ending === "FINISHED";
  }

  override async takeCost(): Promise<number> {
    const { cost } = this;
    this.cost = 0;
    return cost;
  }

  override takeDiscarded(): number {
    const count = this.#discarded;
    this.#discarded = 0;
    return count;
  }

  /** Trains on the task's batch, and returns the next task. */
  async #runTask({ step, pass, plateaus, batch, done }: Task, requested: StepAction): Promise<Task> {
    // Tables are read at the position's pass, whose learning rate sets the weight decay that a row has missed.
    this.position = { step, pass, plateaus, batch: done };
    await this.computeGradients({ ...this.position, batch: batch! });
    this.updater.cost = await this.readCost();
    await this.updater.finishBatch();
    return this.updater.claim({ requested });
  }
}
