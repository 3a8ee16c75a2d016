// Finds the best candidates for queries, and the places that held-out items take among them.

import { crc32 } from "node:zlib";
import { ceilDiv, hashWords, range } from "../../compute/index.js";
import { BatchBuffer, type Rows } from "../../data/index.js";
import { keyAt, keysInRow, longestIn, paddedLength } from "../../gradientmachine/index.js";
import type { Batch, ForwardStep, GradientMachine, RankedRow, Retrieval } from "../../gradientmachine/index.js";
import { allFinite } from "../../util/index.js";
import { CandidateIndex, QUERIES_AT_A_TIME } from "./candidate-index.js";
import type { Catalogue, SeenItems } from "./interactions.js";
import { type Scored, TopK } from "./top-k.js";

const CANDIDATES_IN_A_BATCH = 1024;
/** A transformer keeps thousands of values for each token, so long texts go in smaller batches. */
const TOKENS_IN_A_BATCH = 2 ** 14;

export class Retriever {
  readonly #retrieval: Retrieval;
  readonly #buffer: BatchBuffer;
  readonly #embedCandidates: ForwardStep;
  #embedQueries?: ForwardStep;
  #index?: CandidateIndex;

  /** `embed` must be called before any search. */
  constructor(
    private readonly machine: GradientMachine,
    private readonly catalogue: Catalogue,
    private readonly seen: SeenItems,
  ) {
    this.#retrieval = machine.network.retrieval!;
    const fitting = ceilDiv(TOKENS_IN_A_BATCH, paddedLength(longestIn(catalogue.rows)));
    this.#buffer = new BatchBuffer(Math.min(CANDIDATES_IN_A_BATCH, fitting, catalogue.numbers.size));
    this.#embedCandidates = this.#tower(this.#retrieval.candidate, this.#buffer.capacity);
  }

  /** The length of a vector. */
  get width(): number {
    return this.#index!.width;
  }

  /** Computes the candidates' vectors from the machine's weights as they are now. Returns how many have an unknown id. */
  async embed(): Promise<number> {
    const { rows } = this.catalogue;
    let first = 0;
    const unknown = new Set<number>();
    const onUnknown = (input: string, indices: readonly number[]): void => {
      if (input === this.#retrieval.item) for (const index of indices) unknown.add(first + index);
    };
    for (const batch of this.#buffer.inOrder(rows)) {
      const [{ values, width }] = await this.#embedCandidates(batch, first, { onUnknown });
      this.#index ??= await CandidateIndex.allocate(this.machine.device, rows.count, width);
      this.#index.write(first, values);
      first += batch.rows;
    }
    return unknown.size;
  }

  /** For each of `rows` and its query, the `k` best candidates that its user has not had. */
  async top(rows: Rows, queries: readonly Float32Array[], k: number): Promise<Scored[][]> {
    const tops = queries.map((_, row) => new TopK(k, this.#excluded(rows.values, row, false)));
    await this.#score(queries, (row, first, scores) => tops[row].add(first, scores));
    const { temperature } = this.#retrieval;
    return tops.map(({ best }) =>
      best.map(({ candidate, score }) => ({ candidate, score: Math.fround(score / temperature) })),
    );
  }

  /**
   * The rank of each row's item, which for a sequence is its last. Ties count against it, so that a model with constant
   * scores gains nothing. `capacity` is the most rows in any batch.
   */
  async rank(batch: Batch, firstRow: number, capacity: number): Promise<RankedRow[]> {
    const { inputs } = this.machine.network;
    const { query, item, user, isSequential } = this.#retrieval;
    const [{ values, starts, width }] = await (this.#embedQueries ??= this.#tower(query, capacity))(batch);
    const { unshuffled = batch.values } = batch;
    const rows = range(batch.rows).map((row) => {
      const at = starts[row + 1] - (isSequential ? 2 : 1);
      const key = keysInRow(inputs[item], batch.values[item], row).at(-1) ?? 0;
      const vector = at < starts[row] ? undefined : values.subarray(at * width, (at + 1) * width);
      return { key, vector, own: this.catalogue.numbers.get(key), excluded: this.#excluded(unshuffled, row, true) };
    });
    const ranks = rows.map(({ vector }): number => (vector ? Infinity : NaN));
    const found = range(batch.rows).filter((row) => {
      const { vector, own, excluded } = rows[row];
      return vector && allFinite(vector) && own !== undefined && !excluded.has(own);
    });

    const all = range(Math.min(QUERIES_AT_A_TIME, found.length)).map(() => new Float32Array(this.#index!.count));
    for (let done = 0; done < found.length; done += QUERIES_AT_A_TIME) {
      const some = found.slice(done, done + QUERIES_AT_A_TIME);
      await this.#score(
        some.map((row) => rows[row].vector!),
        (i, first, scores) => all[i].set(scores, first),
      );
      for (const [i, row] of some.entries()) ranks[row] = rankOf(all[i], rows[row].own!, rows[row].excluded);
    }
    return rows.map(({ key, vector, own }, row) => {
      const list = user === undefined ? firstRow + row : listIdOf(keyAt(inputs[user], unshuffled[user], row), vector);
      return { rank: ranks[row], item: own ?? -1 - (hashWords(1, key % 2 ** 32) >>> 9), list };
    });
  }

  #excluded(values: Rows["values"], row: number, hidesLast: boolean): Set<number> {
    return new Set(this.seen.before(values, row, hidesLast).flatMap((key) => this.catalogue.numbers.get(key) ?? []));
  }

  async #score(queries: readonly Float32Array[], visit: Parameters<CandidateIndex["score"]>[1]): Promise<void> {
    for (let done = 0; done < queries.length; done += QUERIES_AT_A_TIME)
      await this.#index!.score(queries.slice(done, done + QUERIES_AT_A_TIME), (i, ...rest) => visit(done + i, ...rest));
  }

  /** A layer's forward step, whose ids are not counted among the machine's unknown ones. */
  #tower(layer: string, rows: number): ForwardStep {
    const { machine } = this;
    const forward = machine.forward(rows, [layer], (graph) => [graph.value(layer)]);
    return (...call) => machine.withoutCountingUnknown(() => forward(...call));
  }
}

/** A 53-bit hash of a user and a query vector, which the rows of one ranked list share. */
function listIdOf(user: number, query?: Float32Array): number {
  const checksum = query ? crc32(query) : 0;
  return hashWords(checksum, user % 2 ** 32) + (hashWords(Math.floor(user / 2 ** 32), checksum) >>> 11) * 2 ** 32;
}

function rankOf(scores: Float32Array, own: number, excluded: ReadonlySet<number>): number {
  const score = scores[own];
  let rank = 0;
  for (let i = 0; i < scores.length; i++) if (!(scores[i] < score)) rank++;
  for (const other of excluded) if (!(scores[other] < score)) rank--;
  return rank;
}
