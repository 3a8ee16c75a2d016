// A trainer's updaters for L-BFGS and OWL-QN. Batches only add to the pass's gradient. Trainer 0 leads the search, whose
// vectors lie on the servers or, if there are none, in its own memory.

import { range } from "../../compute/index.js";
import {
  broadcast,
  DivergenceError,
  History,
  Mirror,
  piecesOf,
  Search,
  stepRuleOf,
  sumOverSlices,
} from "../../optimizers/index.js";
import type { BlockVector, Operation, QuasiNewtonOptions, Sharing, Span } from "../../optimizers/index.js";
import { addInto, PIECE_SIZE } from "../../rpc/index.js";
import type { ParameterClient } from "../client/client.js";
import { Servers } from "../client/servers.js";
import { LocalTables } from "../tables.js";
import { ParameterUpdater } from "../updater.js";
import type { BatchClock, SolverProgress, StatePiece, Step, StepAction, TrainerUpdater, Vector } from "../updater.js";
import { type Accumulator, accumulator } from "./local.js";

/** Its gradients and costs must be shares of the whole pass's, which has `rows`. */
export interface PassStep extends Step {
  takeCost(): Promise<number>;
}

export interface PassSettings {
  readonly options: QuasiNewtonOptions;
  readonly sharing: Sharing;
  readonly rows: number;
}

/** One slice's part of the pass so far. */
interface Tally {
  readonly slice: number;
  readonly gradient: Mirror;
  readonly accumulate: Accumulator;
  cost: number;
}

export async function quasiNewtonUpdater(
  step: PassStep,
  settings: PassSettings,
  progress: SolverProgress,
  client?: ParameterClient,
): Promise<TrainerUpdater> {
  const { rank, trainers, slices } = settings.sharing;
  const tallies: Tally[] = [];
  for (const slice of range(slices).filter((any) => any % trainers === rank)) {
    const sum = await step.gradients.twin();
    tallies.push({ slice, gradient: new Mirror(sum), accumulate: await accumulator(sum, step.gradients), cost: 0 });
  }
  const keep = client ? new RemoteHistory(client, step, settings.options) : new LocalHistory(step, settings.options);
  return new QuasiNewtonUpdater(step, settings, progress, tallies, keep);
}

/** Where the search's vectors are. Only trainer 0 loads, reads and operates on them. */
interface Keep {
  load(state: AsyncIterable<StatePiece>): Promise<void>;
  read(vector: string, span: Span): Promise<Float32Array>;
  operate(operations: readonly Operation[]): Promise<number[]>;
  /** Gives the device the trial weights. */
  fetch(): Promise<unknown>;
  /** Makes all trainers' tallies the trial gradient, and returns what they agree should follow. */
  deliver(tallies: readonly Tally[], clock: BatchClock, wish: StepAction): Promise<StepAction>;
}

class QuasiNewtonUpdater extends ParameterUpdater<{ slice: number }, StepAction, StepAction> implements TrainerUpdater {
  readonly tables = LocalTables.none();
  readonly own = new Map<string, Vector>();
  readonly #search?: Search;
  #clock!: BatchClock;

  constructor(
    private readonly step: PassStep,
    private readonly settings: PassSettings,
    public progress: SolverProgress,
    private readonly tallies: readonly Tally[],
    private readonly keep: Keep,
  ) {
    super();
    if (settings.sharing.rank === 0)
      this.#search = new Search(settings.options, (operations) => keep.operate(operations), progress.search);
  }

  async start(state?: AsyncIterable<StatePiece>): Promise<void> {
    if (state) await this.keep.load(state);
    const [isConverged] = await broadcast(this.settings.sharing, [Number(this.progress.isConverged)]);
    this.progress = { ...this.progress, isConverged: isConverged > 0 };
  }

  override async startPass(): Promise<void> {
    await this.#search?.propose();
    await this.settings.sharing.sum([]);
    await this.keep.fetch();
    for (const tally of this.tallies) tally.cost = 0;
  }

  async startBatch(clock: BatchClock): Promise<void> {
    this.#clock = clock;
  }

  /** The line search needs more digits of the cost than a sum on the device would keep. */
  async update({ slice }: { slice: number }): Promise<void> {
    const tally = this.tallies.find((own) => own.slice === slice)!;
    await tally.accumulate[Math.sign(this.#clock.batch)].run();
    tally.cost += await this.step.takeCost();
  }

  /** A pass cannot be taken up in the middle, so wishes are heard only at its end. */
  async finishBatch(wish: StepAction): Promise<StepAction> {
    return this.#clock.isLast ? this.keep.deliver(this.tallies, this.#clock, wish) : "CONTINUE";
  }

  override async finishPass(): Promise<boolean> {
    const { sharing, rows } = this.settings;
    const search = this.#search;
    const costs = this.tallies.map(({ cost }) => [cost / rows]);
    const [cost] = await sumOverSlices(sharing, costs, 1);
    const isFirst = search?.state.objectives.length === 0;
    const own = await search?.judge(cost);
    if (isFirst && !own!.isAccepted)
      throw new DivergenceError("the cost of the first weights", this.#clock.step + 1, "scaling the inputs");
    const verdict = [own?.objective, own?.isAccepted, own?.isConverged].map((value) => Number(value ?? 0));
    const [objective, isAccepted, isConverged] = await broadcast(sharing, verdict);
    this.progress = { standing: { cost, objective }, isConverged: isConverged > 0, search: search?.state };
    return isAccepted > 0;
  }

  read(vector: string, span: Span): Promise<Float32Array> {
    return this.keep.read(vector, span);
  }

  /** The device may hold weights that were rejected. The next pass fetches its own. */
  async apply(): Promise<void> {
    for (const piece of piecesOf({ offset: 0, size: this.step.layout.size }, PIECE_SIZE))
      this.step.weights.write(piece.offset, await this.keep.read("weight", piece));
  }

  async restore(): Promise<void> {}

  async check(): Promise<void> {}
}

class LocalHistory implements Keep {
  readonly #whole: Span;
  readonly #history: History;
  readonly #weights: BlockVector;

  constructor({ layout, weights }: Step, options: QuasiNewtonOptions) {
    this.#whole = layout.shard(0, 1);
    this.#weights = weights;
    this.#history = new History(options, layout, this.#whole);
  }

  async load(state: AsyncIterable<StatePiece>): Promise<void> {
    for await (const { vector, offset, values } of state) this.#vector(vector).set(values, offset);
  }

  async read(vector: string, { offset, size }: Span): Promise<Float32Array> {
    return this.#vector(vector).slice(offset, offset + size);
  }

  async operate(operations: readonly Operation[]): Promise<number[]> {
    return operations.map((operation) => this.#history.run(operation).reduce((a, b) => a + b, 0));
  }

  async fetch(): Promise<void> {
    this.#weights.write(0, this.#vector("trial"));
  }

  async deliver(tallies: readonly Tally[], _clock: BatchClock, wish: StepAction): Promise<StepAction> {
    const sum = this.#vector("trialGradient");
    for (const { slice, gradient } of tallies) {
      const values = await gradient.download(this.#whole);
      if (slice === 0) sum.set(values);
      else addInto(sum, values);
    }
    return wish;
  }

  #vector(name: string): Float32Array {
    return this.#history.vectors.get(name)!;
  }
}

class RemoteHistory implements Keep {
  readonly #servers: Servers;

  constructor(client: ParameterClient, { layout, weights }: Step, options: QuasiNewtonOptions) {
    this.#servers = new Servers(client, layout, weights, { optimizer: stepRuleOf(options), wire: "f32" });
  }

  async load(state: AsyncIterable<StatePiece>): Promise<void> {
    for await (const piece of state) await this.#servers.write(piece);
    await this.#servers.start();
  }

  read(vector: string, span: Span): Promise<Float32Array> {
    return this.#servers.read(vector, span);
  }

  operate(operations: readonly Operation[]): Promise<number[]> {
    return this.#servers.operate(operations);
  }

  fetch(): Promise<unknown> {
    return this.#servers.pull();
  }

  async deliver(tallies: readonly Tally[], { step, pass }: BatchClock, wish: StepAction): Promise<StepAction> {
    for (const { slice, gradient } of tallies) await this.#servers.push(slice, gradient).finish();
    const { intent } = await this.#servers.finishBatch({ pass, wish });
    await this.#servers.pull({ omitsWeights: true }, step + 1);
    return intent;
  }
}
