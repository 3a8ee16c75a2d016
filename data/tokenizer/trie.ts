// A trie of a vocabulary's pieces, by their UTF-16 code units. Typed arrays hold it, since it may have a million nodes.

export const ROOT = 0;
export const NONE = -1;

export interface Trie {
  /** The node that `unit` leads to, or NONE. */
  child(node: number, unit: number): number;
  /** The id of the piece that ends at each node, or NONE. */
  readonly ids: Int32Array;
}

function countNodes(sorted: readonly string[]): number {
  let count = 1;
  let previous = "";
  for (const piece of sorted) {
    let shared = 0;
    while (shared < previous.length && previous.charCodeAt(shared) === piece.charCodeAt(shared)) shared++;
    count += piece.length - shared;
    previous = piece;
  }
  return count;
}

export function createTrie(pieces: ReadonlyMap<string, number>): Trie {
  const sorted = [...pieces.keys()].sort();
  const count = countNodes(sorted);
  const ids = new Int32Array(count).fill(NONE);
  const labels = new Uint16Array(count);
  // Nodes are numbered breadth first, so a node's children end where those of the next one start.
  const firstChildren = new Int32Array(count + 1).fill(count);
  let parent = ROOT;
  let next = ROOT + 1;
  // For each node of one depth, the start and the end of the sorted pieces that pass through it.
  let ranges = [0, sorted.length];
  for (let depth = 0; ranges.length > 0; depth++) {
    const deeper: number[] = [];
    for (let i = 0; i < ranges.length; i += 2, parent++) {
      let at = ranges[i];
      const end = ranges[i + 1];
      if (sorted[at]?.length === depth) ids[parent] = pieces.get(sorted[at++])!;
      firstChildren[parent] = next;
      while (at < end) {
        const start = at;
        const label = sorted[at].charCodeAt(depth);
        while (at < end && sorted[at].charCodeAt(depth) === label) at++;
        labels[next++] = label;
        deeper.push(start, at);
      }
    }
    ranges = deeper;
  }
  return {
    ids,
    child(node, unit) {
      let low = firstChildren[node];
      let high = firstChildren[node + 1];
      while (low < high) {
        const middle = (low + high) >>> 1;
        if (labels[middle] === unit) return middle;
        if (labels[middle] < unit) low = middle + 1;
        else high = middle;
      }
      return NONE;
    },
  };
}
