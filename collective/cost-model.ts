// Chooses the fastest algorithm. A cost is a time, counted in the bytes that a link would carry in it.

import { SEGMENT_BYTES } from "./algorithms.js";

/** A hop's latency: 65 µs at 1 GB/s, or 0.5 ms at 1 Gbit/s. */
const HOP_BYTES = 1 << 16;

export const algorithms = ["ring", "tree"] as const;
export type Algorithm = (typeof algorithms)[number];

function ringCost(bytes: number, ranks: number): number {
  return 2 * (ranks - 1) * (HOP_BYTES + bytes / ranks);
}

/** The cost of one direction. The first segment goes through every level, and the others follow at the pace of one. */
function treeCost(bytes: number, ranks: number, fanOut: number): number {
  const depth = fanOut === 1 ? ranks - 1 : Math.floor(Math.log2(ranks));
  const first = Math.min(bytes, SEGMENT_BYTES);
  const children = Math.min(fanOut, ranks - 1);
  return depth * (HOP_BYTES + children * first) + children * (bytes - first);
}

export const fanOutFor = (bytes: number, ranks: number): number =>
  treeCost(bytes, ranks, 2) < treeCost(bytes, ranks, 1) ? 2 : 1;

export const algorithmFor = (bytes: number, ranks: number): Algorithm =>
  2 * treeCost(bytes, ranks, fanOutFor(bytes, ranks)) < ringCost(bytes, ranks) ? "tree" : "ring";
