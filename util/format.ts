// Counts, sizes and ranks as messages show them. None uses `Intl`, which takes tens of milliseconds to start.

export const formatCount = (count: number): string => String(Math.round(count)).replaceAll(/\B(?=(\d{3})+$)/g, ",");

export const plural = (count: number, noun: string, nouns = `${noun}s`): string =>
  `${formatCount(count)} ${count === 1 ? noun : nouns}`;

export const formatPercent = (share: number): string => `${(100 * share).toFixed(1)}%`;

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

/** In the largest binary unit that gives at least 1, to one decimal. */
export function formatBytes(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), UNITS.length - 1);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${UNITS[power]}`;
}

/** "trainer 0, trainer 2": each rank once, and in order. */
export function formatRanks(ranks: readonly number[], role = "trainer"): string {
  const distinct = [...new Set(ranks)].sort((a, b) => a - b);
  return distinct.map((rank) => `${role} ${rank}`).join(", ");
}

/** The first `max` of `items`, for a message: "a, b and 3 more". */
export const formatList = (items: readonly string[], max = 20): string =>
  items.slice(0, max).join(", ") + (items.length > max ? ` and ${items.length - max} more` : "");

export const formatShape = (shape: readonly number[]): string => `[${shape.join(", ")}]`;

/** The class of a value, such as "Float32Array", for a message. */
export const typeName = (value: unknown): string => Object.prototype.toString.call(value).slice("[object ".length, -1);
