// The updaters of a trainer whose optimizer is on parameter servers: they push gradients and pull weights.

import { joinArrays } from "../../compute/index.js";
import { type Clock, HostView, type OptimizerOptions, type Span } from "../../optimizers/index.js";
import { toBytes } from "../../rpc/index.js";
import type { ParameterClient } from "../client/client.js";
import { type GradientNorms, type Push, RemoteParameters } from "../client/remote-parameters.js";
import type { RemoteTables } from "../client/remote-tables.js";
import { TrainerUpdater } from "../updater.js";
import type { BatchClock, StatePiece, Step, StepAction, Vector } from "../updater.js";
import type { WireType } from "../wire.js";

const squaresIn = ({ blockSquares, tableSquares }: GradientNorms): Buffer =>
  toBytes(joinArrays([blockSquares, tableSquares]));

/** Takes each step together with the other trainers. */
export class RemoteUpdater extends TrainerUpdater {
  readonly tables: RemoteTables;

  protected readonly servers: RemoteParameters;
  /** Whether this trainer's weights are the servers' own between batches. */
  protected isExact: boolean;
  readonly #gradients: HostView;
  #push?: Push;

  constructor(
    protected readonly client: ParameterClient,
    protected readonly step: Step,
    private readonly settings: { optimizer: OptimizerOptions; wire: WireType },
  ) {
    super();
    this.servers = new RemoteParameters(client, step.layout, step.weights, settings);
    this.tables = this.servers.tables;
    for (const [name, vector] of this.servers.wire.rankState) this.rankState.set(name, vector);
    this.isExact = settings.wire === "f32";
    this.#gradients = new HostView(step.gradients);
  }

  async start(state?: AsyncIterable<StatePiece>): Promise<void> {
    for await (const piece of state ?? []) await this.servers.write(piece);
    if (state) await this.servers.start(await this.lossScale());
    this.setLossScale(await this.servers.pull());
  }

  override onBucketReady(slice: number, bucket: number): void {
    (this.#push ??= this.servers.push(slice, this.#gradients)).offer(bucket);
  }

  async update(slice: number): Promise<void> {
    const dense = this.#push ?? this.servers.push(slice, this.#gradients);
    this.#push = undefined;
    await Promise.all([dense.finish(), this.servers.pushLookups(this.step, slice)]);
  }

  async finishBatch(requested: StepAction): Promise<StepAction> {
    const norms = await this.servers.finishBatch({ pass: this.clock.pass, requested });
    this.setLossScale(await this.servers.pull({ squares: squaresIn(norms) }, this.clock.step + 1));
    return norms.action;
  }

  read(vector: string, span: Span): Promise<Float32Array> {
    return vector === "weight" && this.isExact ? this.step.weights.read(span) : this.servers.read(vector, span);
  }

  override async apply(): Promise<void> {
    if (this.settings.optimizer.average) await this.servers.copy("average", this.step.weights);
    else if (!this.isExact) await this.servers.copy("weight", this.step.weights);
  }

  override async restore(): Promise<void> {
    if (this.settings.optimizer.average || !this.isExact) await this.servers.pull();
  }

  protected lossScale(): Promise<Float32Array> {
    return this.step.weights.device.read(this.step.lossScale.state);
  }

  protected setLossScale(values: Float32Array): void {
    this.step.weights.device.write(this.step.lossScale.state, values);
  }
}

/** What server 0 gives a trainer of an asynchronous job to do, after `step` steps and `done` batches of the pass. */
export interface Task extends Clock {
  readonly done: number;
  /** A task has one of these three. Only trainer 0 gets the end of a round. */
  readonly batch?: number;
  readonly roundEnd?: { readonly action: StepAction; readonly cost: number; readonly discarded: number } | null;
  readonly ending?: "NONE" | "FINISHED" | "STOPPED";
}

/** Between rounds, trainer 0 gives either the next `round` of batches, or how the job has ended. */
interface Claim extends Pick<Task, "ending"> {
  readonly requested?: StepAction;
  readonly round?: { readonly pass: number; readonly batch: number; readonly end: number };
}

/** Takes steps at its own pace, on the batches that it claims. Such a run cannot be repeated, so it saves no `rankState`. */
export class AsyncRemoteUpdater extends RemoteUpdater {
  override readonly rankState = new Map<string, Vector>();
  protected override isExact = false;
  /** The summed cost of the batch's rows, which must be set before `finishBatch`. */
  cost = 0;

  claim(request: Claim): Promise<Task> {
    return this.client.connections[0].call("Claim", request);
  }

  override async start(state?: AsyncIterable<StatePiece>): Promise<void> {
    if (state) await super.start(state);
  }

  override async startBatch(clock: BatchClock): Promise<void> {
    this.clock = clock;
    await this.servers.pull();
  }

  /** Requests to save or stop travel with `claim`. */
  override async finishBatch(): Promise<StepAction> {
    const norms = await this.servers.finishBatch({ pass: this.clock.pass, cost: this.cost });
    const squares = norms.isDiscarded ? undefined : squaresIn(norms);
    const lossScale = await this.lossScale();
    this.setLossScale(await this.servers.pull({ squares, lossScale: [...lossScale], omitsWeights: true }));
    return "CONTINUE";
  }

  override restore(): Promise<void> {
    return Promise.resolve();
  }
}
