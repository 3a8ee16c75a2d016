// The updater of coordinate descent. It needs no gradient from backward: a pass is one round over rows that it holds.

import { range } from "../../compute/index.js";
import { Booster, broadcast, DivergenceError, ParameterLayout, stepRuleOf } from "../../optimizers/index.js";
import type { BlockVector, BoosterSetup } from "../../optimizers/index.js";
import type { Phases, Span } from "../../util/index.js";
import type { ParameterClient } from "../client/client.js";
import { RemoteParameters } from "../client/remote-parameters.js";
import { LocalTables } from "../tables.js";
import { oneHotAction, type StepAction, strongestCounted } from "../process-group.js";
import { type SolverState, type StatePiece, TrainerUpdater } from "../updater.js";

/** The model as it lies on the device: its weight and then any bias. */
export interface LinearModel {
  readonly layout: ParameterLayout;
  readonly weights: BlockVector;
}

export class BoosterUpdater extends TrainerUpdater {
  readonly tables = LocalTables.none();
  #weights!: Float32Array;
  #booster?: Booster;

  /** If the job has servers, they only add up the trainers' sums. */
  constructor(
    private readonly model: LinearModel,
    private readonly setup: BoosterSetup,
    override solverState: SolverState,
    private readonly phases: Phases,
    private readonly client?: ParameterClient,
  ) {
    super();
  }

  async start(state?: AsyncIterable<StatePiece>): Promise<void> {
    const { layout, weights } = this.model;
    const { problem, sliceGroup, options } = this.setup;
    for await (const { offset, values } of state ?? []) weights.write(offset, values);
    if (state && this.client) {
      const settings = { optimizer: stepRuleOf(options), wire: "f32" } as const;
      const servers = await RemoteParameters.create(this.client, new ParameterLayout([]), weights, settings);
      await servers.start();
    }
    const own = new Float32Array(problem.groups * (problem.features + 1));
    for (const i of range(layout.parameters.length))
      own.set(await weights.read(layout.parameters[i]), i * problem.groups * problem.features);
    this.#weights = Float32Array.from(await broadcast(sliceGroup, own));
    this.#uploadWeights();
    const [isConverged] = await broadcast(sliceGroup, [Number(this.solverState.isConverged)]);
    this.solverState = { isConverged: isConverged > 0 };
  }

  async update(): Promise<void> {}

  async finishBatch(requested: StepAction): Promise<StepAction> {
    return strongestCounted(await this.setup.sliceGroup.sum(oneHotAction(requested)));
  }

  override async finishPass(): Promise<boolean> {
    const booster = (this.#booster ??= await Booster.open(this.model.weights.device, this.setup, this.#weights));
    await this.phases.during("device", () => booster.round());
    const { losses, isConverged } = booster;
    if (!Number.isFinite(losses.objective))
      throw new DivergenceError(
        "the loss",
        this.clock.step + 1,
        "shotgun, a lower learningRate, or scaling the inputs",
      );
    this.#uploadWeights();
    this.solverState = { losses, isConverged };
    return true;
  }

  read(_vector: string, span: Span): Promise<Float32Array> {
    return this.model.weights.read(span);
  }

  override close(): void {
    this.#booster?.close();
  }

  /** Every trainer scores with the weights on its device, also if no pass is left to run. */
  #uploadWeights(): void {
    const { layout, weights } = this.model;
    const { groups, features } = this.setup.problem;
    for (const [i, { offset, size }] of layout.parameters.entries())
      weights.write(offset, this.#weights.subarray(i * groups * features, i * groups * features + size));
  }
}
