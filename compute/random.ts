// Counter-based random numbers: a value depends only on its key and position, never on who asks or when.

/** Mixes two 32-bit words into one. The kernels' `hash` operation computes the same bits. */
export function hashWords(key: number, counter: number): number {
  let x = key ^ Math.imul(counter + 1, 0x9e3779b9);
  x = Math.imul(x ^ (x >>> 16), 0x7feb352d);
  x = Math.imul(x ^ (x >>> 15), 0x846ca68b);
  return (x ^ (x >>> 16)) >>> 0;
}

/** The key of the stream that `path` names, such as (seed, "shuffle", pass). */
export function randomKey(...path: readonly (number | string)[]): number {
  return Buffer.from(JSON.stringify(path)).reduce(hashWords, 0);
}

/** The stream of numbers that `path` names. */
export class Random {
  readonly #key: number;
  #counter = 0;

  constructor(...path: readonly (number | string)[]) {
    this.#key = randomKey(...path);
  }

  /** Uniform on [0, 1). */
  uniform(): number {
    return hashWords(this.#key, this.#counter++) / 2 ** 32;
  }

  /** Uniform on the integers 0 to `bound` − 1. */
  below(bound: number): number {
    return Math.floor(this.uniform() * bound);
  }

  /** Standard normal, by the Box–Muller transform. */
  normal(): number {
    return Math.sqrt(-2 * Math.log(1 - this.uniform())) * Math.cos(2 * Math.PI * this.uniform());
  }
}
