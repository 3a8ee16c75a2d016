// Where each column or class of a job's inputs was in an earlier model. A list of places has, for each entry that there is
// now, its index then, or −1 for a new one.

import { product } from "../../compute/index.js";
import { type InputEncoding, placesAmong } from "../../data/index.js";
import type { Segment } from "../../gradientmachine/index.js";

export type Places = Int32Array;

/** Entries that are known only by their numbers. */
const counting = (count: number, earlier: number): Places =>
  new Int32Array(count).map((_, at) => (at < earlier ? at : -1));

/** Whether all the earlier entries are where they were, with any new ones after them. */
export const isExtension = (places: Places): boolean => {
  const firstNew = places.indexOf(-1);
  return places.every((place, at) => place === (firstNew >= 0 && at >= firstNew ? -1 : at));
};

export const isUnchanged = (places: Places, earlier: number): boolean =>
  places.length === earlier && places.every((place, at) => place === at);

export interface Change {
  readonly places: Places;
  /** How many entries the earlier model had. */
  readonly earlier: number;
}

function widthOf(encoding: InputEncoding): number {
  if (encoding.type === "sparse") return encoding.size;
  return "shape" in encoding ? product(encoding.shape) : 1;
}

/** A name for each value of a row, if they have names. A column of keys goes by its key space, which outlasts its name. */
function columnNames(encoding: InputEncoding): readonly (string | number)[] | undefined {
  if (encoding.type === "sparse" && encoding.names) return encoding.names;
  const spaces = encoding.type === "ids" ? encoding.keys?.spaces : undefined;
  const names = spaces && new Set(spaces).size === widthOf(encoding) ? spaces : encoding.placement?.columns;
  return names?.length === widthOf(encoding) ? names : undefined;
}

/** How the values of an input's row have changed. Nothing, if they have not, or if that cannot be told. */
export function columnChange(now: InputEncoding, before: InputEncoding): Change | undefined {
  if (now.type === "class" || before.type === "class") return undefined;
  const earlier = widthOf(before);
  const names = columnNames(now);
  const earlierNames = columnNames(before);
  const byName = names && earlierNames && Int32Array.from(placesAmong(names, earlierNames));
  const byIndex = now.type === "sparse" && !byName && now.size !== earlier ? counting(now.size, earlier) : undefined;
  const places = byName?.some((place) => place >= 0) ? byName : byIndex;
  return places && !isUnchanged(places, earlier) ? { places, earlier } : undefined;
}

const namesOfValues = (encoding: InputEncoding): readonly string[] | undefined =>
  encoding.type === "class" ? encoding.classes : encoding.type === "text" ? encoding.vocabulary : undefined;

/** How an input's classes, tokens or ids have changed, or the columns of a dense one. Nothing, if they have not. */
export function valueChange(now: InputEncoding, before: InputEncoding): Change | undefined {
  if (now.type === "ids" && before.type === "ids") {
    if (now.keys || now.below === before.below) return undefined;
    // Ids may run to 2³², and are listed only if an array has a row for each.
    let places: Places | undefined;
    return {
      get places() {
        return (places ??= counting(now.below, before.below));
      },
      earlier: before.below,
    };
  }
  const names = namesOfValues(now);
  const earlierNames = namesOfValues(before);
  if (!names || !earlierNames) return columnChange(now, before);
  const numbers = new Map(earlierNames.map((name, number) => [name, number]));
  const places = Int32Array.from(names, (name) => numbers.get(name) ?? -1);
  return isUnchanged(places, earlierNames.length) ? undefined : { places, earlier: earlierNames.length };
}

export interface SegmentMatcher {
  /** The earlier model's name for the source of a segment, if it had it. */
  partnerOf(segment: Segment): string | undefined;
  changeOf(input: string): Change | undefined;
}

const sizeOf = ({ count, unit }: Segment): number => count * unit;

/** The places of the values of a row that is made of `segments`. Nothing, if the two rows cannot be laid side by side. */
export function segmentPlaces(
  segments: readonly Segment[],
  earlier: readonly Segment[],
  matcher: SegmentMatcher,
): Places | undefined {
  const free = new Set(earlier.keys());
  const take = (fits: (other: Segment) => boolean): number | undefined => {
    const found = [...free].find((at) => fits(earlier[at]));
    if (found !== undefined) free.delete(found);
    return found;
  };
  const paired = segments
    .map((segment) => take((other) => other.source === matcher.partnerOf(segment) && other.unit === segment.unit))
    // A layer that has no weights may have been renamed with no word of it.
    .map((found, i) => {
      const segment = segments[i];
      return found ?? take((other) => !segment.isInput && !other.isInput && sizeOf(other) === sizeOf(segment));
    });
  if (paired.every((found) => found === undefined)) return undefined;

  const places = new Int32Array(segments.reduce((sum, segment) => sum + sizeOf(segment), 0)).fill(-1);
  let at = 0;
  for (const [i, segment] of segments.entries()) {
    const found = paired[i];
    const change = segment.isInput ? matcher.changeOf(segment.source) : undefined;
    if (found !== undefined && !change && sizeOf(earlier[found]) !== sizeOf(segment)) return undefined;
    const start = earlier.slice(0, found).reduce((sum, other) => sum + sizeOf(other), 0);
    for (let column = 0; column < segment.count; column++, at += segment.unit) {
      const place = found === undefined ? -1 : (change?.places[column] ?? column);
      for (let j = 0; j < segment.unit && place >= 0; j++) places[at + j] = start + place * segment.unit + j;
    }
  }
  return places;
}
