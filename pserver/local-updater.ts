// The updater of a trainer that is alone. The optimizer runs on the trainer's device, in the same submission as the
// step, with no wire and no readback.

import { add, assign, type Program } from "../compute/index.js";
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

  check(): Promise<void> {
    return this.optimizer.check();
  }
}

async function accumulation(slice: BlockVector, total: BlockVector): Promise<Accumulation> {
  const pairs = total.arenas.map(({ variable }, i) => [variable, slice.arenas[i].variable] as const);
  return [
    await total.device.compile(pairs.map(([sum, part]) => assign(sum, part))),
    await total.device.compile(pairs.map(([sum, part]) => assign(sum, add(sum, part)))),
  ];
}
