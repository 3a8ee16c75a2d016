// The updater of coordinate descent. It needs no gradient from backward: a pass is one round over rows that it holds.

import { range } from "../../compute/index.js";
import { Booster, broadcast, DivergenceError, ParameterLayout, stepRuleOf } from "../../optimizers/index.js";
import type { BlockVector, BoosterSetup, Span } from "../../optimizers/index.js";
import type { Phases } from "../../util/index.js";
import type { ParameterClient } from "../client/client.js";
import { Servers } from "../client/servers.js";
import { LocalTables } from "../tables.js";
import { ParameterUpdater, stepActions } from "../updater.js";
import type { BatchClock, SolverProgress, StatePiece, StepAction, TrainerUpdater, Vector } from "../updater.js";

/** The model as it lies on the device: its weight and then any bias. */
export interface LinearModel {
  readonly layout: ParameterLayout;
  readonly weights: BlockVector;
}

export class BoosterUpdater
  extends ParameterUpdater<{ slice: number }, StepAction, StepAction>
  implements TrainerUpdater
{
  readonly tables = LocalTables.none();
  readonly own = new Map<string, Vector>();
  #clock!: BatchClock;
  #weights!: Float32Array;
  #booster?: Booster;

  /** Any servers only add up the trainers' sums. */
  constructor(
    private readonly model: LinearModel,
    private readonly setup: BoosterSetup,
    public progress: SolverProgress,
    private readonly phases: Phases,
    private readonly client?: ParameterClient,
  ) {
    super();
  }

  async start(state?: AsyncIterable<StatePiece>): Promise<void> {
    const { layout, weights } = this.model;
    const { problem, sharing, options } = this.setup;
    for await (const { offset, values } of state ?? []) weights.write(offset, values);
    if (state && this.client) {
      const settings = { optimizer: stepRuleOf(options), wire: "f32" } as const;
      await new Servers(this.client, new ParameterLayout([]), weights, settings).start();
    }
    const own = new Float32Array(problem.groups * (problem.features + 1));
    for (const i of range(layout.parameters.length))
      own.set(await weights.read(layout.parameters[i]), i * problem.groups * problem.features);
    this.#weights = Float32Array.from(await broadcast(sharing, own));
    const [isConverged] = await broadcast(sharing, [Number(this.progress.isConverged)]);
    this.progress = { isConverged: isConverged > 0 };
  }

  async startBatch(clock: BatchClock): Promise<void> {
    this.#clock = clock;
  }

  async update(): Promise<void> {}

  async finishBatch(wish: StepAction): Promise<StepAction> {
    const wishes = await this.setup.sharing.sum(stepActions.map((intent) => Number(intent === wish)));
    return stepActions[wishes.findLastIndex((count) => count > 0)];
  }

  override async finishPass(): Promise<boolean> {
    const { layout, weights } = this.model;
    const { groups, features } = this.setup.problem;
    const booster = (this.#booster ??= await Booster.open(weights.device, this.setup, this.#weights));
    await this.phases.during("device", () => booster.round());
    const { standing, isConverged } = booster;
    if (!Number.isFinite(standing.objective))
      throw new DivergenceError(
        "the loss",
        this.#clock.step + 1,
        "shotgun, a lower learningRate, or scaling the inputs",
      );
    for (const [i, { offset, size }] of layout.parameters.entries())
      weights.write(offset, this.#weights.subarray(i * groups * features, i * groups * features + size));
    this.progress = { standing, isConverged };
    return true;
  }

  read(_vector: string, span: Span): Promise<Float32Array> {
    return this.model.weights.read(span);
  }

  async apply(): Promise<void> {}

  async restore(): Promise<void> {}

  async check(): Promise<void> {}

  close(): void {
    this.#booster?.close();
  }
}
