// The `date` input: a date or time as numbers that say where it lies in the training data's span and in the calendar.

import { z } from "zod";
import { UsageError } from "../../files/index.js";
import { CellError, describe } from "../cells/cell.js";
import { columnField, savedColumnsSchema } from "../cells/columns.js";
import { DateOrder, DAY_MS, notADate, readingsOf } from "../cells/dates.js";
import { missingField, missingNumbers, missingNumberTest } from "../cells/missing.js";
import { FixedStore } from "../store.js";
import { type InputType, MissingOptionError, prefitted, soleColumn } from "./input.js";

const partSchema = z.enum(["trend", "year", "month", "week", "day"]);
type DatePart = z.output<typeof partSchema>;

export const dateSchema = z.strictObject({
  type: z.literal("date").describe("A date or a time, as calendar features."),
  column: columnField,
  parts: z
    .array(partSchema)
    .min(1)
    .optional()
    .describe("Any of `trend`, `year`, `month`, `week` and `day`. By default, those that vary."),
  dayFirst: z
    .boolean()
    .optional()
    .describe("Whether 1/2/2020 is in February. By default, as the training column shows."),
  missing: missingField,
});
type Options = z.output<typeof dateSchema>;

export const dateEncodingSchema = z.strictObject({
  type: z.literal("date"),
  parts: z.array(partSchema).min(1),
  /** The earliest and latest times of training, but for any far from the rest, as `DateTime.localMs`. */
  span: z.tuple([z.number(), z.number()]),
  /** Absent if training had no date such as 1/2/2020. */
  dayFirst: z.boolean().optional(),
  missing: z.array(z.string()),
  placement: savedColumnsSchema.optional(),
});
type Encoding = z.output<typeof dateEncodingSchema>;

const shareOfDays = (date: Date, from: number, to: number): number =>
  Math.floor((date.getTime() - from) / DAY_MS) / ((to - from) / DAY_MS);

/** Each cycle gives the sine and cosine of 2π·k·phase, for k from 1 to its `harmonics`. Three tell all weekdays apart. */
export const CYCLES: Record<Exclude<DatePart, "trend">, { harmonics: number; phaseOf: (date: Date) => number }> = {
  year: {
    harmonics: 6,
    phaseOf: (date) => shareOfDays(date, Date.UTC(date.getUTCFullYear()), Date.UTC(date.getUTCFullYear() + 1)),
  },
  month: {
    harmonics: 2,
    phaseOf(date) {
      const [from, to] = [0, 1].map((later) => Date.UTC(date.getUTCFullYear(), date.getUTCMonth() + later));
      return shareOfDays(date, from, to);
    },
  },
  week: { harmonics: 3, phaseOf: (date) => date.getUTCDay() / 7 },
  day: { harmonics: 4, phaseOf: (date) => (date.getTime() / DAY_MS) % 1 },
};

const sizeOf = ({ parts }: Encoding): number =>
  parts.reduce((size, part) => size + (part === "trend" ? 1 : 2 * CYCLES[part].harmonics), 0);

/** The trend runs from −1 to 1 over the training data, and stays there beyond it, where no weight has been tried. */
function featuresOf(ms: number, { parts, span: [first, last] }: Encoding): number[] {
  const date = new Date(ms);
  return parts.flatMap((part) => {
    if (part === "trend") return Math.min(1, Math.max(-1, (2 * ms - first - last) / (last - first || 1)));
    const { harmonics, phaseOf } = CYCLES[part];
    const angle = 2 * Math.PI * phaseOf(date);
    return Array.from({ length: 2 * harmonics }, (_, i) => (i % 2 ? Math.cos : Math.sin)(angle * (1 + (i >> 1))));
  });
}

/** The distinct dates that are remembered at each end. Of those, the outer quarter may be outliers. */
const EXTREMES = 12;
/** An outlier, such as the placeholder 9999-12-31, is farther from the other dates than this many times their span. */
const OUTLIER_SPANS = 3;

/** Keeps in `lowest` the lowest distinct numbers, in order. */
function keepLowest(lowest: number[], value: number): void {
  if (value >= (lowest.at(EXTREMES - 1) ?? Infinity) || lowest.includes(value)) return;
  lowest.push(value);
  lowest.sort((a, b) => a - b).splice(EXTREMES);
}

/** What varies among some dates. */
export class DateRange {
  readonly #earliest: number[] = [];
  readonly #negatedLatest: number[] = [];
  readonly #months = new Set<number>();
  readonly #days = new Set<number>();
  readonly #weekdays = new Set<number>();
  readonly #hours = new Set<number>();

  add(ms: number): void {
    const date = new Date(ms);
    keepLowest(this.#earliest, ms);
    keepLowest(this.#negatedLatest, -ms);
    this.#months.add(date.getUTCMonth());
    this.#days.add(date.getUTCDate());
    this.#weekdays.add(date.getUTCDay());
    this.#hours.add(date.getUTCHours());
  }

  /** One outlier would leave all other dates the same trend. */
  get span(): [first: number, last: number] {
    const ends = [...new Set([...this.#earliest, ...this.#negatedLatest.map((ms) => -ms)])].sort((a, b) => a - b);
    const suspects = Math.floor(ends.length / 8);
    const low = ends[suspects];
    const high = ends.at(-1 - suspects)!;
    const reach = OUTLIER_SPANS * (high - low);
    const usual = ends.filter((ms) => low - reach <= ms && ms <= high + reach);
    return [Math.min(...usual), Math.max(...usual)];
  }

  /** A cycle needs most of a turn, or later dates would meet weights that nothing has trained. */
  get parts(): DatePart[] {
    const [first, last] = this.span;
    const days = (last - first) / DAY_MS;
    // The first or last days of months fall on all weekdays, and on at most 4 days of the month.
    const isDaily = this.#days.size > 4;
    const varies = {
      trend: days >= 1 || this.#hours.size === 1,
      year: days >= 330 && this.#months.size > 1,
      month: days >= 60 && isDaily,
      week: isDaily && this.#weekdays.size > 1,
      // Summer time moves a fixed hour by one.
      day: this.#hours.size > (days < 1 ? 1 : 2),
    };
    return partSchema.options.filter((part) => varies[part]);
  }
}

export const dateInput: InputType<Options, Encoding> = {
  createFitter(binding, { pretrained }) {
    if (pretrained) return prefitted(pretrained.encoding);
    const { name, options, source } = binding;
    const column = soleColumn(binding);
    const missing = missingNumbers(options.missing);
    const isMissing = missingNumberTest(missing);
    const order = new DateOrder(column);
    const ranges = [new DateRange(), new DateRange()];
    return {
      observe({ [column]: cell }) {
        if (isMissing(cell)) return true;
        const readings = options.dayFirst === undefined ? order.add(cell) : readingsOf(cell, !options.dayFirst);
        readings.forEach((date, i) => date && ranges[i].add(date.localMs));
        return true;
      },
      finish() {
        const dayFirst = options.dayFirst ?? order.dayFirst;
        if (dayFirst === undefined && order.ambiguous)
          throw new UsageError(
            `${source}: ${order.ambiguous} may have its day or its month first; set inputs.${name}.dayFirst`,
          );
        const { span, parts } = ranges[dayFirst === false ? 1 : 0];
        if (span[0] > span[1]) throw new UsageError(`${source}: no row has a date for input "${name}"`);
        return {
          type: "date",
          parts: options.parts ?? parts,
          span,
          missing,
          ...(dayFirst !== undefined && { dayFirst }),
        };
      },
    };
  },
  createEncoder(binding, encoding) {
    const column = soleColumn(binding);
    const isMissing = missingNumberTest(encoding.missing);
    const { dayFirst } = encoding;
    return {
      encode({ [column]: cell }, store) {
        if (isMissing(cell)) return void store.add();
        const [one, other] = readingsOf(cell, binding.options.dayFirst === false);
        if (dayFirst === undefined && one && other && one !== other)
          throw new CellError(
            column,
            "a date whose day and month can be told apart, such as 2020-12-31",
            describe(cell),
          );
        const date = dayFirst === undefined ? (one ?? other) : dayFirst ? one : other;
        if (!date) throw notADate(cell, column, dayFirst);
        store.push(featuresOf(date.localMs, encoding));
      },
      report: () => [],
    };
  },
  encodingFromOptions({ name }) {
    throw new MissingOptionError(name, "`type: dense` in place of date");
  },
  createStore: (_options, encoding) => new FixedStore(Float32Array, sizeOf(encoding)),
  spec: (_options, encoding) => ({ type: "dense", shape: [sizeOf(encoding)], dtype: "float32", divideBy: 1 }),
};
