// Scores each batch of a stream before it is trained on (Blum, Kalai and Langford, 1999). Each trainer scores its own
// slices, and trainer 0 puts them in the order of the rows.

import { range } from "../compute/index.js";
import {
  type Batch,
  type Decisions,
  type Objective,
  type Observation,
  Scorer,
  type Scores,
} from "../gradientmachine/index.js";
import { modes, type ProcessGroup, receiveObject, sendObject } from "../pserver/index.js";
import type { Replica } from "./process.js";
import type { StreamPlan } from "./stream-plan.js";

export class ProgressiveValidation {
  /** Gets each head's predictions, on trainer 0. */
  onDecisions?: (decisions: Decisions, head: Objective) => void;
  readonly #scorer: Scorer;
  readonly #observations: Observation[] = [];
  /** The running statistics as they were before this batch, if the model has any. */
  #statistics?: Float32Array[];

  constructor(
    private readonly replica: Replica,
    private readonly plan: StreamPlan,
    private readonly group: ProcessGroup,
  ) {
    this.#scorer = new Scorer(replica.machine, plan.capacity, (decisions, head) => this.onDecisions?.(decisions, head));
  }

  /** For all trainers, before each step. Only slice 0 updates the running statistics, so trainer 0 sends those. */
  async startBatch(): Promise<void> {
    const { job, machine, rank } = this.replica;
    if (machine.runningStatistics.length === 0) return;
    const isShared = !modes[job.cluster.mode].hasLocalWeights;
    const statistics =
      isShared && rank > 0 ? await receiveObject<Float32Array[]>(this.group, 0) : await machine.readRunningStatistics();
    if (isShared && rank === 0) await sendObject(this.group, this.#others, statistics);
    this.#statistics = statistics;
  }

  /** `firstRow` is the slice's place in the pass. */
  async observe(slice: Batch, firstRow: number): Promise<void> {
    if (slice.rows === 0) return;
    const { machine } = this.replica;
    const current = this.#statistics && (await machine.readRunningStatistics());
    if (current) machine.writeRunningStatistics(this.#statistics!);
    this.#observations.push(
      await this.#scorer.observe(slice, firstRow, { isFromTraining: true, shareOf: this.plan.shareOf }),
    );
    if (current) machine.writeRunningStatistics(current);
  }

  /** For all trainers, after a pass. Trainer 0 gets its scores. */
  async take(): Promise<Scores | undefined> {
    const { machine, rank } = this.replica;
    const observations = this.#observations.splice(0);
    machine.takeUnknown();
    if (rank > 0) return sendObject(this.group, [0], observations).then(() => undefined);
    const all = [observations];
    for (const other of this.#others) all.push(await receiveObject<Observation[]>(this.group, other));
    return this.#scorer.score(all.flat().sort((a, b) => a.firstRow - b.firstRow));
  }

  get #others(): number[] {
    return range(this.replica.job.cluster.trainers).slice(1);
  }
}
