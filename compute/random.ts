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

  /** An integer k below `bound`, with a chance proportional to (k + 1)^−exponent, by rejection-inversion (Hörmann and Derflinger, 1996). */
  zipf(bound: number, exponent: number): number {
    const power = 1 - exponent;
    const integral = (x: number): number => (power === 0 ? Math.log(x) : Math.expm1(power * Math.log(x)) / power);
    const start = integral(1.5) - 1;
    const area = integral(bound + 0.5) - start;
    for (;;) {
      const y = start + this.uniform() * area;
      const rank = Math.max(1, Math.min(bound, Math.round(Math.exp(power === 0 ? y : Math.log1p(power * y) / power))));
      if (y >= integral(rank + 0.5) - rank ** -exponent) return rank - 1;
    }
  }

  /** Standard normal, by the Box–Muller transform. */
  normal(): number {
    return Math.sqrt(-2 * Math.log(1 - this.uniform())) * Math.cos(2 * Math.PI * this.uniform());
  }
}
