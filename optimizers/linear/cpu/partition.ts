// Some rows in host memory. Their entries are sorted into bins, and by row within each: a bin is a feature or, under
// shotgun, a block of them. So every loop runs straight through memory, however short the rows are.

import { ceilDiv, OutOfMemoryError, range, roundUp } from "../../../compute/index.js";
import { asFloats } from "../../../util/index.js";
import type { RoundPlan } from "../plan.js";
import { type Examples, gramRow, newtonStep, type Partition, type Problem, SLICE_LABEL } from "../problem.js";
import { CELL_BYTES, type Loops } from "./loops.js";
import { differentiate } from "./losses.js";

const PAGE_BYTES = 1 << 16;

/** Entries pass through this many words of the memory on their way into cells. */
const STAGING_WORDS = 1 << 16;

/** Arrays of these numbers of words, in one new memory. */
function allocate<Name extends string>(words: Record<Name, number>): [WebAssembly.Memory, Record<Name, Uint32Array>] {
  const sizes = Object.entries<number>(words);
  const bytes = sizes.reduce((sum, [, size]) => sum + roundUp(4 * size, 16), 0);
  if (bytes >= 2 ** 32) throw new OutOfMemoryError(SLICE_LABEL, bytes, "WebAssembly's memory ends at 4 GiB");
  const memory = new WebAssembly.Memory({ initial: ceilDiv(bytes, PAGE_BYTES) });
  let end = 0;
  const arrays = sizes.map(([name, size]) => {
    const array = new Uint32Array(memory.buffer, roundUp(end, 16), size);
    end = endOf(array);
    return [name, array];
  });
  return [memory, Object.fromEntries(arrays)];
}

const endOf = ({ byteOffset, byteLength }: ArrayBufferView): number => byteOffset + byteLength;

export class CpuPartition implements Partition {
  readonly #loops: Loops;
  /** Each feature's bin, and the address at which each bin starts. */
  readonly #bins: Uint32Array;
  readonly #starts: Uint32Array;
  readonly #targets: Pick<Examples, "labels" | "rowWeights">;
  /** For each group: g and h of each row, and a number for each row, which is its margin or its u. */
  readonly #gradHess: Float32Array[];
  readonly #scratch: Float32Array[];
  /** By feature: what the loops multiply by, and the two sums that they give. */
  readonly #vector: Float32Array;
  readonly #sums: Float64Array;
  /** For `gram`: each row's latest link, or 0. */
  #heads?: Int32Array;

  constructor(
    module: WebAssembly.Module,
    { starts, entries, labels, rowWeights }: Examples,
    private readonly problem: Problem,
    plan: RoundPlan,
  ) {
    const { features, groups } = problem;
    const rows = rowWeights.length;
    const binCount = plan.kind === "shotgun" ? plan.edges.length - 1 : features;
    const [memory, { staging, bins, next, ends, cells, gradHess, scratch, vector, sums }] = allocate({
      staging: STAGING_WORDS,
      bins: features,
      next: binCount + 1,
      ends: rows,
      gradHess: 2 * groups * rows,
      scratch: groups * rows,
      vector: features,
      sums: 4 * features,
      cells: (entries.length / 2) * (CELL_BYTES / 4),
    });
    const loops = new WebAssembly.Instance(module, { device: { memory } }).exports as unknown as Loops;
    const byGroup = (all: Uint32Array, each: number): Float32Array[] =>
      range(groups).map((group) => asFloats(all.subarray(group * each, (group + 1) * each)));
    this.#loops = loops;
    this.#bins = bins;
    this.#targets = { labels, rowWeights };
    this.#gradHess = byGroup(gradHess, 2 * rows);
    this.#scratch = byGroup(scratch, rows);
    this.#vector = asFloats(vector);
    this.#sums = new Float64Array(sums.buffer, sums.byteOffset, 2 * features);

    // A counting sort.
    for (let bin = 0; bin < binCount; bin++) {
      if (plan.kind === "shotgun") bins.fill(bin, plan.edges[bin], plan.edges[bin + 1]);
      else bins[bin] = bin;
    }
    const forEachChunk = (visit: (from: number, to: number, first: number) => void): void => {
      for (let at = 0; at < entries.length; at += STAGING_WORDS) {
        const some = entries.subarray(at, at + STAGING_WORDS);
        staging.set(some);
        visit(staging.byteOffset, staging.byteOffset + some.byteLength, at / 2);
      }
    };
    forEachChunk((from, to) => loops.count(from, to, bins.byteOffset, next.byteOffset + 4));
    next[0] = cells.byteOffset;
    for (let bin = 0; bin < binCount; bin++) next[bin + 1] += next[bin];
    this.#starts = next.slice();
    ends.set(starts.subarray(1));
    let row = 0;
    forEachChunk(
      (from, to, first) =>
        (row = loops.scatter(from, to, bins.byteOffset, next.byteOffset, ends.byteOffset, first, row)),
    );
  }

  async computeGradients(weights: Float32Array): Promise<Float64Array> {
    const { features, groups, base } = this.problem;
    for (const [group, margins] of this.#scratch.entries()) {
      margins.fill(weights[groups * features + group] + base);
      this.#multiply(0, weights.subarray(group * features, (group + 1) * features), margins);
    }
    return differentiate(this.problem, this.#targets, this.#scratch, this.#gradHess);
  }

  async featureGradHess(first: number, end: number): Promise<Float64Array> {
    const own = this.#sums.subarray(2 * first, 2 * end);
    const all = new Float64Array(own.length * this.#gradHess.length);
    for (const [group, gradHess] of this.#gradHess.entries()) {
      own.fill(0);
      this.#loops.featureGradHess(...this.#span(first, end), gradHess.byteOffset, this.#sums.byteOffset);
      all.set(own, group * own.length);
    }
    return all;
  }

  /** Each entry is linked to the block's earlier ones in its row, so only pairs that meet cost anything. */
  async gram(features: Uint32Array): Promise<Float64Array> {
    const { buffer } = this.#bins;
    const count = features.length / this.#gradHess.length;
    const words = new Uint32Array(buffer);
    const values = new Float32Array(buffer);
    const heads = (this.#heads ??= new Int32Array(this.#targets.rowWeights.length));
    const sums = new Float64Array(this.#gradHess.length * gramRow(count));
    for (const [group, gradHess] of this.#gradHess.entries()) {
      const spans = Array.from(features.subarray(group * count, (group + 1) * count), (j) => this.#span(j, j + 1));
      // A link is three words, as a cell is: the link before it, its place in the block, and its cell.
      const links = new Int32Array(spans.reduce((length, [from, to]) => length + (to - from) / 4, 3));
      let link = 3;
      for (const [j, [from, to]] of spans.entries()) {
        const start = group * gramRow(count) + gramRow(j);
        for (let at = from / 4; at < to / 4; at += 3, link += 3) {
          const row = words[at];
          links[link] = heads[row];
          links[link + 1] = j;
          links[link + 2] = at;
          heads[row] = link;
          const scaled = gradHess[2 * row + 1] * values[at + 2];
          for (let other = link; other > 0; other = links[other])
            sums[start + links[other + 1]] += scaled * values[links[other + 2] + 2];
          sums[start + j + 1] += gradHess[2 * row] * values[at + 2];
        }
      }
      for (link = 3; link < links.length; link += 3) heads[words[links[link + 2]]] = 0;
    }
    return sums;
  }

  async update(features: Uint32Array, changes: Float32Array): Promise<void> {
    const count = features.length / this.#gradHess.length;
    features.forEach((feature, i) => this.#update(this.#gradHess[Math.floor(i / count)], feature, changes[i]));
  }

  sweep(weights: Float32Array, order: Uint32Array): void {
    const starts = this.#starts;
    const sums = this.#sums;
    const { problem } = this;
    const count = order.length / problem.groups;
    order.forEach((feature, i) => {
      const group = Math.floor(i / count);
      const place = group * problem.features + feature;
      this.#loops.column(starts[feature], starts[feature + 1], this.#gradHess[group].byteOffset, sums.byteOffset);
      const change = Math.fround(problem.rate * newtonStep(problem, sums[0], sums[1], weights[place]));
      weights[place] += change;
      this.#update(this.#gradHess[group], feature, change);
    });
  }

  async project(first: number, direction: Float32Array): Promise<Float64Array> {
    const count = direction.length / this.#gradHess.length;
    const all = new Float64Array(2 * this.#scratch.length);
    for (const [group, marginDeltas] of this.#scratch.entries()) {
      this.#multiply(first, direction.subarray(group * count, (group + 1) * count), marginDeltas.fill(0));
      this.#loops.moments(
        marginDeltas.byteOffset,
        endOf(marginDeltas),
        this.#gradHess[group].byteOffset,
        this.#sums.byteOffset,
      );
      all.set(this.#sums.subarray(0, 2), 2 * group);
    }
    return all;
  }

  async advance(lengths: Float32Array): Promise<void> {
    for (const [group, marginDeltas] of this.#scratch.entries()) {
      const gradHess = this.#gradHess[group].byteOffset;
      this.#loops.advance(
        marginDeltas.byteOffset,
        endOf(marginDeltas),
        gradHess,
        lengths[2 * group],
        lengths[2 * group + 1],
      );
    }
  }

  /** The cells of the features `first` up to `end`, which must be whole bins. */
  #span(first: number, end: number): [from: number, to: number] {
    return [this.#starts[this.#bins[first]], this.#starts[this.#bins[end - 1] + 1]];
  }

  /** Adds to each row's sum its product with `factors`, which are for the features from `first` on. */
  #multiply(first: number, factors: Float32Array, sums: Float32Array): void {
    this.#vector.set(factors, first);
    this.#loops.multiply(...this.#span(first, first + factors.length), this.#vector.byteOffset, sums.byteOffset);
  }

  #update(gradHess: Float32Array, feature: number, change: number): void {
    if (change !== 0) this.#loops.update(this.#starts[feature], this.#starts[feature + 1], gradHess.byteOffset, change);
  }
}
