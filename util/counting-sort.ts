// A stable sort of small whole numbers, in linear time.

/** The positions of value v are order[bounds[v]] up to order[bounds[v + 1]], ascending. */
export interface SortedPositions {
  readonly order: Uint32Array;
  readonly bounds: Uint32Array;
}

/** Values of `below` or more are left out. The arrays of `into` may be longer than is needed. */
export function countingSort(values: Uint32Array, below: number, into?: SortedPositions): SortedPositions {
  const order = into?.order ?? new Uint32Array(values.length);
  const bounds = into?.bounds.fill(0, 0, below + 1) ?? new Uint32Array(below + 1);
  for (let i = 0; i < values.length; i++) if (values[i] < below) bounds[values[i]]++;
  for (let value = 1, end = bounds[0]; value <= below; value++) bounds[value] = end += bounds[value];
  bounds.fill(bounds[below], below);
  for (let i = values.length - 1; i >= 0; i--) if (values[i] < below) order[--bounds[values[i]]] = i;
  return { order, bounds };
}
