// Gather and scatter on host arrays whose items are several values wide.

/** From this many values on, a copy is faster through a view than one by one. */
const WIDE_ITEM = 64;

/** Copies `width` values from `source` on in `from` to `target` on in `to`. */
export function copyItem<T extends Uint32Array | Float32Array>(
  from: T,
  source: number,
  width: number,
  to: T,
  target: number,
): void {
  if (width >= WIDE_ITEM) to.set(from.subarray(source, source + width), target);
  else for (let i = 0; i < width; i++) to[target + i] = from[source + i];
}

/** The items `chosen` of an array whose items are `width` long. */
export function gatherByIndex<T extends Uint32Array | Float32Array>(
  from: T,
  width: number,
  chosen: ArrayLike<number>,
): T {
  const to = new (from.constructor as new (length: number) => T)(chosen.length * width);
  for (let i = 0; i < chosen.length; i++) copyItem(from, chosen[i] * width, width, to, i * width);
  return to;
}

/** The reverse of `gatherByIndex`: puts each item of `from` at its index in `to`. */
export function scatterByIndex(from: Float32Array, width: number, indices: Uint32Array, to: Float32Array): void {
  for (let i = 0; i < indices.length; i++) copyItem(from, i * width, width, to, indices[i] * width);
}
