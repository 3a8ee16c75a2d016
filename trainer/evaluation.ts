// Scores the validation or test data on all trainers together. They take its batches in turn, and trainer 0 scores what
// all have seen in the order of the rows, so the scores do not depend on how many there are.

import { deserialize, serialize } from "node:v8";
import { ceilDiv, joinArrays, range } from "../compute/index.js";
import { BatchBuffer } from "../data/index.js";
import { type Decisions, type Observation, Scorer, type Scores, type UnknownCounts } from "../gradientmachine/index.js";
import { piecesOf, stepRuleOf } from "../optimizers/index.js";
import { modes, type ProcessGroup } from "../pserver/index.js";
import { PIECE_SIZE } from "../rpc/index.js";
import { asBytes, withTimeout } from "../util/index.js";
import { sliceCapacity } from "./pass-plan.js";
import type { Replica } from "./process.js";
import type { Steps } from "./steps.js";

const SPLITS = ["validation", "test"] as const;
type Split = (typeof SPLITS)[number];

/** What trainer 0 tells a trainer that waits to help. Only slice 0 updates the running statistics, so it sends those. */
type Order =
  | { readonly kind: "wait" | "skip" }
  | { readonly kind: "score"; readonly statistics: readonly Float32Array[]; readonly sendsWeights: boolean };

/** What one trainer has seen. */
interface Share {
  readonly observations: readonly Observation[];
  readonly unknown: UnknownCounts;
}

export class Evaluation {
  /** Gets the first cost's predictions, on trainer 0. */
  onDecisions?: (decisions: Decisions) => void;
  readonly #scorer: Scorer;
  readonly #buffer: BatchBuffer;

  /** All trainers must call this together. `check` throws if the job has failed. */
  static async create(replica: Replica, steps: Steps, check: () => void): Promise<Evaluation> {
    const { job, data } = replica;
    const { plan, assignment, group } = steps;
    const stepRows = job.train.batchSize * job.train.accumulate;
    const capacity = Math.min(plan.capacity, sliceCapacity(Infinity, stepRows, assignment.slices));
    // With weights of its own, each trainer has an average of its own too.
    const mayShare =
      assignment.trainers > 1 && !(modes[job.cluster.mode].hasLocalWeights && stepRuleOf(job.optimizer).average);
    const ranks = range(assignment.trainers);
    const sharers = { validation: [0], test: [0] };
    for (const split of mayShare ? SPLITS : []) {
      const { count = 0, checksum = 0 } = data[split] ?? {};
      const all = await group.allReduce(
        ranks.flatMap((rank) => (rank === assignment.rank ? [count, checksum] : [0, 0])),
      );
      const alike = ranks.filter((rank) => all[2 * rank] === all[0] && all[2 * rank + 1] === all[1]);
      sharers[split] = alike.slice(0, Math.max(1, ceilDiv(all[0], capacity)));
    }
    return new Evaluation(replica, steps, sharers, capacity, check);
  }

  /** `sharers` are the ranks that hold the same rows as trainer 0, but no more than there are batches. */
  private constructor(
    private readonly replica: Replica,
    private readonly steps: Steps,
    private readonly sharers: Readonly<Record<Split, readonly number[]>>,
    capacity: number,
    private readonly check: () => void,
  ) {
    this.#scorer = new Scorer(replica.machine, capacity, (decisions) => this.onDecisions?.(decisions));
    this.#buffer = new BatchBuffer(capacity);
  }

  /**
   * For trainer 0: scores its machine's weights, which are the updater's model unless they `areLoaded` from a file. It
   * leaves the counts of all trainers in the machine's `unknown`.
   */
  async score(split: Split, areLoaded = false): Promise<Scores> {
    const { machine, network } = this.replica;
    const { group } = this.steps;
    // Tables that have been loaded are in this process alone.
    const isAlone = areLoaded && network.tables.length > 0;
    const helpers = isAlone ? [] : this.sharers[split].slice(1);
    const running = helpers.length > 0 ? network.running : [];
    const statistics = await Promise.all(running.map(({ name }) => machine.device.read(machine.statistics.get(name)!)));
    await this.#tell(split, isAlone ? { kind: "skip" } : { kind: "score", statistics, sendsWeights: areLoaded });
    for (const piece of areLoaded && helpers.length > 0 ? piecesOf(network.layout.shard(0, 1), PIECE_SIZE) : []) {
      const weights = await machine.weights.read(piece);
      await Promise.all(helpers.map((rank) => group.send(rank, weights)));
    }
    const shares = [await this.#observe(split, 0, 1 + helpers.length)];
    for (const rank of helpers) shares.push(await receiveObject<Share>(group, rank));
    for (const [column, { seen, unknown }] of shares.slice(1).flatMap((share) => [...share.unknown])) {
      const total = machine.unknown.get(column)!;
      total.seen += seen;
      total.unknown += unknown;
    }
    return this.#scorer.score(
      shares.flatMap(({ observations }) => observations).sort((a, b) => a.firstRow - b.firstRow),
    );
  }

  /** For trainer 0: keeps the others from giving up while it does `work`, which may take longer than their timeout. */
  async beforeScoring(split: Split, work: Promise<unknown>): Promise<void> {
    const done = work.then(() => true);
    while (!(await withTimeout(done, (1000 * this.replica.job.cluster.timeout) / 4)))
      await this.#tell(split, { kind: "wait" });
  }

  /** For the other trainers, whenever trainer 0 validates or tests. */
  async help(split: Split): Promise<void> {
    const { machine, network, phases } = this.replica;
    const { updater, group, assignment } = this.steps;
    const turn = this.sharers[split].indexOf(assignment.rank);
    if (turn < 1) return;
    let order: Order;
    do order = await receiveObject<Order>(group, 0);
    while (order.kind === "wait");
    if (order.kind !== "score") return;
    const { statistics, sendsWeights } = order;
    await phases.during("test", async () => {
      network.running.forEach(({ name }, i) => machine.write(name, statistics[i]));
      if (!sendsWeights) await updater.apply();
      for (const piece of sendsWeights ? piecesOf(network.layout.shard(0, 1), PIECE_SIZE) : [])
        machine.weights.write(piece.offset, await group.recv(0, piece.size));
      const share = await this.#observe(split, turn, this.sharers[split].length);
      // Trainer 0 may change the servers' weights as soon as it has this.
      if (!sendsWeights) await updater.restore();
      await sendObject(group, 0, share);
    });
  }

  #tell(split: Split, order: Order): Promise<unknown> {
    return Promise.all(this.sharers[split].slice(1).map((rank) => sendObject(this.steps.group, rank, order)));
  }

  /** Runs every `turns`th batch, from number `turn` on. */
  async #observe(split: Split, turn: number, turns: number): Promise<Share> {
    const { machine, data } = this.replica;
    machine.takeUnknown();
    const observations: Observation[] = [];
    let firstRow = 0;
    let number = 0;
    for await (const batch of this.#buffer.through(data[split]!.pieces())) {
      this.check();
      if (number++ % turns === turn) observations.push(await this.#scorer.observe(batch, firstRow));
      firstRow += batch.rows;
    }
    return { observations, unknown: machine.unknown };
  }
}

/** A group passes pieces of f32, so the value goes as its length and then as its bytes, padded. */
async function sendObject(group: ProcessGroup, destination: number, value: unknown): Promise<void> {
  const bytes = serialize(value);
  const words = new Float32Array(ceilDiv(bytes.length, 4));
  asBytes(words).set(bytes);
  await group.send(destination, new Float32Array(Float64Array.of(bytes.length).buffer));
  for (const { offset, size } of piecesOf({ offset: 0, size: words.length }, PIECE_SIZE))
    await group.send(destination, words.subarray(offset, offset + size));
}

async function receiveObject<T>(group: ProcessGroup, source: number): Promise<T> {
  const length = Buffer.from(asBytes(await group.recv(source, 2))).readDoubleLE();
  const pieces: Uint8Array[] = [];
  for (const { size } of piecesOf({ offset: 0, size: ceilDiv(length, 4) }, PIECE_SIZE))
    pieces.push(asBytes(await group.recv(source, size)));
  return deserialize(joinArrays(pieces).subarray(0, length)) as T;
}
