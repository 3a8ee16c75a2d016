// A feed whose tokens continue sequences that earlier batches began. The layers that look back keep what they need of
// the earlier tokens in caches.

import * as t from "../compute/index.js";
import type { InputSpec, Sequences } from "./batch.js";
import { Feed, sinesAt } from "./feed.js";
import { asTokens, type Ids, type Positions, type TokenCache } from "./rows.js";

export interface DecodingShape {
  readonly rows: number;
  /** The most tokens of a row in one batch, and in all. */
  readonly steps: number;
  readonly length: number;
}

export class DecodingFeed extends Feed {
  /** For each row, the number of its tokens before the batch's. Set this before each `write`. */
  offsets: readonly number[] = [];
  /** The assignments that store the batch's tokens in the caches. */
  readonly updates: t.Assignment[] = [];
  protected override readonly cache: TokenCache;
  readonly #positions: Positions;

  /** `findCache` gives the memory of a layer's cache, of which the first [rows, length, width] are used. */
  constructor(
    inputs: Readonly<Record<string, InputSpec>>,
    input: string,
    private readonly shape: DecodingShape,
    findCache: (name: string, width: number) => t.Variable,
  ) {
    const { rows, steps, length } = shape;
    super(inputs, rows, steps);
    const own = this.#idsOfTokens((position) => position);
    this.#positions = this.#createPositions(own);
    const positions = t.reshape(own.numbers, [steps, rows]);
    const isEarlier = t.less(t.toFloat(t.iota(length)), t.transpose(t.slice(positions, 0, 0, 1)));
    // For each place in a cache, the batch's token that belongs there.
    const arrivals = this.uploadIds([rows * length, 1], (ids, { values }) => {
      const { starts } = values[input] as Sequences;
      for (const [row, offset] of this.offsets.entries())
        for (let step = 0; step < starts[row + 1] - starts[row]; step++)
          ids[row * length + offset + step] = step * rows + row;
    });

    const extend: TokenCache["extend"] = (name, x) => {
      const width = x.size / (steps * rows);
      const variable = findCache(name, width);
      const old = t.reshape(t.slice(variable, 0, 0, rows * length * width), [rows * length, width]);
      const arrived = arrivals.lookUp(t.reshape(x, [steps * rows, width]));
      // Later places become zeros, since attention multiplies even the values that it masks.
      const rest = t.where(t.reshape(isEarlier, [rows * length, 1]), old, 0);
      const all = t.where(t.less(arrivals.numbers, steps * rows), arrived, rest);
      this.updates.push(t.assign(variable, all));
      return t.reshape(all, [rows, length, ...x.shape.slice(2)]);
    };
    const delay: TokenCache["delay"] = (name, x, by) => {
      const earlier = this.#idsOfTokens((position, row) => row * length + Math.max(0, position - by));
      return t.where(t.less(own.numbers, by), 0, earlier.lookUp(asTokens(extend(name, x))));
    };
    this.cache = { positions, extend, delay };
  }

  protected override positionsOf(): Positions {
    return this.#positions;
  }

  /** An id for each item, [steps · rows, 1]. */
  #idsOfTokens(idOf: (position: number, row: number) => number): Ids {
    const { rows, steps } = this.shape;
    return this.uploadIds([steps * rows, 1], (ids) => {
      for (let item = 0; item < ids.length; item++) ids[item] = idOf(this.#positionOf(item), item % rows);
    });
  }

  #positionOf(item: number): number {
    return this.offsets[item % this.shape.rows] + Math.floor(item / this.shape.rows);
  }

  #createPositions(positions: Ids): Positions {
    const { rows, steps } = this.shape;
    return {
      lookUp: (table) => t.reshape(positions.lookUp(table), [steps, rows, table.shape[1]]),
      sinusoids: (waves) =>
        this.shared(waves, () =>
          this.upload([steps, rows, waves.length], "f32", () =>
            sinesAt(waves, steps * rows, (item) => this.#positionOf(item)),
          ),
        ),
    };
  }
}
