// Maps the columns and classes of a job's inputs to those of an earlier model. An index map has, for each present
// entry, its index in the earlier model, or −1 if it is new.

import { product } from "../../compute/index.js";
import { indicesIn, type InputEncoding, vocabularyOf } from "../../data/index.js";
import type { Segment } from "../../gradientmachine/index.js";

export type IndexMap = Int32Array;

/** The map for entries that have no names, and so keep their indices. */
const identityMap = (count: number, earlier: number): IndexMap =>
  new Int32Array(count).map((_, at) => (at < earlier ? at : -1));

/** Whether all the earlier entries are where they were, with any new ones after them. */
export const isExtension = (indexMap: IndexMap): boolean => {
  const firstNew = indexMap.indexOf(-1);
  return indexMap.every((earlierIndex, at) => earlierIndex === (firstNew >= 0 && at >= firstNew ? -1 : at));
};

export const isUnchanged = (indexMap: IndexMap, earlier: number): boolean =>
  indexMap.length === earlier && indexMap.every((earlierIndex, at) => earlierIndex === at);

export interface Reindexing {
  readonly indexMap: IndexMap;
  /** How many entries the earlier model had. */
  readonly earlier: number;
}

function widthOf(encoding: InputEncoding): number {
  if (encoding.type === "sparse") return encoding.size;
  return "shape" in encoding ? product(encoding.shape) : 1;
}

/** The names of a row's values, if any. A column of keys is known by its key space, which survives renaming. */
function columnNames(encoding: InputEncoding): readonly (string | number)[] | undefined {
  if (encoding.type === "sparse" && encoding.names) return encoding.names;
  const spaces = encoding.type === "ids" ? encoding.keys?.spaces : undefined;
  const names = spaces && new Set(spaces).size === widthOf(encoding) ? spaces : encoding.placement?.columns;
  return names?.length === widthOf(encoding) ? names : undefined;
}

/** How an input's columns have changed. Undefined if they have not, or cannot be matched. */
export function columnChange(now: InputEncoding, before: InputEncoding): Reindexing | undefined {
  if ([now, before].some(({ type }) => type === "class" || type === "subwords")) return undefined;
  const earlier = widthOf(before);
  const names = columnNames(now);
  const earlierNames = columnNames(before);
  const byName = names && earlierNames && Int32Array.from(indicesIn(names, earlierNames));
  const byIndex = now.type === "sparse" && !byName && now.size !== earlier ? identityMap(now.size, earlier) : undefined;
  const indexMap = byName?.some((earlierIndex) => earlierIndex >= 0) ? byName : byIndex;
  return indexMap && !isUnchanged(indexMap, earlier) ? { indexMap, earlier } : undefined;
}

const namesOfValues = (encoding: InputEncoding): readonly (string | number)[] | undefined =>
  encoding.type === "class" || encoding.type === "mask"
    ? encoding.classes
    : vocabularyOf(encoding)?.map((token, id) => token || id);

/** How an input's classes, tokens or ids have changed, or the columns of a dense one. Undefined if they have not. */
export function valueChange(now: InputEncoding, before: InputEncoding): Reindexing | undefined {
  if (now.type === "ids" && before.type === "ids") {
    if (now.keys || now.below === before.below) return undefined;
    // Ids may run to 2³², and are listed only if an array has a row for each.
    let indexMap: IndexMap | undefined;
    return {
      get indexMap() {
        return (indexMap ??= identityMap(now.below, before.below));
      },
      earlier: before.below,
    };
  }
  const names = namesOfValues(now);
  const earlierNames = namesOfValues(before);
  if (!names || !earlierNames) return columnChange(now, before);
  const numbers = new Map(earlierNames.map((name, number) => [name, number]));
  const indexMap = Int32Array.from(names, (name) => numbers.get(name) ?? -1);
  return isUnchanged(indexMap, earlierNames.length) ? undefined : { indexMap, earlier: earlierNames.length };
}

const sizeOf = ({ count, unit }: Segment): number => count * unit;

/**
 * The index map of a row that concatenates `segments`, or undefined if it cannot be matched with the `earlier` row.
 * `changes` are by input, and `earlierName` gives the earlier model's name for a segment's source.
 */
export function segmentIndexMap(
  segments: readonly Segment[],
  earlier: readonly Segment[],
  changes: ReadonlyMap<string, Reindexing>,
  earlierName: (segment: Segment) => string | undefined,
): IndexMap | undefined {
  const free = new Set(earlier.keys());
  const take = (fits: (other: Segment) => boolean): number | undefined => {
    const found = [...free].find((at) => fits(earlier[at]));
    if (found !== undefined) free.delete(found);
    return found;
  };
  const paired = segments
    .map((segment) => take((other) => other.source === earlierName(segment) && other.unit === segment.unit))
    // A layer without weights may have been renamed with no entry in `init.names`.
    .map((found, i) => {
      const segment = segments[i];
      return found ?? take((other) => !segment.isInput && !other.isInput && sizeOf(other) === sizeOf(segment));
    });
  if (paired.every((found) => found === undefined)) return undefined;

  const indexMap = new Int32Array(segments.reduce((sum, segment) => sum + sizeOf(segment), 0)).fill(-1);
  let at = 0;
  for (const [i, segment] of segments.entries()) {
    const found = paired[i];
    const change = segment.isInput ? changes.get(segment.source) : undefined;
    if (found !== undefined && !change && sizeOf(earlier[found]) !== sizeOf(segment)) return undefined;
    const start = earlier.slice(0, found).reduce((sum, other) => sum + sizeOf(other), 0);
    for (let column = 0; column < segment.count; column++, at += segment.unit) {
      const earlierIndex = found === undefined ? -1 : (change?.indexMap[column] ?? column);
      for (let j = 0; j < segment.unit && earlierIndex >= 0; j++)
        indexMap[at + j] = start + earlierIndex * segment.unit + j;
    }
  }
  return indexMap;
}
