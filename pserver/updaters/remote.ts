// The updaters of a trainer whose optimizer is on parameter servers: they push gradients and pull weights.

import { joinArrays } from "../../compute/index.js";
import { type Clock, Mirror, type OptimizerOptions, type Span } from "../../optimizers/index.js";
import type { SentClaimRequest, Task } from "../../proto/index.js";
import { toBytes } from "../../rpc/index.js";
import type { ParameterClient } from "../client/client.js";
import type { RemoteTables } from "../client/remote-tables.js";
import { type Measures, type Push, Servers } from "../client/servers.js";
import { gradientsOf } from "../table-gradients.js";
import { ParameterUpdater } from "../updater.js";
import type { StatePiece, Step, StepAction, TrainerUpdater, Vector } from "../updater.js";
import type { WireType } from "../wire.js";

const squaresIn = ({ ofBlocks, ofTables }: Measures): Buffer => toBytes(joinArrays([ofBlocks, ofTables]));

/** In step with the other trainers. */
export class RemoteUpdater
  extends ParameterUpdater<{ slice: number }, StepAction, StepAction>
  implements TrainerUpdater
{
  readonly tables: RemoteTables;
  own: ReadonlyMap<string, Vector>;
  protected readonly servers: Servers;
  protected clock!: Clock;
  /** Whether this trainer's weights are the servers' own between batches. */
  protected isExact: boolean;
  readonly #gradients: Mirror;
  #push?: Push;

  constructor(
    client: ParameterClient,
    protected readonly step: Step,
    private readonly settings: { optimizer: OptimizerOptions; wire: WireType },
  ) {
    super();
    this.servers = new Servers(client, step.layout, step.weights, settings);
    this.tables = this.servers.tables;
    this.own = this.servers.wire.own;
    this.isExact = settings.wire === "f32";
    this.#gradients = new Mirror(step.gradients);
  }

  async start(state?: AsyncIterable<StatePiece>): Promise<void> {
    for await (const piece of state ?? []) await this.servers.write(piece);
    if (state) await this.servers.start(await this.lossScale());
    this.setLossScale(await this.servers.pull());
  }

  async startBatch(clock: Clock): Promise<void> {
    this.clock = clock;
  }

  offer(slice: number, bucket: number): void {
    (this.#push ??= this.servers.push(slice, this.#gradients)).offer(bucket);
  }

  async update({ slice }: { slice: number }): Promise<void> {
    const dense = this.#push ?? this.servers.push(slice, this.#gradients);
    this.#push = undefined;
    await Promise.all([dense.finish(), gradientsOf(this.step, slice).then((rows) => this.servers.pushRows(rows))]);
  }

  async finishBatch(wish: StepAction): Promise<StepAction> {
    const measures = await this.servers.finishBatch({ pass: this.clock.pass, wish });
    this.setLossScale(await this.servers.pull({ squares: squaresIn(measures) }, this.clock.step + 1));
    return measures.intent;
  }

  read(vector: string, span: Span): Promise<Float32Array> {
    return vector === "weight" && this.isExact ? this.step.weights.read(span) : this.servers.read(vector, span);
  }

  async apply(): Promise<void> {
    if (this.settings.optimizer.average) await this.servers.copy("average", this.step.weights);
    else if (!this.isExact) await this.servers.copy("weight", this.step.weights);
  }

  async restore(): Promise<void> {
    if (this.settings.optimizer.average || !this.isExact) await this.servers.pull();
  }

  /** The servers refuse an update as it is made, which fails `finishBatch`. */
  check(): Promise<void> {
    return Promise.resolve();
  }

  protected lossScale(): Promise<Float32Array> {
    return this.step.weights.device.read(this.step.lossScale.state);
  }

  protected setLossScale(values: Float32Array): void {
    this.step.weights.device.write(this.step.lossScale.state, values);
  }
}

/** At its own pace, on the batches that it claims. Such a run cannot be repeated, so it saves no state of its own. */
export class TaskUpdater extends RemoteUpdater {
  override own = new Map<string, Vector>();
  protected override isExact = false;
  /** That of the batch's rows, which must be set before `finishBatch`. */
  cost = 0;

  claim(request: Omit<SentClaimRequest, "stamp">): Promise<Task> {
    const { connections, stamp } = this.servers.client;
    return connections[0].call("Claim", { ...request, stamp });
  }

  override async start(state?: AsyncIterable<StatePiece>): Promise<void> {
    if (state) await super.start(state);
  }

  override async startBatch(clock: Clock): Promise<void> {
    this.clock = clock;
    await this.servers.pull();
  }

  /** Wishes go with claims. */
  override async finishBatch(): Promise<StepAction> {
    const measures = await this.servers.finishBatch({ pass: this.clock.pass, cost: this.cost });
    const squares = measures.isDiscarded ? undefined : squaresIn(measures);
    const lossScale = await this.lossScale();
    this.setLossScale(await this.servers.pull({ squares, lossScale: [...lossScale], omitsWeights: true }));
    return "CONTINUE";
  }

  override restore(): Promise<void> {
    return Promise.resolve();
  }
}
