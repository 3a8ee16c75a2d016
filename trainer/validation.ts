// Scores the validation data after each pass, and keeps the weights of the best one.

import type { BestPass, InitialState } from "../checkpoint/index.js";
import { product } from "../compute/index.js";
import { type Dataset, digestOf, type LoadedData, rowOrder } from "../data/index.js";
import { copyTensors, type TensorSource, UsageError } from "../files/index.js";
import type { Network, Scores } from "../gradientmachine/index.js";
import { checkPlateau, type Job, type JobDocument, plateauPatienceOf } from "../job/index.js";
import { PIECE_SIZE } from "../rpc/index.js";
import { piecesOf, suggestion } from "../util/index.js";

/** The suffix of the best pass's tensors in a checkpoint. */
const BEST = ".best";

/** The name of the score that chooses the best pass, if the job asks for one. */
export function criterionOf(job: Job): string | undefined {
  return job.train.best ?? ((job.train.patience ?? plateauPatienceOf(job)) === undefined ? undefined : "cost");
}

/** For each score that has a direction: 1 if higher is better, and −1 if lower is. */
function directionsOf({ evaluators, heads }: Network): Map<string, number> {
  const directed = evaluators.filter(({ definition }) => definition.better);
  return new Map([
    ["cost", -1],
    ...(heads.length > 1 ? heads : []).map(({ name }) => [`${name}.cost`, -1] as const),
    ...directed.map(({ name, definition }) => [name, definition.better === "higher" ? 1 : -1] as const),
  ]);
}

/** Refuses a job whose best pass could not be told. */
export function checkCriterion(
  document: JobDocument<Job>,
  network: Network,
  initial: InitialState,
  rows?: Dataset,
): void {
  checkPlateau(document);
  const { train } = document.value;
  const criterion = criterionOf(document.value);
  if (criterion === undefined && train.minImprovement > 0)
    throw document.error(["train", "minImprovement"], "needs train.best, train.patience or a plateau schedule");
  if (criterion === undefined) return;
  const path = train.best || train.patience ? ["train", train.best ? "best" : "patience"] : ["optimizer", "schedule"];
  if (!rows) throw document.error(path, "needs data.validation: files, or a fraction of the training data");
  const choices = [...directionsOf(network).keys()];
  if (!choices.includes(criterion)) {
    const expected = `expected one of the job's scores (${choices.join(", ")})`;
    throw document.error(path, `${expected}, found "${criterion}"${suggestion(criterion, choices)}`);
  }
  if (initial.best && initial.best.digest !== digestOf(rows))
    throw new UsageError(
      "the validation data has changed, so --resume could not compare new passes with the best so far",
    );
}

/** Refuses validation or test data in which no row has any of the optional labels. */
export async function checkLabelled(document: JobDocument<Job>, network: Network, data: LoadedData): Promise<void> {
  if (!network.objectives.every(({ isOptional }) => isOptional)) return;
  for (const split of ["validation", "test"] as const) {
    let hasLabel = data[split] === undefined;
    for await (const { values, count } of data[split]?.pieces() ?? [])
      hasLabel ||= network.totals(values, rowOrder(count)).some(Boolean);
    if (!hasLabel) throw document.error(["data", split], "no row of it has a label to be scored on");
  }
}

export class Validation {
  best?: BestPass;
  /** The best pass's model, but for what is frozen. */
  #kept: TensorSource[] = [];

  constructor(
    private readonly job: Job,
    private readonly rows: Dataset,
    private readonly network: Network,
    private readonly score: () => Promise<Scores>,
  ) {}

  async resume({ best, tensors }: InitialState): Promise<void> {
    this.best = best;
    for (const [saved, { shape, dtype }] of best ? tensors!.tensors : []) {
      if (!saved.endsWith(BEST)) continue;
      const type = { name: saved.slice(0, -BEST.length), shape, dtype: dtype as NonNullable<TensorSource["dtype"]> };
      const chunks: ArrayBufferView[] = [];
      for (const { offset, size } of piecesOf({ offset: 0, size: product(shape) }, PIECE_SIZE))
        chunks.push(new Uint8Array(await tensors!.slice(saved, type.dtype, offset, size)));
      this.#kept.push({ ...type, chunks: () => chunks, isImmutable: true });
    }
  }

  /** Scores the machine's weights, which are those after `pass`, and of which `model` gives all that are not frozen. */
  async evaluate(pass: number, model: () => Promise<TensorSource[]>): Promise<Scores> {
    const scores = await this.score();
    const criterion = criterionOf(this.job);
    this.best &&= { ...this.best, waited: this.best.waited + 1 };
    const score = criterion === undefined ? null : scores[criterion];
    if (score === null || !Number.isFinite(score)) return scores;
    const before = this.best?.score ?? undefined;
    const gain = before === undefined ? Infinity : directionsOf(this.network).get(criterion!)! * (score - before);
    if (gain <= this.job.train.minImprovement) return scores;

    this.best = { pass, score, digest: digestOf(this.rows), waited: 0 };
    // The earlier copy is dropped first, so that two are never held.
    this.#kept = [];
    this.#kept = await copyTensors(await model());
    return scores;
  }

  /** Warnings for the user, when training ends. */
  get warnings(): string[] {
    const criterion = criterionOf(this.job);
    return criterion === undefined || this.best
      ? []
      : [`No pass had a value for ${criterion} on the validation data, so the last is saved`];
  }

  /** The best pass's tensors, as a checkpoint names them. */
  get tensors(): TensorSource[] {
    return this.#kept.map((tensor) => ({ ...tensor, name: tensor.name + BEST }));
  }

  /** `model`, as it was after the best pass. */
  bestOf(model: readonly TensorSource[]): TensorSource[] {
    return model.map((tensor) => this.#kept.find(({ name }) => name === tensor.name) ?? tensor);
  }
}
