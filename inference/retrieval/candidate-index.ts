// The vectors of a set of candidates on a device, and their exact dot products with queries.

import * as t from "../../compute/index.js";

/** The values in one buffer of vectors. Any device can bind 64 MiB. */
const PAGE_VALUES = 2 ** 24;
const MAX_PAGE_ROWS = 2 ** 18;
/** The queries that one pass over the vectors scores, unless there is only one. */
export const QUERIES_AT_A_TIME = 32;

/** Gets the scores of a query for consecutive candidates, from number `first` on. They are valid until it returns. */
type ScoreVisitor = (query: number, first: number, scores: Float32Array) => void;

interface Scoring {
  readonly queries: t.Variable;
  readonly scores: t.Variable;
  readonly programs: readonly t.Program[];
  readonly host: Float32Array;
}

export class CandidateIndex {
  readonly #pageRows: number;
  readonly #pages: t.Variable[];
  /** By the number of queries. */
  readonly #scorings = new Map<number, Scoring>();

  static async allocate(device: t.Device, count: number, width: number): Promise<CandidateIndex> {
    const index = new CandidateIndex(device, count, width);
    await device.allocate(index.#pages);
    return index;
  }

  private constructor(
    private readonly device: t.Device,
    readonly count: number,
    readonly width: number,
  ) {
    const pages = t.ceilDiv(count, Math.min(MAX_PAGE_ROWS, Math.floor(PAGE_VALUES / width)));
    this.#pageRows = t.ceilDiv(count, pages);
    this.#pages = t.range(pages).map(() => t.labelled("the candidates", () => new t.Variable([this.#pageRows, width])));
  }

  /** Sets the vectors of the candidates from number `first` on. */
  write(first: number, vectors: Float32Array): void {
    const pageValues = this.#pageRows * this.width;
    for (let done = 0; done < vectors.length;) {
      const at = first * this.width + done;
      const part = vectors.subarray(done, done + pageValues - (at % pageValues));
      this.device.write(this.#pages[Math.floor(at / pageValues)], part, at % pageValues);
      done += part.length;
    }
  }

  /** Visits every score of at most `QUERIES_AT_A_TIME` queries, for each query in the candidates' order. */
  async score(vectors: readonly Float32Array[], visit: ScoreVisitor): Promise<void> {
    const { queries, scores, programs, host } = await this.#scoringFor(vectors.length > 1 ? QUERIES_AT_A_TIME : 1);
    vectors.forEach((vector, i) => this.device.write(queries, vector, i * this.width));
    for (const [page, program] of programs.entries()) {
      await program.run();
      await this.device.readInto(scores, 0, host.subarray(0, vectors.length * this.#pageRows));
      const first = page * this.#pageRows;
      const count = Math.min(this.#pageRows, this.count - first);
      for (const i of vectors.keys()) visit(i, first, host.subarray(i * this.#pageRows, i * this.#pageRows + count));
    }
  }

  async #scoringFor(count: number): Promise<Scoring> {
    const known = this.#scorings.get(count);
    if (known) return known;
    const queries = new t.Variable([count, this.width]);
    const scores = new t.Variable([count, this.#pageRows]);
    const programs: t.Program[] = [];
    for (const page of this.#pages) {
      // A matmul copies its operands into blocks, which one query does not repay.
      const dots = count > 1 ? t.matmulNT(queries, page) : t.reshape(t.sum(t.mul(page, queries), [1]), scores.shape);
      programs.push(await this.device.compile([t.assign(scores, dots)]));
    }
    const scoring = { queries, scores, programs, host: new Float32Array(scores.size) };
    this.#scorings.set(count, scoring);
    return scoring;
  }
}
