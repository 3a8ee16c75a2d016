// Trainer 0's care of a run's tensors: those that it starts from, and those of its checkpoints and its model.

import { currentState, firstState, KeyTexts, type Kind, loadTable, rowsIn, tableTensors } from "../checkpoint/index.js";
import type { TensorSource } from "../files/index.js";
import type { GradientMachine } from "../gradientmachine/index.js";
import type { Clock } from "../optimizers/index.js";
import type { TrainerUpdater } from "../pserver/index.js";
import type { Preparation } from "./preparation.js";

export class Keeper {
  readonly #texts: KeyTexts[] = [];

  constructor(
    private readonly preparation: Preparation,
    private readonly machine: GradientMachine,
    private readonly updater: TrainerUpdater,
    /** Of the dense optimizer. */
    private readonly slots: readonly string[],
  ) {}

  /** Starts the updater from the run's origin, and returns notes for the user. */
  async start(isResumed: boolean): Promise<string[]> {
    const { job, network, origin, data } = this.preparation;
    const { tables } = this.updater;
    const source = { ...origin, seed: job.train.seed, age: origin.earlierSteps + origin.position.step };
    for (const [i, table] of network.layout.tables.entries()) {
      await loadTable(tables, table, network.tables[i], job, source);
      if (table.capacity) this.#texts.push(await KeyTexts.gather(network.tables[i], data, origin.tensors));
    }
    // A new run prunes anew, so that it may prune more than the one that it starts from.
    const kept = this.slots.filter((slot) => origin.hasOptimizerState && (slot !== "pruned" || isResumed));
    await this.updater.start(firstState(network, { all: this.slots, kept }, source));

    const notes: string[] = [];
    for (const { name } of network.layout.tables.filter(({ capacity }) => capacity)) {
      const [given = 0, held] = [origin.tensors?.tensors.get(name)?.shape[0], await rowsIn(tables, name)];
      if (held < given) notes.push(`${name} has room for only ${held} of the ${given} rows in ${origin.file}`);
    }
    return notes;
  }

  /** What a file of this kind holds, between batches. */
  async tensors(kind: Kind, clock: Clock): Promise<TensorSource[]> {
    const { job, network } = this.preparation;
    const { tables } = this.updater;
    const optimizer = { slots: this.slots, read: this.updater.read.bind(this.updater) };
    const sources: TensorSource[] = currentState(
      this.machine,
      clock.step,
      kind === "checkpoint" ? optimizer : undefined,
    );
    for (const table of network.layout.tables) sources.push(...(await tableTensors(tables, table, job, kind, clock)));
    for (const texts of this.#texts) sources.push(await texts.tensor(tables));
    return sources;
  }
}
