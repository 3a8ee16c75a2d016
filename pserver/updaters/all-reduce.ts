// Every trainer holds the whole optimizer, and gives it the sum of all gradients. Tables are on servers if there are any,
// and otherwise each trainer has a copy.

import { fanOutFor, treeBroadcast } from "../../collective/index.js";
import { ceilDiv, range } from "../../compute/index.js";
import { HostView, ParameterLayout } from "../../optimizers/index.js";
import { toFloats, toWords } from "../../rpc/index.js";
import { asBytes, inBackground } from "../../util/index.js";
import type { ParameterClient } from "../client/client.js";
import type { PeerGroup } from "../client/peer-group.js";
import { RemoteParameters } from "../client/remote-parameters.js";
import type { OrderedGradient } from "../table-gradients.js";
import { LocalTables, type Tables } from "../tables.js";
import { oneHotAction, type StepAction, strongestAction, strongestCounted } from "../process-group.js";
import type { BatchClock, StatePiece, TrainableStep, UpdaterSettings } from "../updater.js";
import { decodeInto, encodeRows, widthOfWire, Wire } from "../wire.js";
import { compileChecksum } from "./checksum.js";
import { compileLocalOptimizer, DeviceUpdater, type LocalOptimizer } from "./device-updater.js";
import { Reducer } from "./reducer.js";

/** Some buckets are on the wire while others are added up, or wait for their second hop. */
const BUCKETS_IN_FLIGHT = 4;

export class AllReduceUpdater extends DeviceUpdater {
  readonly tables: Tables;
  readonly #reducer: Reducer;
  /** The sums that are under way, by microstep and then by bucket. */
  #sums: Promise<unknown>[][] = [];
  #rows: OrderedGradient[] = [];
  #checksum?: () => Promise<string>;

  static async create(
    group: PeerGroup,
    step: TrainableStep,
    settings: UpdaterSettings,
    client?: ParameterClient,
  ): Promise<AllReduceUpdater> {
    const { layout, weights } = step;
    const tableHost = client
      ? await RemoteParameters.create(client, new ParameterLayout([], layout.tables), weights, settings)
      : await LocalTables.create(weights.device, layout.tables, settings);
    return new AllReduceUpdater(step, await compileLocalOptimizer(settings, step, 1), group, tableHost, settings);
  }

  private constructor(
    step: TrainableStep,
    optimizer: LocalOptimizer,
    private readonly group: PeerGroup,
    /** Where the tables are. */
    private readonly tableHost: RemoteParameters | LocalTables,
    private readonly settings: UpdaterSettings,
  ) {
    super(step, optimizer);
    const wire = new Wire(settings.wire, step.layout.size);
    this.#reducer = new Reducer(new HostView(step.gradients), wire, step.layout.size, settings.slices);
    for (const [name, vector] of wire.rankState) this.rankState.set(name, vector);
    this.tables = tableHost instanceof RemoteParameters ? tableHost.tables : tableHost;
    if (tableHost instanceof LocalTables && wire.type !== "f32")
      tableHost.roundToWire = (rows) => decodeInto(wire.type, encodeRows(wire.type, rows), rows);
    if (tableHost instanceof LocalTables && group.mesh.rank === 0)
      tableHost.onWrite = (store, { keys, scores }, rows) =>
        group.allGatherObject("rows", { metadata: store, arrays: [keys, scores, rows] });
  }

  override async start(state?: AsyncIterable<StatePiece>): Promise<void> {
    const { group, tableHost, step } = this;
    // Receives the rows that trainer 0 sent while loading them. An all-gather with no message ends them.
    for (let rows; (rows = (await group.allGatherObject<string>("rows")).at(0));) {
      const [keys, scores] = rows.arrays.map(toWords);
      await this.tables.write(rows.metadata, { keys, scores }, toFloats(rows.arrays[2]));
    }
    await super.start(state);
    if (tableHost instanceof RemoteParameters && state) await tableHost.start();
    for (const vector of this.optimizer.vectors.keys()) await this.#broadcast(vector);
    const own = state && { metadata: await step.lossScale.read(), arrays: [] };
    step.lossScale.write((await group.allGatherObject("lossScale", own))[0].metadata);
  }

  /** Broadcasts the weights if they differ, since unlike devices round differently and would drift apart for ever. */
  override async startPass(): Promise<void> {
    this.#checksum ??= await compileChecksum(this.step.weights);
    const all = await this.group.allGatherObject("checksum", { metadata: await this.#checksum(), arrays: [] });
    if (all.some(({ metadata }) => metadata !== all[0].metadata)) await this.#broadcast("weight");
  }

  override startBatch(clock: BatchClock): Promise<void> {
    this.#sums = range(ceilDiv(this.settings.slices, this.group.mesh.size)).map(() => []);
    this.#rows = [];
    return super.startBatch(clock);
  }

  override onBucketReady(slice: number, last: number): void {
    const { mesh } = this.group;
    const { buckets } = this.step.layout;
    const microstep = Math.floor(slice / mesh.size);
    for (const bucket of buckets.slice(this.#sums[microstep].length, last + 1)) {
      const call = `allReduce(${bucket.size} at ${bucket.offset}, step ${this.clock.step + 1})`;
      const sum = this.#reducer.prepare(bucket, microstep, slice < this.settings.slices);
      const queue = this.#sums[microstep].length % BUCKETS_IN_FLIGHT;
      this.#sums[microstep].push(inBackground(this.group.collective("wire", call, sum, queue)));
    }
  }

  override async update(slice: number): Promise<void> {
    this.onBucketReady(slice, Infinity);
    if (this.tableHost instanceof RemoteParameters) await this.tableHost.pushLookups(this.step, slice);
    else this.#rows.push(...(await this.sparse.read(this.step, slice)));
    await Promise.all(this.#sums.flat());
  }

  async finishBatch(requested: StepAction): Promise<StepAction> {
    const { tableHost, clock, group } = this;
    // A trainer with no slice in the last microstep still sums its blocks.
    this.onBucketReady((this.#sums.length - 1) * group.mesh.size + group.mesh.rank, Infinity);
    await Promise.all(this.#sums.flat());
    if (tableHost instanceof LocalTables) {
      const action = await this.#shareRows(requested);
      await this.applyAll(tableHost);
      return action;
    }
    const { action, tableSquares } = await tableHost.finishBatch({
      pass: clock.pass,
      plateaus: clock.plateaus,
      requested,
    });
    await this.applyDense(tableSquares);
    const scaleAndProceed = await this.step.weights.device.read(this.optimizer.scaleAndProceed);
    await tableHost.pull({ scaleAndProceed: [...scaleAndProceed], omitsWeights: true }, clock.step + 1);
    return action;
  }

  /** Gives every trainer all gradients of tables, and returns their common action. */
  async #shareRows(requested: StepAction): Promise<StepAction> {
    if (this.step.layout.tables.length === 0) {
      return strongestCounted(await this.group.allReduce(oneHotAction(requested)));
    }
    const { wire } = this.settings;
    const messages = await this.group.allGatherObject("gradients", {
      metadata: { requested, parts: this.#rows.map(({ table, sumOrder }) => ({ table, sumOrder })) },
      arrays: this.#rows.flatMap(({ gradient: { keys, counts, values } }) => [keys, counts, encodeRows(wire, values)]),
    });
    for (const { metadata, arrays } of messages) {
      for (const [i, { table, sumOrder }] of metadata.parts.entries()) {
        const [keys, counts] = arrays.slice(3 * i, 3 * i + 2).map(toWords);
        const gradient = this.sparse.allocate({ keys, counts }, arrays[3 * i + 2].length / widthOfWire(wire));
        decodeInto(wire, arrays[3 * i + 2], gradient.values);
        this.sparse.add({ table, sumOrder, gradient });
      }
    }
    return strongestAction(messages.map(({ metadata }) => metadata.requested));
  }

  /** Copies one of trainer 0's vectors to the others. */
  async #broadcast(name: string): Promise<void> {
    const { mesh } = this.group;
    const vector = this.optimizer.vectors.get(name)!;
    for (const bucket of this.step.layout.buckets) {
      const values = mesh.rank === 0 ? await vector.read(bucket) : new Float32Array(bucket.size);
      const tree = { root: 0, fanOut: fanOutFor(values.byteLength, mesh.size) };
      await this.group.collective("wire", `broadcast(${name})`, (peers) => treeBroadcast(peers, tree, asBytes(values)));
      if (mesh.rank > 0) vector.write(bucket.offset, values);
    }
  }
}
