// The linear solver's WGSL. Every sum has a fixed order: threads stride along a list, and then add up in a tree.

import { lines, type ShaderSource } from "../../../compute/index.js";
import type { RoundPlan } from "../plan.js";
import { MIN_CURVATURE, MIN_ROW_CURVATURE, type Problem } from "../problem.js";

export const THREADS = 256;

/** A dispatch of `sweep` ends after this many entries, so that none trips a desktop driver's watchdog. */
export const SWEEP_WORK = 1 << 21;

/** The type of each buffer's elements. K is for each group, and a cell is an entry with its row in place of its feature. */
const BUFFERS = {
  starts: "u32",
  entries: "vec2u",
  columnStarts: "u32",
  cells: "vec2u",
  /** Each row's labels, and then its weight. */
  targets: "f32",
  weights: "f32",
  /** [K, rows]: g and h, and shotgun's u. */
  gradHess: "vec2f",
  marginDeltas: "f32",
  /** Each workgroup's sums over its rows. */
  partials: "f32",
  /** [K, the task's features]. A step's sign is dropped for greedy and thrifty, and thrifty marks those used with −1. */
  featureGradHess: "vec2f",
  steps: "f32",
  /** [K]. The first two are as in `Partition.advance` and `RoundStart`. */
  lengths: "vec2f",
  totals: "vec2f",
  cursors: "u32",
  /** [K, picks]. */
  order: "u32",
  changes: "f32",
  gram: "f32",
  /** [chunks of rows, features], while the cells are sorted. */
  places: "atomic<u32>",
} as const;
export type BufferName = keyof typeof BUFFERS;

export interface SolverKernel {
  readonly reads: readonly BufferName[];
  readonly writes: readonly BufferName[];
  /** Sees `group`, which numbers the workgroup, `thread`, and `first` and `count`, which are the task. */
  readonly main: string;
}

export interface Sizes {
  readonly rows: number;
  /** The rows that one workgroup sorts. */
  readonly chunkRows: number;
}

/** A tree reduction, in which every thread gives a value and gets the result. */
const tree = (name: string, combine: string): string => `fn ${name}(own: vec2f) -> vec2f {
  held[lane] = own;
  ${lines(Math.log2(THREADS), (i) => `workgroupBarrier(); if (lane < ${THREADS >> (i + 1)}u) { let a = held[lane]; let b = held[lane + ${THREADS >> (i + 1)}u]; held[lane] = ${combine}; }`)}
  return workgroupUniformLoad(&held[0]);
}`;

export function toShader(
  { reads, writes, main }: SolverKernel,
  problem: Problem,
  { rows, chunkRows }: Sizes,
): ShaderSource {
  const withTypes = (names: SolverKernel["reads"]) => Object.fromEntries(names.map((name) => [name, BUFFERS[name]]));
  const { features, groups, base, l1, l2, rate, positiveWeight } = problem;
  return {
    threads: THREADS,
    reads: withTypes(reads),
    writes: withTypes(writes),
    uniforms: { task: "vec4u" },
    constants: { BASE: base, L1: l1, L2: l2, RATE: rate, POSITIVE: positiveWeight },
    functions: `const T = ${THREADS}u; const F = ${features}u; const K = ${groups}u;
      const ROWS = ${rows}u; const CHUNK = ${chunkRows}u; const WORKGROUPS = (ROWS + T - 1u) / T;
      ${FUNCTIONS}`,
    main: `lane = thread; let first = task.x; let count = task.y;\n${main}`,
  };
}

const FUNCTIONS = `var<private> lane: u32;
var<workgroup> held: array<vec2f, T>;
var<workgroup> sent: vec2u;
${tree("total", "a + b")}
// Picks the largest size, then the lowest feature, from (size, feature's bits + 2³⁰). The 2³⁰ avoids subnormals.
${tree("largest", "select(a, b, b.x > a.x || (b.x == a.x && b.y < a.y))")}
fn broadcast(value: vec2u) -> vec2u {
  if (lane == 0u) { sent = value; }
  return workgroupUniformLoad(&sent);
}
fn newtonStep(sums: vec2f, weight: f32) -> f32 {
  if (sums.y < ${MIN_CURVATURE}) { return 0f; }
  let g = sums.x + L2 * weight;
  let h = sums.y + L2;
  return select(min(-(g - L1) / h, -weight), max(-(g + L1) / h, -weight), weight - g / h >= 0f);
}`;

/** `body` for this thread's share of the cells of `feature`, with their `x`, and `at`, their row's place for group `k`. */
const eachCell = (feature: string, body: string): string =>
  `for (var i = columnStarts[${feature}] + thread; i < columnStarts[${feature} + 1u]; i += T) {
    let at = k * ROWS + cells[i].x;
    let x = bitcast<f32>(cells[i].y);
    ${body}
  }`;

/** Four cells at a time, so that their loads overlap. Past the end it reads the last again, for nothing. */
const COLUMN_SUMS = `var own = vec2f();
  let end = columnStarts[feature + 1u];
  for (var i = columnStarts[feature] + thread; i < end; i += 4u * T) {
    ${lines(4, (n) => `let cell${n} = cells[min(i + ${n}u * T, end - 1u)];`)}
    ${lines(4, (n) => `let x${n} = select(0f, bitcast<f32>(cell${n}.y), i + ${n}u * T < end);`)}
    ${lines(4, (n) => `own += gradHess[k * ROWS + cell${n}.x] * vec2f(x${n}, x${n} * x${n});`)}
  }
  let sums = total(own);`;

const UPDATE = `${eachCell("feature", "gradHess[at].x += gradHess[at].y * x * change;")}
  storageBarrier();`;

/** Finds `i`, the first of `list` from `from` up to `to` whose first word is at least `bound`. */
const search = (list: string, from: string, to: string, bound: string): string => `var i = ${from};
  for (var high = ${to}; i < high;) {
    let middle = (i + high) / 2u;
    if (${list}[middle].x < ${bound}) { i = middle + 1u; } else { high = middle; }
  }`;

/** A workgroup for each T rows. Threads past the last row work on that one, and must write nothing. */
const BY_ROW = `if (group >= WORKGROUPS) { return; }
  let isRow = group * T + thread < ROWS;
  let row = min(group * T + thread, ROWS - 1u);`;

/** A loss's code sees `margin`, and sets the row's `label`, `weight`, `prediction`, `curvature` and `loss` for group k. */
const OWN_LABEL = `let label = targets[row * (K + 1u) + k];
  let weight = targets[row * (K + 1u) + K] * select(1f, POSITIVE, label == 1f);`;
const LOSSES = {
  squared: `${OWN_LABEL}
    let prediction = margin;
    let curvature = weight;
    let loss = (margin - label) * (margin - label) / 2f;`,
  logistic: `${OWN_LABEL}
    let small = exp(-abs(margin));
    let prediction = select(1f, small, margin < 0f) / (1f + small);
    let curvature = weight * max(prediction * (1f - prediction), ${MIN_ROW_CURVATURE});
    let loss = max(margin, 0f) - margin * label + log(1f + small);`,
  softmax: `let label = f32(targets[row * 2u] == f32(k));
    let weight = targets[row * 2u + 1u];
    let prediction = exp(margin - top) / spread;
    let curvature = max(2f * prediction * (1f - prediction) * weight, ${MIN_ROW_CURVATURE});
    let loss = label * (top + log(spread) - margin);`,
};

export type KernelName =
  | "histogram"
  | "offsets"
  | "scatter"
  | "computeGradients"
  | "advance"
  | "featureGradHess"
  | "sweep"
  | "gram"
  | "update"
  | "project"
  | "stepBlock";

export function createKernels({ loss }: Problem, { kind }: RoundPlan): Record<KernelName, SolverKernel> {
  const isRanked = kind === "greedy" || kind === "thrifty";
  return {
    // A stable counting sort of the entries by feature. No row has a feature twice, so its entries may go at once.
    histogram: {
      reads: ["starts", "entries"],
      writes: ["places"],
      main: `for (var i = starts[min(group * CHUNK + first, ROWS)] + thread; i < starts[min(group * CHUNK + first + count, ROWS)]; i += T) {
        atomicAdd(&places[group * F + entries[i].x], 1u);
      }`,
    },
    /** Makes each count a place within its column, and leaves the column's size for the host to add up. */
    offsets: {
      reads: [],
      writes: ["places", "columnStarts"],
      main: `let feature = group * T + thread;
        if (feature >= F) { return; }
        var next = 0u;
        for (var chunk = 0u; chunk * CHUNK < ROWS; chunk++) { next += atomicExchange(&places[chunk * F + feature], next); }
        columnStarts[feature + 1u] = next;`,
    },
    scatter: {
      reads: ["starts", "entries", "columnStarts"],
      writes: ["places", "cells"],
      main: `for (var row = group * CHUNK + first; row < min(group * CHUNK + first + count, ROWS); row++) {
        for (var i = starts[row] + thread; i < starts[row + 1u]; i += T) {
          let feature = entries[i].x;
          cells[columnStarts[feature] + atomicAdd(&places[group * F + feature], 1u)] = vec2u(row, entries[i].y);
        }
        storageBarrier();
      }`,
    },

    computeGradients: {
      reads: ["starts", "entries", "targets", "weights"],
      writes: ["gradHess", "marginDeltas", "partials"],
      main: `${BY_ROW}
        var top = -3e38f;
        var spread = 0f;
        for (var k = 0u; k < K && isRow; k++) {
          var margin = weights[K * F + k] + BASE;
          for (var i = starts[row]; i < starts[row + 1u]; i++) { margin += bitcast<f32>(entries[i].y) * weights[k * F + entries[i].x]; }
          marginDeltas[k * ROWS + row] = margin;
          spread = spread * exp(top - max(top, margin)) + exp(margin - max(top, margin));
          top = max(top, margin);
        }
        var losses = 0f;
        for (var k = 0u; k < K; k++) {
          var own = vec2f();
          if (isRow) {
            let margin = marginDeltas[k * ROWS + row];
            ${LOSSES[loss]}
            own = vec2f((prediction - label) * weight, curvature);
            gradHess[k * ROWS + row] = own;
            losses += weight * loss;
          }
          let sums = total(own);
          if (thread < 2u) { partials[group * (2u * K + 1u) + 1u + 2u * k + thread] = sums[thread]; }
        }
        let sums = total(vec2f(losses));
        if (thread == 0u) { partials[group * (2u * K + 1u)] = sums.x; }`,
    },
    advance: {
      reads: ["marginDeltas", "lengths"],
      writes: ["gradHess"],
      main: `${BY_ROW}
        for (var at = row; at < K * ROWS && isRow; at += ROWS) {
          gradHess[at].x += gradHess[at].y * (marginDeltas[at] * lengths[at / ROWS].x + lengths[at / ROWS].y);
        }`,
    },
    /** A workgroup for each feature of each group. */
    featureGradHess: {
      reads: ["columnStarts", "cells", "gradHess", "weights"],
      writes: ["featureGradHess", "steps"],
      main: `if (group >= K * count) { return; }
        let k = group / count;
        let feature = first + group % count;
        ${COLUMN_SUMS}
        if (thread > 0u) { return; }
        featureGradHess[group] = sums;
        steps[group] = ${isRanked ? "abs" : ""}(newtonStep(sums, weights[k * F + feature]));`,
    },

    /** A workgroup for each group, which takes its `count` picks in turn and goes on where the last dispatch ended. */
    sweep: {
      reads: ["columnStarts", "cells", ...(isRanked ? [] : (["order"] as const))],
      writes: ["gradHess", "weights", "cursors", ...(isRanked ? (["steps"] as const) : [])],
      main: `let k = group;
        var pick = broadcast(vec2u(cursors[k])).x;
        for (var work = 0u; pick < count && work < ${kind === "greedy" ? 1 : SWEEP_WORK}u; pick++) {
          ${
            isRanked
              ? `var best = vec2f(-1f);
                for (var j = thread; j < F; j += T) {
                  if (steps[k * F + j] > best.x) { best = vec2f(steps[k * F + j], bitcast<f32>(j + (1u << 30u))); }
                }
                let feature = bitcast<u32>(largest(best).y) % (1u << 30u) % F;
                work += F;`
              : "let feature = order[k * count + pick];"
          }
          work += T + columnStarts[feature + 1u] - columnStarts[feature];
          let weight = weights[k * F + feature];
          storageBarrier();
          ${COLUMN_SUMS}
          let change = RATE * newtonStep(sums, weight);
          if (thread == 0u) { weights[k * F + feature] = weight + change; ${isRanked ? "steps[k * F + feature] = -1f;" : ""} }
          ${UPDATE}
        }
        if (thread == 0u) { cursors[k] = pick; }`,
    },
    /** A workgroup for each pair of a group's `count` features. */
    gram: {
      reads: ["columnStarts", "cells", "gradHess", "order"],
      writes: ["gram"],
      main: `let k = group / count / count;
        let later = group / count % count;
        let earlier = group % count;
        if (k >= K || earlier > later) { return; }
        let feature = order[k * count + later];
        let other = order[k * count + earlier];
        let end = columnStarts[other + 1u];
        var own = vec2f();
        ${eachCell(
          "feature",
          `let row = cells[i].x;
          { ${search("cells", "columnStarts[other]", "end", "row")}
            if (i < end && cells[i].x == row) { own += gradHess[at] * vec2f(x, x * bitcast<f32>(cells[i].y)); } }`,
        )}
        let sums = total(own);
        let start = (k * count * (count + 3u) + later * (later + 3u)) / 2u;
        if (thread == 0u) { gram[start + earlier] = sums.y; }
        if (thread == 0u && earlier == later) { gram[start + later + 1u] = sums.x; }`,
    },
    update: {
      reads: ["columnStarts", "cells", "order", "changes"],
      writes: ["gradHess"],
      main: `let k = group;
        for (var pick = k * count; pick < (k + 1u) * count; pick++) {
          let feature = order[pick];
          let change = changes[pick];
          ${UPDATE}
        }`,
    },

    project: {
      reads: ["starts", "entries", "gradHess", "steps"],
      writes: ["marginDeltas", "partials"],
      main: `${BY_ROW}
        ${search("entries", "starts[row]", "starts[row + 1u]", "first")}
        for (var k = 0u; k < K; k++) {
          var u = 0f;
          for (var at = i; at < starts[row + 1u] && entries[at].x < first + count && isRow; at++) {
            u += bitcast<f32>(entries[at].y) * steps[k * count + entries[at].x - first];
          }
          if (isRow) { marginDeltas[k * ROWS + row] = u; }
          let sums = total(gradHess[k * ROWS + row].y * vec2f(u * u, u));
          if (thread < 2u) { partials[(group * K + k) * 2u + thread] = sums[thread]; }
        }`,
    },
    /** A workgroup for each group finds the length of a block's steps, as the host does between slices, and takes them. */
    stepBlock: {
      reads: ["featureGradHess", "steps", "partials", "totals"],
      writes: ["weights", "lengths"],
      main: `let k = group;
        var own = vec2f();
        for (var at = (thread * K + k) * 2u; at < WORKGROUPS * K * 2u; at += T * K * 2u) { own += vec2f(partials[at], partials[at + 1u]); }
        let moved = total(own);
        let offset = select(0f, -moved.y / totals[k].y, totals[k].y > 0f);
        own = vec2f();
        for (var j = thread; j < count; j += T) {
          let step = steps[k * count + j];
          let weight = weights[k * F + first + j];
          own.x -= (featureGradHess[k * count + j].x + L2 * weight) * step + L1 * (abs(weight + step) - abs(weight));
          own.y += L2 * step * step;
        }
        let sums = total(own) + vec2f(-offset * totals[k].x, moved.x + offset * moved.y);
        let length = select(0f, select(RATE, sums.x / sums.y, sums.x < RATE * sums.y), sums.x > 0f);
        for (var j = thread; j < count; j += T) { weights[k * F + first + j] += length * steps[k * count + j]; }
        if (thread == 0u) { lengths[k] = vec2f(length, length * offset); weights[K * F + k] += length * offset; }`,
    },
  };
}
