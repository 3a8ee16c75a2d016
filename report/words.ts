// Numbers and names as a report shows them. `Intl` takes longer to start than a whole page does to draw.

export const formatCount = (count: number): string => String(Math.round(count)).replaceAll(/\B(?=(\d{3})+$)/g, ",");

export const counted = (count: number, noun: string): string =>
  `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

export const formatPercent = (share: number): string => `${(100 * share).toFixed(1)}%`;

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

/** Names that share a start often differ at the end, so the middle goes. */
export function shorten(name: string, most: number): string {
  const letters = Array.from(name);
  if (letters.length <= most) return name;
  return `${letters.slice(0, most >> 1).join("")}…${letters.slice(1 - Math.ceil(most / 2)).join("")}`;
}
