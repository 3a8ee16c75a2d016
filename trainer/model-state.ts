// Trainer 0's view of all the run's tensors, wherever they live: it loads the first ones, and lists them for saving.

import {
  changedTensors,
  countRows,
  currentBuffers,
  currentState,
  initialPieces,
  KeyTexts,
  loadTable,
  shardedStoresOf,
  tableTensors,
} from "../checkpoint/index.js";
import type { ShardManifest } from "../checkpoint/index.js";
import type { LoadedData } from "../data/index.js";
import type { SavedKind, TensorSource } from "../files/index.js";
import { type Clock, createRule, isLinear, isQuasiNewton, slotsOf, type TableConfig } from "../optimizers/index.js";
import { modes, type TrainerUpdater } from "../pserver/index.js";
import type { Preparation } from "./preparation.js";
import type { Replica } from "./process.js";

/** The vectors that the optimizer keeps beside the dense weights. */
export function slotsIn({ job: { optimizer }, network }: Pick<Preparation, "job" | "network">): readonly string[] {
  if (isLinear(optimizer)) return [];
  return isQuasiNewton(optimizer) ? slotsOf(optimizer) : createRule(optimizer, network.layout.parameters).slots;
}

/** The fewest vectors of the parameters' size that a trainer's device holds beside them: the gradient, and any slots. */
export function stateVectorsIn(preparation: Pick<Preparation, "job" | "network">, isAlone: boolean): number {
  const { optimizer, cluster } = preparation.job;
  if (isLinear(optimizer)) return 0;
  const { connectsPeers, hasLocalWeights } = modes[cluster.mode];
  const hasSlots = !isQuasiNewton(optimizer) && (isAlone || connectsPeers || hasLocalWeights);
  return 1 + (hasSlots ? slotsIn(preparation).length : 0);
}

/** The shards that servers are writing. */
export interface PendingShards {
  readonly manifest: ShardManifest;
  readonly written: Promise<unknown>;
}

/** The size past which servers save their own shards. Trainer 0 saves smaller state quickly, and in one file. */
const MIN_SHARDED_BYTES = 1 << 28;

const NO_SHARDS =
  "Training waits while trainer 0 saves what the servers hold. They save it themselves if all may write to this " +
  "run's folder, which `scull pserver --out` names";

export class ModelState {
  /** The ids behind the keys of each hash table, by its name. */
  readonly #texts = new Map<string, KeyTexts>();
  readonly #slots: readonly string[];
  #hasAskedServers = false;

  constructor(
    private readonly replica: Replica,
    private readonly updater: TrainerUpdater,
  ) {
    this.#slots = [...slotsIn(replica), ...(updater.outer?.slots ?? [])];
  }

  /** Starts the updater from the run's initial state, or with `isHeld` from the state that the servers have kept. */
  async load(isResumed: boolean, isHeld: boolean): Promise<void> {
    const { job, network, initial, data } = this.replica;
    const { tables } = this.updater;
    const source = { ...initial, seed: job.train.seed, tableStep: initial.earlierSteps + initial.position.step };
    for (const [i, table] of network.layout.tables.entries()) {
      if (!isHeld) await loadTable(tables, table, network.tables[i], job, source);
      if (table.capacity) this.#texts.set(table.name, await KeyTexts.gather(network.tables[i], data, initial.tensors));
    }
    if (isHeld) return this.updater.start();
    // A new run prunes anew, so that it may prune more than the one that it starts from. Its outer optimizer is new too.
    const renewed = isResumed ? [] : ["pruned", ...(this.updater.outer?.slots ?? [])];
    const kept = this.#slots.filter((slot) => initial.hasOptimizerState && !renewed.includes(slot));
    await this.updater.start(initialPieces(network, { all: this.#slots, kept }, source));

    for (const { name } of network.layout.tables.filter(({ capacity }) => capacity)) {
      const given = initial.tensors?.tensors.get(name)?.shape[0] ?? 0;
      const held = await countRows(tables, name);
      if (held < given)
        this.replica.events.warn(`${name} has room for only ${held} of the ${given} rows in ${initial.file}`);
    }
  }

  /** Has the servers begin to save what they hold, if they should and can. `lock` is the text of the folder's lock. */
  async saveShards(lock: string): Promise<PendingShards | undefined> {
    const { job, network } = this.replica;
    const { tables, isDenseOnServers } = this.updater;
    const stores = this.#trainedTables.flatMap((table) => shardedStoresOf(table, job));
    const vectors = isDenseOnServers ? ["weight", ...this.#slots] : [];
    if (!tables.saveShards || stores.length + vectors.length === 0) return undefined;
    if (!(job.cluster.shardCheckpoints ?? (await this.#bytesIn(stores, vectors)) > MIN_SHARDED_BYTES)) return undefined;
    const save = await tables.saveShards(lock, vectors);
    if (!save && !this.#hasAskedServers) this.replica.events.note(NO_SHARDS);
    this.#hasAskedServers = true;
    const parameters = vectors.length > 0 ? network.layout.parameters : [];
    const dense = {
      vectors,
      parameters: parameters.map(({ name, shape, offset }) => ({ name, shape: [...shape], offset })),
    };
    return save && { manifest: { files: [...save.files], stores, dense }, written: save.written };
  }

  get hasFrozen(): boolean {
    return this.replica.network.frozenNames.length > 0;
  }

  /** Lists the frozen tensors, as a file of this kind holds them. */
  async frozen(kind: SavedKind, clock: Clock): Promise<TensorSource[]> {
    const { job, network, machine } = this.replica;
    const sources: TensorSource[] = currentBuffers(machine, network.frozen, clock.step);
    for (const table of this.#frozenTables)
      sources.push(...(await tableTensors(this.updater.tables, table, job, kind, clock)));
    return sources;
  }

  /** Lists the tensors that are not frozen, but for any in shards. They must be read before the next batch. */
  async changing(kind: SavedKind, clock: Clock, hasShards = false, isBase = false): Promise<TensorSource[]> {
    const { job, network, machine } = this.replica;
    const { tables, isDenseOnServers } = this.updater;
    const optimizer = { slots: this.#slots, read: this.updater.read.bind(this.updater) };
    const sources: TensorSource[] =
      hasShards && isDenseOnServers
        ? currentBuffers(machine, network.runningStatistics, clock.step)
        : currentState(machine, clock.step, kind === "checkpoint" ? optimizer : undefined);
    for (const table of hasShards ? [] : this.#trainedTables)
      sources.push(...(await tableTensors(tables, table, job, kind, clock)));
    for (const texts of this.#texts.values()) sources.push(await texts.tensor(tables, isBase));
    return sources;
  }

  /** Takes the ids of a stream's next rows. */
  async addIds(ids: LoadedData["ids"]): Promise<void> {
    for (const texts of this.#texts.values()) await texts.extend(ids, this.updater.tables);
  }

  /** Makes the next `delta` start from the present state. */
  async trackChanges(): Promise<void> {
    for (const { name } of this.#trainedTables) for await (const _ of this.updater.tables.changes(name));
  }

  /** All of a model's tensors. `isBase` says that it is to be published. */
  async model(clock: Clock, isBase = false): Promise<TensorSource[]> {
    return [...(await this.changing("model", clock, false, isBase)), ...(await this.frozen("model", clock))];
  }

  /** The tensors of a delta since the last one, and the tables among them. They must be read before the next batch. */
  async delta(clock: Clock): Promise<{ tables: string[]; tensors: TensorSource[] }> {
    const tensors: TensorSource[] = currentState(this.replica.machine, clock.step);
    for (const table of this.#trainedTables) {
      const changed = await changedTensors(this.updater.tables, table, clock);
      tensors.push(...changed.tensors, ...[this.#texts.get(table.name)?.unpublished(changed.keys) ?? []].flat());
    }
    return { tables: this.#trainedTables.map(({ name }) => name), tensors };
  }

  get #trainedTables(): TableConfig[] {
    return this.replica.network.layout.tables.filter(({ frozen }) => !frozen);
  }

  get #frozenTables(): TableConfig[] {
    return this.replica.network.layout.tables.filter(({ frozen }) => frozen);
  }

  async #bytesIn(stores: ShardManifest["stores"], vectors: readonly string[]): Promise<number> {
    let words = vectors.length * this.replica.network.layout.size;
    for (const { name, rows, recordWords } of stores)
      words += recordWords * (rows ?? (await countRows(this.updater.tables, name)));
    return 4 * words;
  }
}
