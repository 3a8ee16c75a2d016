// The updaters of a trainer whose optimizer is on parameter servers: they push gradients and pull weights.

import { type Clock, HostView } from "../../optimizers/index.js";
import { isLoopback, PIECE_SIZE } from "../../rpc/index.js";
import { asBytes, joinArrays, type Span } from "../../util/index.js";
import type { GradientNorms, Push, RemoteParameters } from "../client/remote-parameters.js";
import type { RemoteTables } from "../client/remote-tables.js";
import { TrainerUpdater } from "../updater.js";
import type { StepAction } from "../process-group.js";
import type { BatchClock, StatePiece, TrainableStep, RecoveryState, UpdaterSettings, Vector } from "../updater.js";

const squaredNormsIn = ({ blockSquaredNorms, tableSquares }: GradientNorms): Buffer =>
  asBytes(joinArrays([blockSquaredNorms, tableSquares]));

/** Takes each step together with the other trainers. */
export class RemoteUpdater extends TrainerUpdater {
  readonly tables: RemoteTables;
  override readonly isDenseOnServers = true;

  /** Whether this trainer's weights are the servers' own between batches. */
  protected isExact: boolean;
  readonly #gradients: HostView;
  /** Whether the weights come back while the gradient goes out. A step that may be clipped cannot be known in parts. */
  protected pullsEarly: boolean;
  #push?: Push;
  #earlyPull?: Promise<unknown>;
  #recoveryState?: Promise<RecoveryState>;

  constructor(
    protected readonly servers: RemoteParameters,
    protected readonly step: TrainableStep,
    private readonly settings: Pick<UpdaterSettings, "optimizer" | "wire" | "slices" | "pullEarly">,
  ) {
    super();
    this.tables = servers.tables;
    for (const [name, vector] of servers.rankState) this.rankState.set(name, vector);
    this.isExact = settings.wire === "f32";
    // An early pull fills both directions of a link at once, but makes more calls, and more work for the servers.
    const { pullEarly = step.layout.size >= PIECE_SIZE && !servers.client.options.servers.every(isLoopback) } =
      settings;
    this.pullsEarly = pullEarly && settings.optimizer.clipNorm === undefined;
    this.#gradients = new HostView(step.gradients);
  }

  async start(state?: AsyncIterable<StatePiece>): Promise<void> {
    for await (const piece of state ?? []) await this.servers.write(piece);
    if (state) await this.servers.start(await this.step.lossScale.read());
    this.step.lossScale.write((await this.servers.pull()).lossScale);
  }

  override onBucketReady(slice: number, bucket: number): void {
    (this.#push ??= this.servers.push(slice, this.#gradients)).offer(bucket);
  }

  async update(slice: number): Promise<void> {
    const dense = this.#push ?? this.servers.push(slice, this.#gradients);
    this.#push = undefined;
    // Once its last slice has run, a trainer has no more use for its weights.
    if (this.pullsEarly && slice + this.servers.client.options.trainers >= this.settings.slices)
      this.#earlyPull = this.servers.pullEarly(this.clock);
    await Promise.all([dense.finish(), this.servers.pushLookups(this.step, slice)]);
  }

  override onRecoveryState(recoveryState: Promise<RecoveryState>): void {
    this.#recoveryState = recoveryState;
  }

  async finishBatch(requested: StepAction): Promise<StepAction> {
    const { servers, clock } = this;
    const early = this.#earlyPull;
    this.#earlyPull = undefined;
    const { pass, plateaus } = clock;
    const norms = await servers.finishBatch({ pass, plateaus, requested, recoveryState: await this.#recoveryState });
    const pulled = servers.pull(
      { squaredNorms: squaredNormsIn(norms), omitsWeights: early !== undefined },
      clock.step + 1,
    );
    const [{ lossScale, isSkipped }] = await Promise.all([pulled, early]);
    if (early && isSkipped) await servers.pull();
    this.step.lossScale.write(lossScale);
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
  readonly round?: Omit<Clock, "step"> & { readonly batch: number; readonly end: number };
}

/** Takes steps at its own pace, on the batches that it claims. Such a run cannot be repeated, so it saves no `rankState`. */
export class AsyncRemoteUpdater extends RemoteUpdater {
  override readonly rankState = new Map<string, Vector>();
  protected override isExact = false;
  protected override pullsEarly = false;
  /** The summed cost of the batch's rows, which must be set before `finishBatch`. */
  cost = 0;

  claim(request: Claim): Promise<Task> {
    return this.servers.client.connections[0].call("Claim", request);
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
    const { pass, plateaus } = this.clock;
    const norms = await this.servers.finishBatch({ pass, plateaus, cost: this.cost });
    const squaredNorms = norms.isDiscarded ? undefined : squaredNormsIn(norms);
    const lossScale = await this.step.lossScale.read();
    const outcome = await this.servers.pull({ squaredNorms, lossScale, omitsWeights: true });
    this.step.lossScale.write(outcome.lossScale);
    return "CONTINUE";
  }

  override restore(): Promise<void> {
    return Promise.resolve();
  }
}
