// Chooses, from the options and all the rows, how a round goes through the features.

import { ceilDiv } from "../../compute/index.js";
import { type SliceGroup, sumOverSlices } from "../slices.js";
import type { LinearOptions } from "./options.js";
import type { Examples } from "./problem.js";

export type RoundPlan =
  | { readonly kind: "ordered" }
  /** Features go by the size of their steps, which greedy recomputes before each of the `picks`. */
  | { readonly kind: "greedy" | "thrifty"; readonly picks: number }
  /** Block b is the features edges[b] up to edges[b + 1]. An order lists blocks. */
  | { readonly kind: "shotgun"; readonly edges: readonly number[] };

/** A row has about this many entries in each of shotgun's blocks. More would have to be damped harder. */
const ENTRIES_IN_BLOCK = 3;
const MAX_BLOCKS = 256;

/** Blocks need only be roughly even, so they go by about this many of a slice's entries. */
const SAMPLE = 1 << 20;

/** An estimate of each feature's entries. */
function sampleSizes({ starts, entries }: Examples, features: number): Uint32Array {
  const sizes = new Uint32Array(features);
  const stride = Math.max(1, ceilDiv(entries.length / 2, SAMPLE));
  for (let row = 0; row + 1 < starts.length; row += stride)
    for (let entry = starts[row]; entry < starts[row + 1]; entry++) sizes[entries[2 * entry]] += stride;
  return sizes;
}

export async function planRounds(
  { type, selector, topK }: LinearOptions,
  slices: readonly Examples[],
  sliceGroup: SliceGroup,
  features: number,
): Promise<RoundPlan> {
  if (selector === "greedy" || selector === "thrifty")
    return { kind: selector, picks: Math.min(topK || Infinity, features - 1) };
  if (type !== "shotgun") return { kind: "ordered" };
  const ownRows = slices.map(({ rowWeights }) => [rowWeights.length]);
  const ownSizes = slices.map((slice) => sampleSizes(slice, features));
  const [rows] = await sumOverSlices(sliceGroup, ownRows, 1);
  const sizes = await sumOverSlices(sliceGroup, ownSizes, features);
  const entries = sizes.reduce((a, b) => a + b);
  const max = Math.max(ENTRIES_IN_BLOCK * rows, entries / MAX_BLOCKS);
  const edges = [0];
  for (let feature = 0, held = 0; feature < features; held += sizes[feature++]) {
    if (held + sizes[feature] <= max || feature === 0) continue;
    edges.push(feature);
    held = 0;
  }
  return { kind: "shotgun", edges: [...edges, features] };
}
