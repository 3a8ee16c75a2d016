// The part of a buffer that some accesses touch. A GPU binds just that part, so kernels can write side by side into one
// buffer, and layers of one shape share a shader wherever their weights lie.

import { roundUp } from "../arithmetic.js";
import { Index } from "../graph/indexing.js";
import { bytesPerElement } from "../graph/operations.js";
import type { Access, Buffer, Load } from "./expression.js";
import { TIME } from "./kernel.js";

/** `size` elements from `start`, which may depend on a loop's step. */
export interface Region {
  readonly buffer: Buffer;
  readonly start: Index;
  readonly size: number;
}

/** The bytes whose multiples a GPU can start a binding at. */
const BINDING_ALIGNMENT = 256;

/** The region that some accesses to one buffer touch, over all the steps of a loop. */
export function regionOf(accesses: readonly (Access & Pick<Load, "lookup">)[]): Region {
  const [{ buffer }] = accesses;
  const unit = BINDING_ALIGNMENT / bytesPerElement[buffer.storage];
  const min = Math.max(0, Math.min(...accesses.map(({ index }) => index.min)));
  const max = Math.max(...accesses.map(({ index, lookup }) => index.max + (lookup ? lookup.last * lookup.stride : 0)));
  const start = min - (min % unit);
  return { buffer, start: Index.constant(start), size: Math.min(roundUp(max + 1, unit), buffer.size) - start };
}

/** The one step's slot, in a buffer that stacks a loop's steps, that holds all the accesses, if it can be bound. */
export function slotOf(accesses: readonly Access[]): Region | undefined {
  const [{ buffer, index: first }] = accesses;
  const size = first.strideAlong(TIME) ?? 0;
  if (size <= 0 || (size * bytesPerElement[buffer.storage]) % BINDING_ALIGNMENT !== 0) return undefined;
  const [timed, rest] = first.partition(TIME);
  const start = timed.plus(Math.floor(rest.min / size) * size);
  const isInside = accesses.every(({ index }) => index.plus(start.times(-1)).isInside(size));
  return isInside ? { buffer, start, size } : undefined;
}

export const overlap = (a: Region, b: Region): boolean =>
  a.buffer === b.buffer && a.start.min < b.start.max + b.size && b.start.min < a.start.max + a.size;
