// Local SGD and elastic averaging. A trainer runs the optimizer on its own share of each batch, and every few steps
// moves a centre that the servers hold. Its delta from the centre is the outer optimizer's gradient.
// Tables stay on the servers, and take every step.

import { add, assign, mul, type Program, sub } from "../../compute/index.js";
import { HostView, joinParts, type SparseGradient, type TableConfig } from "../../optimizers/index.js";
import { asBytes, joinArrays, type Span } from "../../util/index.js";
import type { ParameterClient } from "../client/client.js";
import { RemoteParameters } from "../client/remote-parameters.js";
import type { RemoteTables } from "../client/remote-tables.js";
import { outerSlotsOf } from "../outer-optimizer.js";
import { type StepAction } from "../process-group.js";
import { type BatchClock, isLastBatch, type StatePiece, type TrainableStep, type UpdaterSettings } from "../updater.js";
import { pairsOf } from "./accumulator.js";
import { compileLocalOptimizer, DeviceUpdater, type LocalOptimizer } from "./device-updater.js";
import { type Exchange, FragmentExchange } from "./fragments.js";

interface Programs {
  /** Moves the weights towards the centre, and leaves that delta in the step's gradients. */
  readonly applyDelta: Program;
  /** Makes the weights the centre. */
  readonly resetToCentre: Program;
  readonly fragments?: FragmentExchange;
}

export class AveragingUpdater extends DeviceUpdater {
  readonly tables: RemoteTables;
  readonly #gradients: HostView;
  /** The vectors that the servers hold, from their names here to their names there. */
  readonly #remoteVectors = new Map([["weight", "weight"]]);
  /** The trainer's own weights, while the centre is in their place. */
  #stashed?: Float32Array;

  /** The centre moves `elasticity` of the way to the trainers' mean. Without it, all trainers meet at that mean. */
  static async create(
    client: ParameterClient,
    step: TrainableStep,
    settings: UpdaterSettings,
    elasticity?: number,
  ): Promise<AveragingUpdater> {
    const { weights, gradients } = step;
    const { trainers } = client.options;
    const centre = await weights.zerosLike();
    const share = (elasticity ?? 1) / trainers;
    const pairs = pairsOf(weights, centre);
    const deltas = pairs.flatMap(([local, central], i) => {
      const delta = mul(sub(central, local), share);
      return [assign(gradients.arenas[i].variable, delta), assign(local, add(local, delta))];
    });
    const { fragments: count, period } = settings;
    const programs = {
      fragments: count
        ? await FragmentExchange.create(step, centre, share, { count, stride: period / count })
        : undefined,
      applyDelta: await weights.device.compile(deltas),
      resetToCentre: await weights.device.compile(pairs.map(([local, central]) => assign(local, central))),
    };
    const optimizer = await compileLocalOptimizer(settings, step, settings.slices / trainers, trainers);
    const servers = await RemoteParameters.create(client, step.layout, centre, settings);
    return new AveragingUpdater(step, optimizer, servers, programs, settings, elasticity !== undefined);
  }

  private constructor(
    step: TrainableStep,
    optimizer: LocalOptimizer,
    private readonly servers: RemoteParameters,
    private readonly programs: Programs,
    private readonly settings: UpdaterSettings,
    private readonly isElastic: boolean,
  ) {
    super(step, optimizer);
    this.tables = servers.tables;
    this.#gradients = new HostView(step.gradients);
    if (settings.outer) {
      const slots = outerSlotsOf(settings.outer.options);
      for (const [name, slot] of slots) this.#remoteVectors.set(name, slot);
      this.outer = { slots: [...slots.keys()], steps: settings.outer.steps };
    }
    // The residual has a name of its own here, since a run may be resumed in a mode whose residual is a gradient, of another scale.
    for (const [name, vector] of servers.rankState) this.rankState.set(`${name}Move`, vector);
    for (const [name, vector] of this.optimizer.vectors) {
      if (name !== "weight") this.rankState.set(name, vector);
      else if (isElastic || programs.fragments) this.rankState.set("local", vector);
    }
  }

  override async start(state?: AsyncIterable<StatePiece>): Promise<void> {
    for await (const piece of state ?? []) {
      const vector = this.#remoteVectors.get(piece.vector);
      if (vector) await this.servers.write({ ...piece, vector });
      else this.write(piece);
    }
    if (state) await this.servers.start();
    await this.servers.pull();
    await this.programs.resetToCentre.run();
  }

  override async startBatch(clock: BatchClock): Promise<void> {
    await super.startBatch(clock);
    await this.programs.fragments?.startBatch(clock, this.#exchangeFragment);
  }

  /** A request to save or stop takes effect only at an exchange: every `period` steps or in its turns, and at the end of a pass. */
  async finishBatch(requested: StepAction): Promise<StepAction> {
    const { servers, clock } = this;
    const { layout } = this.step;
    const trained = layout.tables.filter(({ frozen }) => !frozen);
    await this.applyDense(layout.tables.map((table) => this.sparse.squaredNorm(table)));
    const { fragments } = this.programs;
    if (fragments && !isLastBatch(clock)) return fragments.finishBatch(clock, requested);
    const exchanges = isLastBatch(clock) || (clock.batch + 1) % this.settings.period === 0;
    if (!exchanges && layout.tables.length === 0) return "CONTINUE";

    await this.check();
    const rows = trained.length > 0 ? this.#pushRows(trained) : undefined;
    await Promise.all([rows, exchanges ? this.#pushDelta() : undefined]);
    if (exchanges && this.outer) this.outer.steps++;
    const { action, blockSquaredNorms } = await servers.finishBatch({
      pass: clock.pass,
      plateaus: clock.plateaus,
      outerStep: this.outer?.steps,
      requested: exchanges ? requested : "CONTINUE",
    });
    const squaredNorms = exchanges
      ? asBytes(joinArrays([blockSquaredNorms, new Float32Array(layout.tables.length)]))
      : undefined;
    await servers.pull({ squaredNorms, scaleAndProceed: [1, 1], omitsWeights: !exchanges }, clock.step + 1);
    if (exchanges && !this.isElastic) await this.programs.resetToCentre.run();
    return action;
  }

  override read(vector: string, span: Span): Promise<Float32Array> {
    const remote = this.#remoteVectors.get(vector);
    return remote ? this.servers.read(remote, span) : super.read(vector, span);
  }

  override async apply(): Promise<void> {
    const { weights, layout } = this.step;
    if (this.settings.optimizer.average) return super.apply();
    this.#stashed = await weights.read({ offset: 0, size: layout.size });
    await this.servers.copy("weight", weights);
  }

  override async restore(): Promise<void> {
    if (!this.#stashed) return super.apply();
    this.step.weights.write(0, this.#stashed);
    this.#stashed = undefined;
  }

  /** The outer optimizer counts a step for each round of the fragments. */
  readonly #exchangeFragment: Exchange = (fragment, deltas, step, requested) => {
    const { servers, outer } = this;
    const { pass, plateaus } = this.clock;
    const outerStep = outer && outer.steps + 1;
    if (outer && fragment.index === fragment.count - 1) outer.steps++;
    return servers.client.startOverlapped(async () => {
      await servers.push(servers.client.options.rank, deltas, fragment).finish();
      const { action, blockSquaredNorms } = await servers.finishBatch({
        pass,
        plateaus,
        outerStep,
        requested,
        fragment,
      });
      await servers.pull({ squaredNorms: asBytes(blockSquaredNorms), scaleAndProceed: [1, 1], fragment }, step);
      return action;
    });
  };

  async #pushDelta(): Promise<void> {
    await this.programs.applyDelta.run();
    await this.servers.push(this.servers.client.options.rank, this.#gradients).finish();
  }

  /** Each trainer has its own loss scale and its own norm to clip, so it sends what its own optimizer would apply. */
  async #pushRows(tables: readonly TableConfig[]): Promise<void> {
    const { rank, trainers } = this.servers.client.options;
    const [factor, proceed] = await this.step.weights.device.read(this.optimizer.scaleAndProceed);
    const scaled = (proceed ? tables : []).map(({ name: table, size }) => {
      const sum = joinParts(this.sparse.sums.get(table) as SparseGradient[], size);
      const values = sum.values.map((value) => value * (factor / trainers));
      return { table, sumOrder: rank, gradient: { ...sum, values } };
    });
    await this.servers.pushRows(scaled);
  }
}
