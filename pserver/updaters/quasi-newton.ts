// A trainer's updaters for L-BFGS and OWL-QN. Batches only add to the pass's gradient. Trainer 0 leads the search, whose
// vectors lie on the servers or, if there are none, in its own memory.

import { range } from "../../compute/index.js";
import {
  broadcast,
  DivergenceError,
  HostView,
  LbfgsHistory,
  LbfgsSearch,
  stepRuleOf,
  sumOverSlices,
} from "../../optimizers/index.js";
import type { BlockVector, Operation, QuasiNewtonOptions, SliceGroup } from "../../optimizers/index.js";
import { PIECE_SIZE } from "../../rpc/index.js";
import { addInto, piecesOf, type Span } from "../../util/index.js";
import type { ParameterClient } from "../client/client.js";
import { RemoteParameters } from "../client/remote-parameters.js";
import { LocalTables } from "../tables.js";
import { isLastBatch, TrainerUpdater } from "../updater.js";
import type { StepAction } from "../process-group.js";
import type { BatchClock, SolverState, StatePiece, TrainableStep } from "../updater.js";
import { type Accumulator, compileAccumulator } from "./accumulator.js";

/** A step whose gradients and costs are shares of the whole pass's mean. */
interface PassStep extends TrainableStep {
  takeCost(): Promise<number>;
}

interface PassSettings {
  readonly options: QuasiNewtonOptions;
  readonly sliceGroup: SliceGroup;
  readonly rows: number;
}

/** One slice's part of the pass so far. */
interface SliceSum {
  readonly slice: number;
  readonly gradient: HostView;
  readonly accumulate: Accumulator;
  cost: number;
}

export async function createQuasiNewtonUpdater(
  step: PassStep,
  settings: PassSettings,
  solverState: SolverState,
  client?: ParameterClient,
): Promise<TrainerUpdater> {
  const { rank, trainers, slices } = settings.sliceGroup;
  const sliceSums: SliceSum[] = [];
  for (const slice of range(slices).filter((any) => any % trainers === rank)) {
    const sum = await step.gradients.zerosLike();
    sliceSums.push({
      slice,
      gradient: new HostView(sum),
      accumulate: await compileAccumulator(sum, step.gradients),
      cost: 0,
    });
  }
  const vectors = client
    ? await RemoteHistory.create(client, step, settings.options)
    : new LocalHistory(step, settings.options);
  return new QuasiNewtonUpdater(step, settings, solverState, sliceSums, vectors);
}

/** Where the search's vectors are. Only trainer 0 loads, reads and operates on them. */
interface SearchVectors {
  load(state: AsyncIterable<StatePiece>): Promise<void>;
  read(vector: string, span: Span): Promise<Float32Array>;
  runVectorOps(operations: readonly Operation[]): Promise<number[]>;
  /** Gives the device the trial weights. */
  fetch(): Promise<unknown>;
  /** Adds all trainers' sums into the trial gradient, and returns the action that they agree on. */
  pushGradient(sliceSums: readonly SliceSum[], clock: BatchClock, requested: StepAction): Promise<StepAction>;
}

class QuasiNewtonUpdater extends TrainerUpdater {
  readonly tables = LocalTables.none();
  readonly #search?: LbfgsSearch;

  constructor(
    private readonly step: PassStep,
    private readonly settings: PassSettings,
    override solverState: SolverState,
    private readonly sliceSums: readonly SliceSum[],
    private readonly vectors: SearchVectors,
  ) {
    super();
    if (settings.sliceGroup.rank === 0)
      this.#search = new LbfgsSearch(
        settings.options,
        (operations) => vectors.runVectorOps(operations),
        solverState.search,
      );
  }

  async start(state?: AsyncIterable<StatePiece>): Promise<void> {
    if (state) await this.vectors.load(state);
    const [isConverged] = await broadcast(this.settings.sliceGroup, [Number(this.solverState.isConverged)]);
    this.solverState = { ...this.solverState, isConverged: isConverged > 0 };
  }

  override async startPass(): Promise<void> {
    await this.#search?.propose();
    await this.settings.sliceGroup.sum([]);
    await this.vectors.fetch();
    for (const sliceSum of this.sliceSums) sliceSum.cost = 0;
  }

  /** The line search needs more digits of the cost than a sum on the device would keep. */
  async update(slice: number): Promise<void> {
    const sliceSum = this.sliceSums.find((own) => own.slice === slice)!;
    await sliceSum.accumulate[Math.sign(this.clock.batch)].run();
    sliceSum.cost += await this.step.takeCost();
  }

  /** A pass cannot be resumed in the middle, so a request to save or stop takes effect only at its end. */
  async finishBatch(requested: StepAction): Promise<StepAction> {
    return isLastBatch(this.clock) ? this.vectors.pushGradient(this.sliceSums, this.clock, requested) : "CONTINUE";
  }

  override async finishPass(): Promise<boolean> {
    const { sliceGroup, rows } = this.settings;
    const search = this.#search;
    const costs = this.sliceSums.map(({ cost }) => [cost / rows]);
    const [cost] = await sumOverSlices(sliceGroup, costs, 1);
    const isFirst = search?.state.objectives.length === 0;
    const own = await search?.evaluateTrial(cost);
    if (isFirst && !own!.isAccepted)
      throw new DivergenceError("the cost of the first weights", this.clock.step + 1, "scaling the inputs");
    const outcome = [own?.objective, own?.isAccepted, own?.isConverged].map((value) => Number(value ?? 0));
    const [objective, isAccepted, isConverged] = await broadcast(sliceGroup, outcome);
    this.solverState = { losses: { cost, objective }, isConverged: isConverged > 0, search: search?.state };
    return isAccepted > 0;
  }

  read(vector: string, span: Span): Promise<Float32Array> {
    return this.vectors.read(vector, span);
  }

  /** The device may hold weights that were rejected. The next pass fetches its own. */
  override async apply(): Promise<void> {
    for (const piece of piecesOf({ offset: 0, size: this.step.layout.size }, PIECE_SIZE))
      this.step.weights.write(piece.offset, await this.vectors.read("weight", piece));
  }
}

class LocalHistory implements SearchVectors {
  readonly #whole: Span;
  readonly #history: LbfgsHistory;
  readonly #weights: BlockVector;

  constructor({ layout, weights }: TrainableStep, options: QuasiNewtonOptions) {
    this.#whole = layout.shard(0, 1);
    this.#weights = weights;
    this.#history = new LbfgsHistory(options, layout, this.#whole);
  }

  async load(state: AsyncIterable<StatePiece>): Promise<void> {
    for await (const { vector, offset, values } of state) this.#vector(vector).set(values, offset);
  }

  async read(vector: string, { offset, size }: Span): Promise<Float32Array> {
    return this.#vector(vector).slice(offset, offset + size);
  }

  async runVectorOps(operations: readonly Operation[]): Promise<number[]> {
    return operations.map((operation) => this.#history.run(operation).reduce((a, b) => a + b, 0));
  }

  async fetch(): Promise<void> {
    this.#weights.write(0, this.#vector("trial"));
  }

  async pushGradient(sliceSums: readonly SliceSum[], _clock: BatchClock, requested: StepAction): Promise<StepAction> {
    const sum = this.#vector("trialGradient");
    for (const { slice, gradient } of sliceSums) {
      const values = await gradient.download(this.#whole);
      if (slice === 0) sum.set(values);
      else addInto(sum, values);
    }
    return requested;
  }

  #vector(name: string): Float32Array {
    return this.#history.vectors.get(name)!;
  }
}

class RemoteHistory implements SearchVectors {
  static async create(
    client: ParameterClient,
    { layout, weights }: TrainableStep,
    options: QuasiNewtonOptions,
  ): Promise<RemoteHistory> {
    const settings = { optimizer: stepRuleOf(options), wire: "f32" } as const;
    return new RemoteHistory(await RemoteParameters.create(client, layout, weights, settings));
  }

  private constructor(private readonly servers: RemoteParameters) {}

  async load(state: AsyncIterable<StatePiece>): Promise<void> {
    for await (const piece of state) await this.servers.write(piece);
    await this.servers.start();
  }

  read(vector: string, span: Span): Promise<Float32Array> {
    return this.servers.read(vector, span);
  }

  runVectorOps(operations: readonly Operation[]): Promise<number[]> {
    return this.servers.runVectorOps(operations);
  }

  fetch(): Promise<unknown> {
    return this.servers.pull();
  }

  async pushGradient(
    sliceSums: readonly SliceSum[],
    { step, pass }: BatchClock,
    requested: StepAction,
  ): Promise<StepAction> {
    for (const { slice, gradient } of sliceSums) await this.servers.push(slice, gradient).finish();
    const { action } = await this.servers.finishBatch({ pass, requested });
    await this.servers.pull({ omitsWeights: true }, step + 1);
    return action;
  }
}
