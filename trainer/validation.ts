// Scores the validation data after each pass, and keeps the weights of the best one.

import type { GradientMachine, Network, Scores, TensorSpec } from "../gradientmachine/index.js";
import { type Dataset, digestOf } from "./data/index.js";
import { UsageError } from "./errors.js";
import type { JobDocument } from "./job/document.js";
import type { Job } from "./job/schema.js";
import { nearest } from "./nearest.js";
import type { Origin } from "./run/origin.js";
import type { TensorSource } from "../files/index.js";
import { type Best, tensorName } from "./run/saved.js";
import { currentState, gathered } from "./run/state.js";

/** The name of the score that chooses the best pass, if the job asks for one. */
function criterionOf({ train }: Job): string | undefined {
  return train.best ?? (train.patience === undefined ? undefined : "cost");
}

/** For each score that has a direction: 1 if higher is better, and −1 if lower is. */
function directionsOf({ evaluators }: Network): Map<string, number> {
  const directed = evaluators.filter(({ definition }) => definition.better);
  return new Map([
    ["cost", -1],
    ...directed.map(({ name, definition }) => [name, definition.better === "higher" ? 1 : -1] as const),
  ]);
}

/** Refuses a job whose best pass could not be told. */
export function checkCriterion(document: JobDocument<Job>, network: Network, origin: Origin, rows?: Dataset): void {
  const criterion = criterionOf(document.value);
  if (criterion === undefined) return;
  const path = ["train", document.value.train.best ? "best" : "patience"];
  if (!rows) throw document.error(path, "needs data.validation: files, or a fraction of the training data");
  const choices = [...directionsOf(network).keys()];
  if (!choices.includes(criterion)) {
    const meant = nearest(criterion, choices);
    throw document.error(
      path,
      `expected one of the job's scores (${choices.join(", ")}), found "${criterion}"${meant ? `; did you mean "${meant}"?` : ""}`,
    );
  }
  if (origin.best && origin.best.digest !== digestOf(rows))
    throw new UsageError(
      "the validation data has changed, so --resume could not compare new passes with the best so far",
    );
}

export class Validation {
  best?: Best;
  /** The best pass's tensors, on the host. */
  readonly #kept = new Map<string, Float32Array>();
  readonly #changing: readonly TensorSpec[];

  constructor(
    private readonly job: Job,
    private readonly rows: Dataset,
    private readonly machine: GradientMachine,
    private readonly score: (rows: Dataset) => Promise<Scores>,
  ) {
    const { parameters, statistics, frozen } = machine.network;
    this.#changing = [...parameters, ...statistics.filter((spec) => !frozen.includes(spec))];
  }

  async resume({ best, tensors }: Origin): Promise<void> {
    this.best = best;
    for (const { name } of best ? this.#changing : [])
      this.#kept.set(name, await gathered(tensors!.chunks(tensorName(name, "best"))));
  }

  /** Scores the machine's weights, which are those after `pass` and `step`. */
  async judge(pass: number, step: number): Promise<Scores> {
    const scores = await this.score(this.rows);
    const criterion = criterionOf(this.job);
    const score = criterion === undefined ? null : scores[criterion];
    if (score === null || !Number.isFinite(score)) return scores;
    const gain = this.best ? directionsOf(this.machine.network).get(criterion!)! * (score - this.best.score) : Infinity;
    if (gain <= this.job.train.minImprovement) return scores;

    this.best = { pass, score, digest: digestOf(this.rows) };
    for (const tensor of currentState(this.machine, step))
      if (this.#changing.some(({ name }) => name === tensor.name))
        this.#kept.set(tensor.name, await gathered(tensor.chunks()));
    return scores;
  }

  /** For a checkpoint. */
  get tensors(): TensorSource[] {
    return (this.best ? this.#changing : []).map(({ name, shape }) => ({
      name: tensorName(name, "best"),
      shape,
      chunks: () => [this.#kept.get(name)!],
    }));
  }

  /** Gives the machine the best pass's weights. */
  install(): void {
    for (const [name, values] of this.#kept) this.machine.write(name, values);
  }
}
