// Decides which keys have occurred often enough to get a row. A row of the data counts once, however often it is read.
//
// A run's first pass adds to a key's "count", which later runs inherit. Later passes read the same rows again, so each
// keeps its own "recount", tagged with its number in "pass". That lets a key that has lost its row or its count be
// admitted again. A file that lacks those two has them as zeros.

import { range } from "../../compute/index.js";
import { wordsOf } from "../../embedding/index.js";
import { gatherByIndex } from "../../util/index.js";
import type { SparseGradient } from "./gradient.js";
import type { RowStore } from "./store.js";

export class Admission {
  /** `candidates` has an entry for each key that waits for a row in `rows`. */
  constructor(
    private readonly rows: RowStore,
    private readonly candidates: RowStore,
    private readonly admitAfter: number,
  ) {}

  /**
   * Returns the gradient of the keys that have a row or are admitted now, and counts the others. An admitted key's
   * count includes its earlier occurrences. `tableStep` is the step's number for the table.
   */
  async admit({ keys, counts, values }: SparseGradient, pass: number, tableStep: number): Promise<SparseGradient> {
    const { rows, candidates } = this;
    const { found: hasRow } = await rows.read("weight", keys);
    const { found: wasWaiting, values: tallies } = await candidates.readRows(keys);
    const totals = counts.map((occurrences, i) =>
      addOccurrences(tallies.subarray(i * candidates.width, (i + 1) * candidates.width), occurrences, pass),
    );
    const isIn = (i: number): boolean => hasRow[i] === 1 || totals[i] >= this.admitAfter;
    const taken = range(counts.length).filter(isIn);
    const waiting = range(counts.length).filter((i) => !isIn(i));
    const promoted = taken.filter((i) => wasWaiting[i]);

    await candidates.erase(gatherByIndex(keys, 2, promoted));
    const scores = wordsOf(new BigUint64Array(waiting.length).fill(BigInt(tableStep)));
    await candidates.write(
      { keys: gatherByIndex(keys, 2, waiting), scores },
      gatherByIndex(tallies, candidates.width, waiting),
    );
    const [, size] = rows.spanOf("weight");
    return {
      keys: gatherByIndex(keys, 2, taken),
      counts: gatherByIndex(totals, 1, taken),
      values: gatherByIndex(values, size, taken),
    };
  }
}

/** Updates a candidate's row, [count, recount, pass], and returns the distinct occurrences known in this pass. */
function addOccurrences(tally: Float32Array, occurrences: number, pass: number): number {
  const [count, recount, recountedPass] = tally;
  const before = pass === 0 ? count : pass === recountedPass ? recount : 0;
  const total = before + occurrences;
  tally.set([Math.max(count, total), pass === 0 ? 0 : total, pass]);
  return total;
}
