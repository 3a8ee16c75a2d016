// Matches an input's columns with those of a pretrained model.

import { foldName } from "../formats/format.js";
import type { Column } from "./columns.js";

/** For each of `columns`, its index among the `pretrained` ones, or −1. Renamed columns keep their places. */
export function indicesIn(columns: readonly Column[], pretrained: readonly Column[]): number[] {
  return areRenamed(columns, pretrained) ? [...columns.keys()] : indicesByName(columns, pretrained);
}

/** Whether `columns` are as many as the `pretrained` ones, and all have new names. */
export const areRenamed = (columns: readonly Column[], pretrained: readonly Column[]): boolean =>
  columns.length === pretrained.length && indicesByName(columns, pretrained).every((place) => place < 0);

/** Names match as they do in a file. */
function indicesByName(columns: readonly Column[], pretrained: readonly Column[]): number[] {
  const placesBy = (keyOf: (column: Column) => string): Map<string, number> =>
    new Map(pretrained.map((column, place) => [keyOf(column), place]));
  const folded = (column: Column): string => foldName(String(column));
  const byText = placesBy(String);
  const byFolded = placesBy(folded);
  return columns.map((column) => byText.get(String(column)) ?? byFolded.get(folded(column)) ?? -1);
}
