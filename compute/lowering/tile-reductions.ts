// A reduction down the columns of a matmul's result, as the end of that matmul's epilogue. If it takes runs of rows that
// lie within one tile, as a batch norm's statistics do, each workgroup reduces its own tile while that is in the cache.

import { Index } from "../graph/indexing.js";
import { Variable } from "../graph/tensor.js";
import { loadsOf } from "./expression.js";
import { BATCH, bindingsOf, DEPTH, ELEMENT, isWrittenBy, readsOf, spansDepth, storesAt, valuesOf } from "./kernel.js";
import type { Kernel, MatmulKernel, ReduceKernel, Target } from "./kernel.js";

/** Marks each such reduction, and delays its matmul until just before it. */
export function reduceInTiles(kernels: readonly Kernel[], target: Target): Kernel[] {
  const ordered: Kernel[] = [];
  for (const kernel of kernels) {
    const at = kernel.kind === "reduce" ? ordered.findLastIndex((earlier) => isProducer(earlier, kernel)) : -1;
    const matmul = ordered[at];
    const isFused =
      kernel.kind === "reduce" &&
      matmul?.kind === "matmul" &&
      readsRuns(kernel, matmul) &&
      ordered.slice(at + 1).every((between) => !between.loop && !depend(matmul, between)) &&
      bindingsOf(matmul) + bindingsOf(kernel) <= target.maxBuffersPerKernel &&
      target.tilesHoldRuns(matmul, kernel.depth);
    if (isFused) ordered.push(...ordered.splice(at, 1), { ...kernel, followsMatmul: true });
    else ordered.push(kernel);
  }
  return ordered;
}

const isReadBy = (reader: Kernel, writer: Kernel): boolean => {
  const reads = readsOf(reader);
  return writer.stores.some(({ buffer }) => reads.has(buffer));
};

/** Whether `kernel` has a value for each step of `reduction`, which reads them. */
const isProducer = (kernel: Kernel, reduction: ReduceKernel): boolean =>
  kernel.size === reduction.size * reduction.depth && isReadBy(reduction, kernel);

const depend = (a: Kernel, b: Kernel): boolean =>
  isReadBy(a, b) || isReadBy(b, a) || a.stores.some(({ buffer }) => isWrittenBy(buffer, b));

/** Whether the elements of `reduction` are [runs, columns], and each reads only its own run of `matmul`'s results. */
function readsRuns(reduction: ReduceKernel, matmul: MatmulKernel): boolean {
  const { size, depth, stores } = reduction;
  if (reduction.loop || matmul.loop || matmul.size !== matmul.m * matmul.n) return false;
  if (stores.some((store) => spansDepth(store) || store.buffer instanceof Variable)) return false;
  const element = Index.axis(ELEMENT, size);
  const row = element.div(matmul.n).times(depth).plus(Index.axis(DEPTH, depth));
  const results = storesAt(matmul.stores, row.times(matmul.n).plus(element.mod(matmul.n)));
  return loadsOf(valuesOf(stores))
    .filter(({ buffer }) => isWrittenBy(buffer, matmul))
    .every(
      (read) =>
        !read.lookup && results.some(({ buffer, index }) => buffer === read.buffer && index.key === read.index.key),
    );
}

/** What `reduction` does for one tile of a matmul with `n` columns. BATCH counts the tiles, row by row. */
export function oneTileOf(reduction: ReduceKernel, n: number, tile: { rows: number; columns: number }): ReduceKernel {
  const runs = tile.rows / reduction.depth;
  const size = runs * tile.columns;
  const across = n / tile.columns;
  const number = Index.axis(BATCH, reduction.size / size);
  const element = Index.axis(ELEMENT, size);
  const run = number.div(across).times(runs).plus(element.div(tile.columns));
  const column = number.mod(across).times(tile.columns).plus(element.mod(tile.columns));
  return { ...reduction, size, stores: storesAt(reduction.stores, run.times(n).plus(column)) };
}
