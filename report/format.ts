// Numbers and names as a report shows them.

import { formatCount } from "../util/index.js";

export function formatValue(value: number): string {
  const rounded = Number(value.toPrecision(4));
  const size = Math.abs(rounded);
  if (size >= 1000 && size < 1e9) return formatCount(value);
  return size >= 1e9 || (size > 0 && size < 1e-4) ? rounded.toExponential() : String(rounded);
}

/** A count of rows that may have fractional weights. */
export const formatWeight = (weight: number): string =>
  Number.isInteger(weight) ? formatCount(weight) : formatValue(weight);

export function formatDuration(ms: number): string {
  const [unit, length] = Object.entries({ h: 3.6e6, min: 60_000, s: 1000 }).find(([, size]) => ms >= size) ?? ["ms", 1];
  return `${Number((ms / length).toPrecision(3))} ${unit}`;
}

/** Cuts the middle out of a long name, since names that share a start often differ at the end. */
export function shorten(name: string, max: number): string {
  const letters = Array.from(name);
  if (letters.length <= max) return name;
  return `${letters.slice(0, max >> 1).join("")}…${letters.slice(1 - Math.ceil(max / 2)).join("")}`;
}
