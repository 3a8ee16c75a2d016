// Runs of the elements or rows of an array, and the ways to cut them.

export interface Span {
  readonly offset: number;
  readonly size: number;
}

export function overlap(a: Span, b: Span): Span {
  const offset = Math.max(a.offset, b.offset);
  return { offset, size: Math.max(0, Math.min(a.offset + a.size, b.offset + b.size) - offset) };
}

/** Part `index` of a span that is cut into `count` parts whose sizes differ by at most one. */
export function evenShare(span: Span, index: number, count: number): Span {
  const start = Math.ceil((span.size * index) / count);
  return { offset: span.offset + start, size: Math.ceil((span.size * (index + 1)) / count) - start };
}

/** The rows of `span` in an array whose rows have `width` elements. */
export const subarrayOf = <T extends Uint8Array | Uint32Array | Float32Array>(
  array: T,
  width: number,
  { offset, size }: Span,
): T => array.subarray(offset * width, (offset + size) * width) as T;

/** Cuts a span into pieces of `size`, the last of which may be shorter. */
export function* piecesOf(span: Span, size: number): Generator<Span> {
  for (let done = 0; done < span.size; done += size)
    yield { offset: span.offset + done, size: Math.min(size, span.size - done) };
}
