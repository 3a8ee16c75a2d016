// Some rows in host memory. Their entries are sorted into bins, and by row within each: a bin is a feature or, under
// shotgun, a block of them. So every loop runs straight through memory, however short the rows are.

import { range } from "../../../compute/index.js";
import { type Examples, gramRow, newtonStep, type Part, type Plan, type Problem } from "../problem.js";
import { differentiate } from "./losses.js";

/** A cell is three words: its row, its feature and its value. */
const CELL = 3;

export class CpuPart implements Part {
  readonly #cells: Int32Array;
  readonly #values: Float32Array;
  /** Each feature's bin, and the word at which each bin starts. */
  readonly #bins: Uint32Array;
  readonly #starts: Uint32Array;
  readonly #targets: Pick<Examples, "labels" | "rowWeights">;
  /** For each group: g and h of each row, and a number for each row, which is its margin or its u. */
  readonly #pairs: Float32Array[];
  readonly #scratch: Float32Array[];
  /** For `gram`: each row's latest link, or 0. */
  #heads?: Int32Array;

  constructor(
    { starts, entries, labels, rowWeights }: Examples,
    private readonly problem: Problem,
    plan: Plan,
  ) {
    const { features, groups } = problem;
    const edges = plan.kind === "shotgun" ? plan.edges : range(features + 1);
    const bins = (this.#bins = new Uint32Array(features));
    for (let bin = 0; bin + 1 < edges.length; bin++) bins.fill(bin, edges[bin], edges[bin + 1]);
    const next = new Uint32Array(edges.length);
    for (let at = 0; at < entries.length; at += 2) next[bins[entries[at]] + 1] += CELL;
    for (let bin = 1; bin < next.length; bin++) next[bin] += next[bin - 1];
    this.#starts = next.slice();
    this.#cells = scatter(starts, entries, bins, next);
    this.#values = new Float32Array(this.#cells.buffer);
    this.#targets = { labels, rowWeights };
    [this.#pairs, this.#scratch] = [2, 1].map((each) =>
      range(groups).map(() => new Float32Array(each * rowWeights.length)),
    );
  }

  async measure(weights: Float32Array): Promise<Float64Array> {
    const { features, groups, base } = this.problem;
    for (const [group, margins] of this.#scratch.entries()) {
      margins.fill(weights[groups * features + group] + base);
      this.#multiply(0, this.#cells.length, weights, group * features, margins);
    }
    return differentiate(this.problem, this.#targets, this.#scratch, this.#pairs);
  }

  shift(changes: Float32Array): Promise<void> {
    for (const moves of this.#scratch) moves.fill(1);
    return this.advance(changes);
  }

  async slopes(first: number, end: number): Promise<Float64Array> {
    const [cells, values, count] = [this.#cells, this.#values, end - first];
    const [from, to] = this.#span(first, end);
    const sums = new Float64Array(2 * count * this.#pairs.length);
    for (const [group, pairs] of this.#pairs.entries()) {
      const offset = group * count - first;
      for (let at = from; at < to; at += CELL) {
        const row = 2 * cells[at];
        const place = 2 * (offset + cells[at + 1]);
        const x = values[at + 2];
        sums[place] += pairs[row] * x;
        sums[place + 1] += pairs[row + 1] * x * x;
      }
    }
    return sums;
  }

  /** Each entry is linked to the block's earlier ones in its row, so only pairs that meet cost anything. */
  async gram(features: Uint32Array): Promise<Float64Array> {
    const [cells, values, count] = [this.#cells, this.#values, features.length / this.#pairs.length];
    const heads = (this.#heads ??= new Int32Array(this.#targets.rowWeights.length));
    const sums = new Float64Array(this.#pairs.length * gramRow(count));
    for (const [group, pairs] of this.#pairs.entries()) {
      const spans = Array.from(features.subarray(group * count, (group + 1) * count), (j) => this.#span(j, j + 1));
      // A link is three words too: the one before it, its place in the block, and its cell.
      const links = new Int32Array(spans.reduce((length, [from, to]) => length + to - from, CELL));
      let link = CELL;
      for (const [j, [from, to]] of spans.entries()) {
        const start = group * gramRow(count) + gramRow(j);
        for (let at = from; at < to; at += CELL, link += CELL) {
          const row = cells[at];
          links[link] = heads[row];
          links[link + 1] = j;
          links[link + 2] = at;
          heads[row] = link;
          const scaled = pairs[2 * row + 1] * values[at + 2];
          for (let other = link; other > 0; other = links[other])
            sums[start + links[other + 1]] += scaled * values[links[other + 2] + 2];
          sums[start + j + 1] += pairs[2 * row] * values[at + 2];
        }
      }
      for (link = CELL; link < links.length; link += CELL) heads[cells[links[link + 2]]] = 0;
    }
    return sums;
  }

  async patch(features: Uint32Array, changes: Float32Array): Promise<void> {
    const count = features.length / this.#pairs.length;
    features.forEach((feature, i) => this.#follow(this.#pairs[Math.floor(i / count)], feature, changes[i]));
  }

  sweep(weights: Float32Array, order: Uint32Array): void {
    const [cells, values, starts, { problem }] = [this.#cells, this.#values, this.#starts, this];
    const count = order.length / problem.groups;
    for (let i = 0; i < order.length; i++) {
      const feature = order[i];
      const group = Math.floor(i / count);
      const pairs = this.#pairs[group];
      let gradient = 0;
      let curvature = 0;
      for (let at = starts[feature], to = starts[feature + 1]; at < to; at += CELL) {
        const row = 2 * cells[at];
        const x = values[at + 2];
        gradient += pairs[row] * x;
        curvature += pairs[row + 1] * x * x;
      }
      const place = group * problem.features + feature;
      const change = Math.fround(problem.rate * newtonStep(problem, gradient, curvature, weights[place]));
      weights[place] += change;
      this.#follow(pairs, feature, change);
    }
  }

  async aim(first: number, direction: Float32Array): Promise<Float64Array> {
    const count = direction.length / this.#pairs.length;
    return Float64Array.from(this.#pairs, (pairs, group) => {
      const moves = this.#scratch[group].fill(0);
      this.#multiply(...this.#span(first, first + count), direction, group * count - first, moves);
      let curvature = 0;
      for (let row = 0; row < moves.length; row++) curvature += pairs[2 * row + 1] * moves[row] * moves[row];
      return curvature;
    });
  }

  async advance(lengths: Float32Array): Promise<void> {
    for (const [group, pairs] of this.#pairs.entries()) {
      const [moves, length] = [this.#scratch[group], lengths[group]];
      for (let row = 0; row < moves.length; row++) pairs[2 * row] += pairs[2 * row + 1] * moves[row] * length;
    }
  }

  /** The words of the features `first` up to `end`, which must be whole bins. */
  #span(first: number, end: number): [from: number, to: number] {
    return [this.#starts[this.#bins[first]], this.#starts[this.#bins[end - 1] + 1]];
  }

  /** Adds each of some cells, times vector[offset + its feature], to its row's sum. */
  #multiply(from: number, to: number, vector: Float32Array, offset: number, sums: Float32Array): void {
    const [cells, values] = [this.#cells, this.#values];
    for (let at = from; at < to; at += CELL) sums[cells[at]] += values[at + 2] * vector[offset + cells[at + 1]];
  }

  #follow(pairs: Float32Array, feature: number, change: number): void {
    if (change === 0) return;
    const cells = this.#cells;
    const values = this.#values;
    for (let at = this.#starts[feature], to = this.#starts[feature + 1]; at < to; at += CELL) {
      const row = 2 * cells[at];
      pairs[row] += pairs[row + 1] * values[at + 2] * change;
    }
  }
}

/** The second half of a counting sort. `next` holds each bin's first word, and last the length of all. */
function scatter(starts: Uint32Array, entries: Uint32Array, bins: Uint32Array, next: Uint32Array): Int32Array {
  const cells = new Int32Array(next[next.length - 1]);
  for (let row = 0; row + 1 < starts.length; row++) {
    for (let at = 2 * starts[row], end = 2 * starts[row + 1]; at < end; at += 2) {
      const feature = entries[at];
      const to = next[bins[feature]];
      next[bins[feature]] = to + CELL;
      cells[to] = row;
      cells[to + 1] = feature;
      cells[to + 2] = entries[at + 1];
    }
  }
  return cells;
}
