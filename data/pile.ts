// Joins pieces of rows as they arrive, so that much data is never in memory twice.

import { bytesOf, valuesIn } from "./rows.js";
import { FixedStore, type Rows, type Sequences, type Values } from "./store.js";

/** It asks at once for all the memory that it may need. The system gives only the pages that are written. */
export class Pile {
  #count = 0;
  readonly #inputs: { name: string; like?: Sequences; values: FixedStore<Values>; starts: FixedStore<Uint32Array> }[];

  /** Each input gets room for twice the share of `mostBytes` that it has of `sample`, and grows if that is too little. */
  constructor(sample: Rows, mostBytes: number) {
    this.#inputs = Object.entries(sample.values).map(([name, held]) => {
      const array = valuesIn(held);
      const values = new FixedStore<Values>(array.constructor as typeof Uint8Array, 1);
      const share = Math.min(1, (2 * array.byteLength) / bytesOf(sample));
      values.reserve(Math.ceil((share * mostBytes) / array.BYTES_PER_ELEMENT));
      const starts = new FixedStore(Uint32Array, 1);
      starts.add();
      return { name, like: "starts" in held ? held : undefined, values, starts };
    });
  }

  add(piece: Rows): void {
    this.#count += piece.count;
    for (const { name, values, starts } of this.#inputs) {
      const held = piece.values[name];
      if ("starts" in held) {
        const ends = starts.add(piece.count);
        const before = values.length / held.width;
        for (let row = 0; row < piece.count; row++) ends[row] = before + held.starts[row + 1];
      }
      values.push(valuesIn(held));
    }
  }

  get rows(): Rows {
    const entries = this.#inputs.map(({ name, like, values, starts }): [string, Values | Sequences] => [
      name,
      like ? { ...like, values: values.filled, starts: starts.filled } : values.filled,
    ]);
    return { count: this.#count, values: Object.fromEntries(entries) };
  }
}
