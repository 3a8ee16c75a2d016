// The orders of features that do not depend on the data. They draw the numbers that XGBoost does on Linux.

export class MersenneTwister {
  readonly #state = new Uint32Array(624);
  #at = 624;

  constructor(seed: number) {
    const state = this.#state;
    state[0] = seed;
    for (let i = 1; i < 624; i++) state[i] = Math.imul(1812433253, state[i - 1] ^ (state[i - 1] >>> 30)) + i;
  }

  next(): number {
    const state = this.#state;
    if (this.#at === 624) this.#at = 0;
    const i = this.#at++;
    const joined = (state[i] & 0x80000000) | (state[(i + 1) % 624] & 0x7fffffff);
    let word = (state[i] = state[(i + 397) % 624] ^ (joined >>> 1) ^ (joined & 1 ? 0x9908b0df : 0));
    word ^= word >>> 11;
    word ^= (word << 7) & 0x9d2c5680;
    word ^= (word << 15) & 0xefc60000;
    return (word ^ (word >>> 18)) >>> 0;
  }

  /** The high word of a draw times `bound`, drawn again where the low one would bias it (Lemire, 2019). */
  below(bound: number): number {
    for (;;) {
      const word = this.next();
      const low = Math.imul(word, bound) >>> 0;
      if (low >= 2 ** 32 % bound) return Math.round((word * bound - low) / 2 ** 32);
    }
  }
}

/** While the square of the length fits a word, one draw places two items. */
function shuffle(items: Uint32Array, random: MersenneTwister): void {
  const swap = (i: number, j: number): void => void ([items[i], items[j]] = [items[j], items[i]]);
  const singly = items.length > 0xffff ? items.length : 2 - (items.length % 2);
  let i = 1;
  for (; i < singly; i++) swap(i, random.below(i + 1));
  for (; i < items.length; i += 2) {
    const draw = random.below((i + 1) * (i + 2));
    swap(i, Math.floor(draw / (i + 2)));
    swap(i + 1, draw % (i + 2));
  }
}

/** Yields, for each round, `count` numbers below `count` for each group. The array is reused. */
export function* generateOrders(
  selector: "cyclic" | "shuffle" | "random",
  count: number,
  groups: number,
  seed: number,
): Generator<Uint32Array, never> {
  const random = new MersenneTwister(seed);
  const orders = new Uint32Array(groups * count).map((_, i) => i % count);
  for (;;) {
    if (selector === "random") for (let i = 0; i < orders.length; i++) orders[i] = random.next() % count;
    if (selector === "shuffle") {
      shuffle(orders.subarray(0, count), random);
      for (let group = 1; group < groups; group++) orders.copyWithin(group * count, 0, count);
    }
    yield orders;
  }
}
