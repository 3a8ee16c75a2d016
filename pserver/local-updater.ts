// The updater of a trainer that is alone. The optimizer runs on the trainer's device, in the same submission as the
// step, with no wire and no readback.

import { add, assign, type Program, type Variable } from "../compute/index.js";
import {
  type BlockVector,
  type Clock,
  Optimizer,
  type OptimizerOptions,
  type Span,
  type Trainable,
} from "../optimizers/index.js";
import { type Intent, ParameterUpdater, type StatePiece, type TrainerUpdater } from "./updater.js";

/** Programs that start a sum with the first slice's gradient, and add a later one's to it. */
type Accumulation = readonly [first: Program, later: Program];

export class LocalUpdater extends ParameterUpdater<{ slice: number }, Intent, Intent> implements TrainerUpdater {
  #exchange?: Program;

  static async create(options: OptimizerOptions, step: Trainable, slices: number): Promise<LocalUpdater> {
    if (slices === 1) return new LocalUpdater(await Optimizer.compile(options, step));
    const total = await step.gradients.twin();
    return new LocalUpdater(
      await Optimizer.compile(options, { ...step, gradients: total }),
      await accumulation(step.gradients, total),
    );
  }

  private constructor(
    private readonly optimizer: Optimizer,
    private readonly accumulate?: Accumulation,
  ) {
    super();
  }

  async start(state?: AsyncIterable<StatePiece>): Promise<void> {
    for await (const { vector, offset, values } of state ?? [])
      this.optimizer.vectors.get(vector)!.write(offset, values);
  }

  async startBatch(clock: Clock): Promise<void> {
    this.optimizer.setClock(clock);
  }

  async update({ slice }: { slice: number }): Promise<void> {
    await this.accumulate?.[slice === 0 ? 0 : 1].run();
  }

  async finishBatch(wish: Intent): Promise<Intent> {
    await this.optimizer.measure();
    await this.optimizer.apply();
    return wish;
  }

  read(vector: string, span: Span): Promise<Float32Array> {
    return this.optimizer.vectors.get(vector)!.read(span);
  }

  sum(values: readonly number[]): Promise<number[]> {
    return Promise.resolve([...values]);
  }

  /** The weights and their average change places, so no third copy is needed. */
  async apply(): Promise<void> {
    const [weights, average] = ["weight", "average"].map((name) => this.optimizer.vectors.get(name)!);
    this.#exchange ??= await weights.device.compile(
      pairsOf(weights, average).flatMap(([a, b]) => [assign(a, b), assign(b, a)]),
    );
    await this.#exchange.run();
  }

  restore(): Promise<void> {
    return this.apply();
  }

  check(): Promise<void> {
    return this.optimizer.check();
  }
}

function pairsOf(a: BlockVector, b: BlockVector): [Variable, Variable][] {
  return a.arenas.map(({ variable }, i) => [variable, b.arenas[i].variable]);
}

async function accumulation(slice: BlockVector, total: BlockVector): Promise<Accumulation> {
  const pairs = pairsOf(total, slice);
  return [
    await total.device.compile(pairs.map(([sum, part]) => assign(sum, part))),
    await total.device.compile(pairs.map(([sum, part]) => assign(sum, add(sum, part)))),
  ];
}
