// Dates and times, as text or as numbers.

import { type Cell, CellError, describe, textIn } from "./cell.js";

export const DAY_MS = 86_400_000;

export interface DateTime {
  /** The time on the writer's own clock, as milliseconds since 1970. A time with no date is on its first day. */
  readonly localMs: number;
  /** By how much that clock is ahead of UTC, if the cell says so. */
  readonly offsetMs: number;
}

const MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const MONTH = String.raw`(?<name>${MONTHS.join("|")})[a-z]*\.?`;
const YEAR = String.raw`(?<year>\d{4}|\d\d)`;
const WEEKDAY = String.raw`(?:[a-z]+,? )?`;
const ZONE = String.raw`(?:z|utc|gmt|(?<sign>[+-])(?<zoneHour>\d\d)(?::?(?<zoneMinute>\d\d))?)`;
const TIME = String.raw`(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d(?:[.,]\d+)?))?(?: ?(?<half>[ap])m)?(?: ?${ZONE})?`;

const PATTERNS = [
  ...[
    String.raw`(?<year>\d{4})[-/.](?<month>\d\d?)[-/.](?<day>\d\d?)`,
    String.raw`(?<first>\d\d?)(?<mark>[-/.])(?<next>\d\d?)[-/.]${YEAR}`,
    String.raw`${WEEKDAY}(?<day>\d\d?)[ -]${MONTH}[ -]${YEAR}`,
    String.raw`${WEEKDAY}${MONTH} (?<day>\d\d?),? ${YEAR}`,
    String.raw`(?<year>(?:19|20)\d\d)(?<month>\d\d)(?<day>\d\d)`,
  ].map((date) => `${date}(?:(?:t|,? +)${TIME})?`),
  String.raw`(?<year>\d{4})[-/](?<month>\d\d?)`,
  String.raw`(?<month>\d\d?)[-/](?<year>\d{4})`,
  String.raw`${MONTH}[ -](?<year>\d{4})`,
  // Excel's usual form for a month.
  String.raw`${MONTH}-(?<year>\d\d)`,
  String.raw`(?<year>[12]\d{3})`,
  TIME,
].map((pattern) => new RegExp(`^${pattern}$`, "i"));

/** As POSIX reads a year of two digits. */
const fullYear = (digits: string): number =>
  Number(digits) + (digits.length > 2 ? 0 : Number(digits) < 69 ? 2000 : 1900);

function fromParts(parts: Partial<Record<string, string>>, dayFirst: boolean): DateTime | undefined {
  const { first, next, name, half } = parts;
  const month = name ? MONTHS.indexOf(name.toLowerCase()) + 1 : Number((dayFirst ? next : first) ?? parts.month ?? 1);
  const day = Number((dayFirst ? first : next) ?? parts.day ?? 1);
  const [hour, minute, second, zoneHour, zoneMinute] = ["hour", "minute", "second", "zoneHour", "zoneMinute"].map(
    (part) => Number(parts[part]?.replace(",", ".") ?? 0),
  );
  // `Date.UTC` would take the year 0001 for 1901.
  const date = new Date(new Date(0).setUTCFullYear(fullYear(parts.year ?? "1970"), month - 1, day));
  if (date.getUTCMonth() !== month - 1 || hour > (half ? 12 : 24) || minute > 59 || second >= 61) return undefined;
  const hours = half ? (hour % 12) + (half.toLowerCase() === "p" ? 12 : 0) : hour;
  return {
    localMs: date.getTime() + 1000 * (3600 * hours + 60 * minute + second),
    offsetMs: (parts.sign === "-" ? -60_000 : 60_000) * (60 * zoneHour + zoneMinute),
  };
}

/** Unix time from 1973 on, in seconds or their thousandths, millionths or billionths, which its size tells apart. */
function fromEpoch(count: number): DateTime | undefined {
  if (!(count >= 1e8 && count < 1e20)) return undefined;
  return { localMs: count * 1000 ** (1 - Math.floor((Math.log10(count) - 8) / 3)), offsetMs: 0 };
}

/**
 * A cell's date if its day comes before its month, and if it comes after. The two are one object unless the cell is
 * like 1/2/2020, and either is undefined if there is no such date. With dots, as in 1.2.2020, the day is first,
 * unless the user has said that `isMonthFirst`.
 */
export function readingsOf(cell: Cell, isMonthFirst = false): [dayFirst?: DateTime, monthFirst?: DateTime] {
  const text = textIn(cell) ?? "";
  for (const pattern of text.length <= 64 ? PATTERNS : []) {
    const parts = pattern.exec(text)?.groups;
    if (!parts) continue;
    const date = fromParts(parts, true);
    const hasTwo = parts.mark && (parts.mark !== "." || isMonthFirst) && +parts.first !== +parts.next;
    return [date, hasTwo ? fromParts(parts, false) : date];
  }
  const date = /^\d+(?:\.\d+)?$/.test(text) ? fromEpoch(Number(text)) : undefined;
  return [date, date];
}

/** Finds whether a column writes its days or its months first. Each list here has the day-first reading's entry first. */
export class DateOrder {
  readonly #isPossible = [true, true];
  /** A cell that can be read in both ways. */
  ambiguous?: string;

  constructor(private readonly column: number) {}

  /** Returns the cell's readings. Throws CellError if it has none in the order that earlier cells have shown. */
  add(cell: Cell): (DateTime | undefined)[] {
    const readings = readingsOf(cell);
    if (!readings.some((date, i) => date && this.#isPossible[i])) throw notADate(cell, this.column, this.dayFirst);
    readings.forEach((date, i) => (this.#isPossible[i] &&= date !== undefined));
    if (readings[0] !== readings[1]) this.ambiguous ??= describe(cell);
    return readings;
  }

  /** Undefined until a cell has shown it. */
  get dayFirst(): boolean | undefined {
    return this.#isPossible[0] === this.#isPossible[1] ? undefined : this.#isPossible[0];
  }
}

export function notADate(cell: Cell, column: number, dayFirst?: boolean): CellError {
  const order = dayFirst === undefined ? "" : `, with the ${dayFirst ? "day" : "month"} first`;
  return new CellError(column, `a date or time, such as 2020-12-31 23:59 or Unix time${order}`, describe(cell));
}
