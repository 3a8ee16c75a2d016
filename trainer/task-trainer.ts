// A trainer of an asynchronous job, which computes whatever batch it is handed. Only trainer 0 runs the pass loop: it opens
// each round of batches, and validates and saves between rounds.

import type { Task } from "../proto/index.js";
import type { StepAction, TaskUpdater } from "../pserver/index.js";
import { GradientTrainer } from "./gradient-trainer.js";

export class TaskTrainer extends GradientTrainer<TaskUpdater> {
  /** What trainer 0 has claimed, within a round. */
  #task?: Task;
  #discarded = 0;

  /** Meanwhile the others may take any number of steps. */
  override async step(wish: StepAction): Promise<StepAction> {
    const { pass, batch } = this.position;
    let task = this.#task ?? (await this.updater.claim({ wish, round: { pass, batch, end: this.plan.batches } }));
    if (task.kind === "batch") task = await this.#carryOut(task, wish);
    this.position = { step: task.step, pass, batch: task.done };
    this.#task = task.roundEnd ? undefined : task;
    this.cost += task.roundEnd?.cost ?? 0;
    this.#discarded += task.roundEnd?.discarded ?? 0;
    return task.roundEnd?.intent ?? "CONTINUE";
  }

  /** For the other trainers: works until trainer 0 ends the job, and returns whether that is finished. */
  async follow(wish: () => StepAction): Promise<boolean> {
    let task = await this.updater.claim({});
    while (task.kind === "batch") task = await this.#carryOut(task, wish());
    this.position = { ...this.position, step: task.step };
    return task.ending === "FINISHED";
  }

  override async end(isFinished: boolean): Promise<void> {
    await this.updater.claim({ ending: isFinished ? "FINISHED" : "STOPPED" });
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

  /** Returns the next task. */
  async #carryOut({ step, pass, batch, done }: Task, wish: StepAction): Promise<Task> {
    // Tables are read at the position's pass, whose learning rate sets the weight decay that a row has missed.
    this.position = { step, pass, batch: done };
    await this.compute({ step, pass, batch: batch! });
    this.updater.cost = await this.readCost();
    await this.updater.finishBatch();
    return this.updater.claim({ wish });
  }
}
