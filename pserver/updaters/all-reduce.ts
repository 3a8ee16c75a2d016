// Every trainer holds the whole optimizer, and gives it the sum of all gradients. Tables are on servers if there are any,
// and otherwise each trainer has a copy.

import { fanOutFor, gathered, treeBroadcast } from "../../collective/index.js";
import { ceilDiv, range } from "../../compute/index.js";
import { Mirror, ParameterLayout, type TableSettings } from "../../optimizers/index.js";
import { toBytes, toFloats, toWords } from "../../rpc/index.js";
import { Deferred } from "../../util/index.js";
import type { ParameterClient } from "../client/client.js";
import type { Parcel, PeerGroup } from "../client/peer-group.js";
import { Servers } from "../client/servers.js";
import { gradientsOf, type PlacedGradient } from "../table-gradients.js";
import { LocalTables, type Tables } from "../tables.js";
import { type BatchClock, type StatePiece, type Step, type StepAction, stepActions, strongestOf } from "../updater.js";
import { Wire, type WireType } from "../wire.js";
import { DeviceUpdater, type OwnOptimizer, ownOptimizer } from "./local.js";
import { Reducer } from "./reducer.js";

export interface AllReduceSettings extends TableSettings {
  readonly wire: WireType;
  /** Of all trainers, in a step. */
  readonly slices: number;
}

export class AllReduceUpdater extends DeviceUpdater {
  readonly tables: Tables;
  readonly #reducer: Reducer;
  /** The sums that are under way, by round of slices and then by bucket. */
  #sums: Promise<unknown>[][] = [];
  #rows: PlacedGradient[] = [];

  static async create(
    group: PeerGroup,
    step: Step,
    settings: AllReduceSettings,
    client?: ParameterClient,
  ): Promise<AllReduceUpdater> {
    const { layout, weights } = step;
    const home = client
      ? new Servers(client, new ParameterLayout([], layout.tables), weights, settings)
      : await LocalTables.create(weights.device, layout.tables, settings);
    return new AllReduceUpdater(step, await ownOptimizer(settings, step, 1), group, home, settings);
  }

  private constructor(
    step: Step,
    optimizer: OwnOptimizer,
    private readonly group: PeerGroup,
    /** Of the tables. */
    private readonly home: Servers | LocalTables,
    private readonly settings: AllReduceSettings,
  ) {
    super(step, optimizer);
    const wire = new Wire(settings.wire, step.layout.size);
    this.#reducer = new Reducer(new Mirror(step.gradients), wire, step.layout.size, settings.slices);
    for (const [name, vector] of wire.own) this.own.set(name, vector);
    this.tables = home instanceof Servers ? home.tables : home;
    if (home instanceof LocalTables && group.mesh.rank === 0)
      home.echo = (store, { keys, scores }, rows) =>
        group.share("rows", { facts: store, arrays: [keys, scores, rows] });
  }

  override async start(state?: AsyncIterable<StatePiece>): Promise<void> {
    const { group, home, step } = this;
    // Trainer 0 has shared its rows as it loaded them, and now shares none to say so.
    for (let rows: Parcel<string> | undefined; ([rows] = await group.share<string>("rows")), rows;) {
      const [keys, scores] = rows.arrays.map(toWords);
      await this.tables.write(rows.facts, { keys, scores }, toFloats(rows.arrays[2]));
    }
    await super.start(state);
    if (home instanceof Servers && state) await home.start();
    for (const vector of this.optimizer.vectors.keys()) await this.#broadcast(vector);
    const { device } = step.weights;
    const own = state && { facts: null, arrays: [await device.read(step.lossScale.state)] };
    device.write(step.lossScale.state, toFloats((await group.share("lossScale", own))[0].arrays[0]));
  }

  /** Unlike devices round differently, and would otherwise drift apart for ever. */
  override startPass(): Promise<void> {
    return this.#broadcast("weight");
  }

  override startBatch(clock: BatchClock): Promise<void> {
    this.#sums = range(ceilDiv(this.settings.slices, this.group.mesh.size)).map(() => []);
    this.#rows = [];
    return super.startBatch(clock);
  }

  offer(slice: number, last: number): void {
    const { mesh } = this.group;
    const { buckets } = this.step.layout;
    const round = Math.floor(slice / mesh.size);
    for (const bucket of buckets.slice(this.#sums[round].length, last + 1)) {
      const call = `allReduce(${bucket.size} at ${bucket.offset}, step ${this.clock.step + 1})`;
      const sum = new Deferred();
      sum.resolve(
        this.group.collective("wire", call, this.#reducer.prepare(bucket, round, slice < this.settings.slices)),
      );
      this.#sums[round].push(sum.promise);
    }
  }

  override async update({ slice }: { slice: number }): Promise<void> {
    this.offer(slice, Infinity);
    const rows = await gradientsOf(this.step, slice);
    if (this.home instanceof Servers) await this.home.pushRows(rows);
    else this.#rows.push(...rows);
    await Promise.all(this.#sums.flat());
  }

  async finishBatch(wish: StepAction): Promise<StepAction> {
    const { home, clock, group } = this;
    // A trainer with no slice in the last round still sums its blocks.
    this.offer((this.#sums.length - 1) * group.mesh.size + group.mesh.rank, Infinity);
    await Promise.all(this.#sums.flat());
    if (home instanceof LocalTables) {
      const intent = await this.#shareRows(wish);
      await this.applyAll(home);
      return intent;
    }
    const { intent, ofTables } = await home.finishBatch({ pass: clock.pass, wish });
    await this.applyDense(ofTables);
    const verdict = await this.step.weights.device.read(this.optimizer.verdict);
    await home.pull({ verdict: [...verdict], omitsWeights: true }, clock.step + 1);
    return intent;
  }

  /** Gives every trainer all gradients of tables, and returns their common intent. */
  async #shareRows(wish: StepAction): Promise<StepAction> {
    if (this.step.layout.tables.length === 0) {
      const wishes = await this.group.collective("waiting", "agree()", (peers) =>
        gathered(peers, [stepActions.indexOf(wish)]),
      );
      return stepActions[Math.max(...wishes)];
    }
    const parcels = await this.group.share("gradients", {
      facts: { wish, places: this.#rows.map(({ table, place }) => ({ table, place })) },
      arrays: this.#rows.flatMap(({ gradient: { keys, counts, values } }) => [keys, counts, values]),
    });
    for (const { facts, arrays } of parcels) {
      for (const [i, { table, place }] of facts.places.entries()) {
        const [keys, counts] = arrays.slice(3 * i, 3 * i + 2).map(toWords);
        this.sparse.add(table, place, 0, { keys, counts, values: toFloats(arrays[3 * i + 2]) });
      }
    }
    return strongestOf(parcels.map(({ facts }) => facts.wish));
  }

  /** From trainer 0. */
  async #broadcast(name: string): Promise<void> {
    const { mesh } = this.group;
    const vector = this.optimizer.vectors.get(name)!;
    for (const bucket of this.step.layout.buckets) {
      const values = mesh.rank === 0 ? await vector.read(bucket) : new Float32Array(bucket.size);
      const tree = { root: 0, fanOut: fanOutFor(values.byteLength, mesh.size) };
      await this.group.collective("wire", `broadcast(${name})`, (peers) => treeBroadcast(peers, tree, toBytes(values)));
      if (mesh.rank > 0) vector.write(bucket.offset, values);
    }
  }
}
