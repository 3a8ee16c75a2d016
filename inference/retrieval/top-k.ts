// The best of a stream of scores.

export interface Scored {
  readonly candidate: number;
  readonly score: number;
}

/** Of equal scores, the earlier candidate is better. */
export class TopK {
  readonly #kept: Scored[] = [];
  /** A score that `k` candidates have reached. */
  #threshold = -Infinity;

  constructor(
    private readonly k: number,
    private readonly excluded: ReadonlySet<number>,
  ) {}

  /** Takes the scores of the next candidates, from number `first` on. */
  add(first: number, scores: Float32Array): void {
    let threshold = this.#threshold;
    for (let i = 0; i < scores.length; i++) {
      if (!(scores[i] > threshold) || this.excluded.has(first + i)) continue;
      if (this.#kept.push({ candidate: first + i, score: scores[i] }) >= 2 * this.k)
        threshold = this.best.at(-1)!.score;
    }
    this.#threshold = threshold;
  }

  get best(): Scored[] {
    this.#kept.sort((a, b) => b.score - a.score || a.candidate - b.candidate).splice(this.k);
    return this.#kept;
  }
}
