// Local SGD and elastic averaging. A trainer runs the optimizer on its own share of each batch, and every few steps
// moves a centre that the servers hold. To them that move is a gradient, for plain SGD at a rate of 1.
// Tables stay on the servers, and take every step.

import { add, assign, joinArrays, mul, type Program, sub } from "../../compute/index.js";
import { Mirror, optimizerSchema, type Span, type SparseGradient, type TableSettings } from "../../optimizers/index.js";
import { toBytes } from "../../rpc/index.js";
import type { ParameterClient } from "../client/client.js";
import type { RemoteTables } from "../client/remote-tables.js";
import { Servers } from "../client/servers.js";
import type { StatePiece, Step, StepAction } from "../updater.js";
import type { WireType } from "../wire.js";
import { DeviceUpdater, type OwnOptimizer, ownOptimizer, pairsOf } from "./local.js";

export const centreOptimizer = optimizerSchema.parse({ type: "sgd", learningRate: 1 });

export interface AveragingSettings extends TableSettings {
  readonly wire: WireType;
  /** This trainer's, in a step. */
  readonly slices: number;
  /** The steps between exchanges. A pass also ends with one. */
  readonly period: number;
  /** The share of the way to the trainers' mean that the centre moves. Without it, all meet at that mean. */
  readonly elasticity?: number;
}

interface Programs {
  /** Leaves this trainer's pull on the centre in the step's gradients. */
  readonly pull: Program;
  /** Makes the weights the centre. */
  readonly adopt: Program;
}

export class AveragingUpdater extends DeviceUpdater {
  readonly tables: RemoteTables;
  readonly #gradients: Mirror;
  /** The trainer's own weights, while the centre is in their place. */
  #aside?: Float32Array;

  static async create(client: ParameterClient, step: Step, settings: AveragingSettings): Promise<AveragingUpdater> {
    const { weights, gradients } = step;
    const { trainers } = client.enrolment;
    const centre = await weights.twin();
    const share = (settings.elasticity ?? 1) / trainers;
    const pairs = pairsOf(weights, centre);
    const pull = pairs.flatMap(([own, middle], i) => {
      const move = mul(sub(middle, own), share);
      return [assign(gradients.arenas[i].variable, move), assign(own, add(own, move))];
    });
    const programs = {
      pull: await weights.device.compile(pull),
      adopt: await weights.device.compile(pairs.map(([own, middle]) => assign(own, middle))),
    };
    const optimizer = await ownOptimizer(settings, step, settings.slices, trainers);
    return new AveragingUpdater(
      step,
      optimizer,
      new Servers(client, step.layout, centre, settings),
      programs,
      settings,
    );
  }

  private constructor(
    step: Step,
    optimizer: OwnOptimizer,
    private readonly servers: Servers,
    private readonly programs: Programs,
    private readonly settings: AveragingSettings,
  ) {
    super(step, optimizer);
    this.tables = servers.tables;
    this.#gradients = new Mirror(step.gradients);
    // Under its own name, since a run may be resumed in a mode whose residual is a gradient, of another scale.
    for (const [name, vector] of servers.wire.own) this.own.set(`${name}Move`, vector);
    for (const [name, vector] of this.optimizer.vectors) {
      if (name !== "weight") this.own.set(name, vector);
      else if (settings.elasticity !== undefined) this.own.set("local", vector);
    }
  }

  override async start(state?: AsyncIterable<StatePiece>): Promise<void> {
    for await (const piece of state ?? []) {
      if (piece.vector === "weight") await this.servers.write(piece);
      else this.write(piece);
    }
    if (state) await this.servers.start();
    await this.servers.pull();
    await this.programs.adopt.run();
  }

  /** A wish is heard only at an exchange. */
  async finishBatch(wish: StepAction): Promise<StepAction> {
    const { servers, clock } = this;
    const { layout } = this.step;
    const trained = layout.tables.filter(({ frozen }) => !frozen);
    await this.applyDense(layout.tables.map((table) => this.sparse.total(table)));
    const exchanges = clock.isLast || (clock.batch + 1) % this.settings.period === 0;
    if (!exchanges && layout.tables.length === 0) return "CONTINUE";

    await this.check();
    const rows = trained.length > 0 ? this.#pushRows(trained.map(({ name }) => name)) : undefined;
    await Promise.all([rows, exchanges ? this.#pushMove() : undefined]);
    const { intent, ofBlocks } = await servers.finishBatch({ pass: clock.pass, wish: exchanges ? wish : "CONTINUE" });
    const squares = exchanges ? toBytes(joinArrays([ofBlocks, new Float32Array(layout.tables.length)])) : undefined;
    await servers.pull({ squares, verdict: [1, 1], omitsWeights: !exchanges }, clock.step + 1);
    if (exchanges && this.settings.elasticity === undefined) await this.programs.adopt.run();
    return intent;
  }

  override read(vector: string, span: Span): Promise<Float32Array> {
    return vector === "weight" ? this.servers.read(vector, span) : super.read(vector, span);
  }

  override async apply(): Promise<void> {
    const { weights, layout } = this.step;
    if (this.settings.optimizer.average) return super.apply();
    this.#aside = await weights.read({ offset: 0, size: layout.size });
    await this.servers.copy("weight", weights);
  }

  override async restore(): Promise<void> {
    if (!this.#aside) return super.apply();
    this.step.weights.write(0, this.#aside);
    this.#aside = undefined;
  }

  async #pushMove(): Promise<void> {
    await this.programs.pull.run();
    await this.servers.push(this.servers.client.enrolment.trainer, this.#gradients).finish();
  }

  /** Each trainer has its own loss scale and its own norm to clip, so it sends what its own optimizer would apply. */
  async #pushRows(tables: readonly string[]): Promise<void> {
    const { trainer, trainers } = this.servers.client.enrolment;
    const [factor, proceed] = await this.step.weights.device.read(this.optimizer.verdict);
    const scaled = (proceed ? tables : []).map((table) => {
      const sum = this.sparse.sums.get(table) as SparseGradient;
      const values = sum.values.map((value) => value * (factor / trainers));
      return { table, place: trainer, gradient: { ...sum, values } };
    });
    await this.servers.pushRows(scaled);
  }
}
