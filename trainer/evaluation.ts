// Scores the validation or test data on all trainers together. They take its batches in turn, and trainer 0 scores what
// all have seen in the order of the rows, so the scores do not depend on how many there are.

import { ceilDiv, range } from "../compute/index.js";
import { BatchBuffer, digestOf, isHoldOut } from "../data/index.js";
import {
  type Decisions,
  type Objective,
  type Observation,
  Scorer,
  type Scores,
  type ScoringContext,
  type UnknownCounts,
} from "../gradientmachine/index.js";
import { inWholeGroups, RetrievalScoring, scoringCapacity } from "../inference/index.js";
import { stepRuleOf } from "../optimizers/index.js";
import { modes, receiveObject, sendObject } from "../pserver/index.js";
import { PIECE_SIZE } from "../rpc/index.js";
import { piecesOf, withTimeout } from "../util/index.js";
import { sliceCapacity } from "./pass-plan.js";
import type { Replica } from "./process.js";
import { gatherSummaries } from "./split.js";
import type { Steps } from "./steps.js";

const SPLITS = ["validation", "test"] as const;
type Split = (typeof SPLITS)[number];

/** What trainer 0 tells a trainer that waits to evaluate. Only slice 0 updates the running statistics, so it sends those. */
type Command =
  | { readonly kind: "wait" | "skip" }
  | { readonly kind: "score"; readonly statistics: readonly Float32Array[]; readonly sendsWeights: boolean };

/** What one trainer has seen. */
interface PartialResult {
  readonly observations: readonly Observation[];
  readonly unknown: UnknownCounts;
}

export class Evaluation {
  /** Gets each head's predictions, on trainer 0. */
  onDecisions?: (decisions: Decisions, head: Objective) => void;
  readonly #retrieval: Partial<Record<Split, RetrievalScoring>> = {};
  readonly #scorer: Scorer;
  readonly #buffer: BatchBuffer;

  /** All trainers must call this together. `check` throws if the job has failed. */
  static async create(replica: Replica, steps: Steps, check: () => void): Promise<Evaluation> {
    const { job, data } = replica;
    const { plan, assignment, group } = steps;
    const stepRows = job.train.batchSize * job.train.accumulate;
    const sliceRows = Math.min(plan.capacity, sliceCapacity(Infinity, stepRows, assignment.slices));
    const capacity = scoringCapacity(replica.network, stepRows, sliceRows);
    // With weights of its own, each trainer has an average of its own too.
    const mayShare =
      assignment.trainers > 1 && !(modes[job.cluster.mode].hasLocalWeights && stepRuleOf(job.optimizer).average);
    const ranks = range(assignment.trainers);
    const ranksBySplit = { validation: [0], test: [0] };
    for (const split of mayShare ? SPLITS : []) {
      const all = await gatherSummaries(group, assignment, data[split]);
      const alike = ranks.filter((rank) => digestOf(all[rank]) === digestOf(all[0]));
      ranksBySplit[split] = alike.slice(0, Math.max(1, ceilDiv(all[0].count, capacity)));
    }
    return new Evaluation(replica, steps, ranksBySplit, capacity, check);
  }

  /** `ranksBySplit` are the ranks that hold the same rows as trainer 0, but no more than there are batches. */
  private constructor(
    private readonly replica: Replica,
    private readonly steps: Steps,
    private readonly ranksBySplit: Readonly<Record<Split, readonly number[]>>,
    capacity: number,
    private readonly check: () => void,
  ) {
    this.#scorer = new Scorer(replica.machine, capacity, (decisions, head) => this.onDecisions?.(decisions, head));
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
    const workers = isAlone ? [] : this.ranksBySplit[split].slice(1);
    const statistics = workers.length > 0 ? await machine.readRunningStatistics() : [];
    await this.#sendCommand(split, isAlone ? { kind: "skip" } : { kind: "score", statistics, sendsWeights: areLoaded });
    for (const piece of areLoaded && workers.length > 0 ? piecesOf(network.layout.shard(0, 1), PIECE_SIZE) : []) {
      const weights = await machine.weights.read(piece);
      await Promise.all(workers.map((rank) => group.send(rank, weights)));
    }
    const results = [await this.#observe(split, 0, 1 + workers.length)];
    for (const rank of workers) results.push(await receiveObject<PartialResult>(group, rank));
    for (const [column, { seen, unknown }] of results.slice(1).flatMap((result) => [...result.unknown])) {
      const total = machine.unknown.get(column)!;
      total.seen += seen;
      total.unknown += unknown;
    }
    return this.#scorer.score(
      results.flatMap(({ observations }) => observations).sort((a, b) => a.firstRow - b.firstRow),
    );
  }

  /** For trainer 0: keeps the others from giving up while it does `work`, which may take longer than their timeout. */
  async keepWorkersWaiting(split: Split, work: Promise<unknown>): Promise<void> {
    const done = work.then(() => true);
    while (!(await withTimeout(done, (1000 * this.replica.job.cluster.timeout) / 4)))
      await this.#sendCommand(split, { kind: "wait" });
  }

  /** For the other trainers, whenever trainer 0 validates or tests. */
  async runAsWorker(split: Split): Promise<void> {
    const { machine, network, phases } = this.replica;
    const { updater, group, assignment } = this.steps;
    const index = this.ranksBySplit[split].indexOf(assignment.rank);
    if (index < 1) return;
    let command: Command;
    do command = await receiveObject<Command>(group, 0);
    while (command.kind === "wait");
    if (command.kind !== "score") return;
    const { statistics, sendsWeights } = command;
    await phases.during("test", async () => {
      machine.writeRunningStatistics(statistics);
      if (!sendsWeights) await updater.apply();
      for (const piece of sendsWeights ? piecesOf(network.layout.shard(0, 1), PIECE_SIZE) : [])
        machine.weights.write(piece.offset, await group.recv(0, piece.size));
      const result = await this.#observe(split, index, this.ranksBySplit[split].length);
      // Trainer 0 may change the servers' weights as soon as it has this.
      if (!sendsWeights) await updater.restore();
      await sendObject(group, [0], result);
    });
  }

  #sendCommand(split: Split, command: Command): Promise<unknown> {
    return sendObject(this.steps.group, this.ranksBySplit[split].slice(1), command);
  }

  /** Runs every `stride`th batch, from number `index` on. */
  async #observe(split: Split, index: number, stride: number): Promise<PartialResult> {
    const { machine, data } = this.replica;
    machine.takeUnknown();
    const isOwn = (batch: number): boolean => {
      this.check();
      return batch % stride === index;
    };
    const context = await this.#loadScoringContext(split);
    const pieces = inWholeGroups(machine.network, data[split]!.pieces(), this.#buffer.capacity);
    const observations = await this.#scorer.observeAll(this.#buffer.through(pieces), context, isOwn);
    return { observations, unknown: machine.unknown };
  }

  /** A retrieval model's test data comes after its validation data, which users have therefore seen. */
  async #loadScoringContext(split: Split): Promise<ScoringContext> {
    const { job, machine, data } = this.replica;
    const isFromTraining = split === "validation" && "validation" in job.data && isHoldOut(job.data.validation);
    if (!machine.network.retrieval) return { isFromTraining };
    const log = [data.train, ...(split === "test" && data.validation ? [data.validation] : [])].map((rows) =>
      rows.pieces(),
    );
    this.#retrieval[split] ??= await RetrievalScoring.read(machine, log, this.#buffer.capacity);
    return { isFromTraining, ...(await this.#retrieval[split].prepare()) };
  }
}
