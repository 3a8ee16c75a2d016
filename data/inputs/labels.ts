// Labels as text: how a row gives them, which spellings are one label, and how often each occurs.

import { z } from "zod";
import { type Cell, CellError, copyText, describe, type Row, textIn } from "../cells/cell.js";
import type { MissingTest } from "../cells/missing.js";
import { parseNumber } from "../cells/numerals.js";
import { TextCounts } from "../cells/text-counts.js";
import { foldName } from "../formats/format.js";
import { limits } from "../limits.js";
import type { ClassOptions } from "./class.js";
import { type Binding, soleColumn } from "./input.js";
import { listReader, type Truncator } from "./sequences.js";

export function missingLabel(cell: Cell, column: number): CellError {
  if (typeof cell !== "string" || cell.trim() === "")
    return new CellError(column, "a label", describe(cell), "if some rows lack it, give the input `optional: true`");
  const advice = "skip such rows with data.maxBadRows or, if this is a class, leave it out of the input's `missing`";
  return new CellError(column, "a label", `${describe(cell)}, which means that it is missing`, advice);
}

export type LabelReader = (row: Row) => readonly Cell[];

/** Returns nothing for an input that has one label in each row. */
export function labelReader(
  binding: Binding<ClassOptions>,
  isMissing: MissingTest,
  { truncate }: Pick<Truncator, "truncate">,
): LabelReader | undefined {
  const { sequence, multiple, separator } = binding.options;
  if (!sequence && !multiple) return undefined;
  const column = soleColumn(binding);
  const itemsOf = listReader(separator, multiple ? /[,;|]/ : undefined);
  return (row) => {
    const labels = isMissing(row[column]) ? [] : itemsOf(row[column], column);
    if (multiple) return labels;
    if (labels.length === 0) throw new CellError(column, "one label or more", describe(row[column]));
    return truncate(labels);
  };
}

/** Spellings of one value share a key: "+1", "1" and "1.0"; "TRUE" and "true"; composed and decomposed accents. */
function keyOf(label: string): string {
  // Whole numbers keep every digit.
  if (/^[+-]?\d+$/.test(label)) return label.replace(/^\+?(-?)0*/, "$1").replace(/^-?$/, "0");
  if (/^(?:true|false)$/i.test(label)) return label.toLowerCase();
  const number = parseNumber(label);
  return Number.isFinite(number) ? String(number) : label.normalize();
}

/** A key that is also shared by labels that differ in letter case, width, invisible characters or a final full stop. */
export const foldLabel = (label: string): string => keyOf(foldName(label).replace(/\p{C}|(?<=.)\.$/gu, ""));

/** The `foldLabel` for the labels of one training column, where true and 1 also look alike. */
const foldTrainingLabel = (label: string): string =>
  foldLabel(label)
    .replace(/^true$/, "1")
    .replace(/^false$/, "0");

/** How labels are compared: `text` as written, `value` so that 1.0 is 1, and `look` so that Yes is yes too, unless both are known. */
export const matchSchema = z.enum(["text", "value", "look"]);
export type Match = z.output<typeof matchSchema>;

const keyBy: Record<Match, (label: string) => string> = {
  text: (label) => label.normalize(),
  value: keyOf,
  look: foldTrainingLabel,
};

const TRUTHS = new Map([
  ...["true", "1", "yes", "y", "t"].map((key) => [key, "true"] as const),
  ...["false", "0", "no", "n", "f"].map((key) => [key, "false"] as const),
]);

/** Finds the class of a label among those of the known ones. */
export class LabelIndex {
  readonly byKey = new Map<string, number>();
  /** The folded labels that only one class has. If all the labels are truth values, "true", "false", "1" and "0" are here too. */
  readonly byFolded = new Map<string, number>();
  readonly #keyOf: (label: string) => string;

  constructor(known: readonly (readonly [label: string, number: number])[], match: Match) {
    this.#keyOf = keyBy[match === "text" ? "text" : "value"];
    for (const [label, number] of known) this.byKey.set(this.#keyOf(label), number);
    if (match !== "look") return;

    const folded = known.map(([label, number]) => [foldLabel(label), number] as const);
    if (folded.every(([key]) => TRUTHS.has(key))) {
      const spellingsOf = (key: string): string[] => (TRUTHS.get(key) === "true" ? ["true", "1"] : ["false", "0"]);
      folded.push(...folded.flatMap(([key, number]) => spellingsOf(key).map((other) => [other, number] as const)));
    }
    for (const [key, number] of folded) this.byFolded.set(key, number);
    const shared = folded.filter(([key, number]) => this.byFolded.get(key) !== number);
    for (const [key] of shared) this.byFolded.delete(key);
  }

  classOf(label: string): number | undefined {
    return this.byKey.get(this.#keyOf(label)) ?? this.byFolded.get(foldLabel(label));
  }
}

/** Pairs of labels that fold to the same key. */
export function findLookalikes(labels: readonly string[]): [string, string][] {
  const seen = new Map<string, string>();
  return labels.flatMap((label): [string, string][] => {
    const key = foldTrainingLabel(label);
    const earlier = seen.get(key);
    seen.set(key, label);
    return earlier === undefined ? [] : [[earlier, label]];
  });
}

export interface Label {
  key: string;
  /** The first spelling seen. */
  text: string;
  count: number;
  /** A spelling of the same number that may be another code, as 01 may be beside 001, or 1.10 beside 1.1. */
  ambiguous?: string;
}

/** A numeral without what any program may add to it: a plus, and a fraction of zeros. */
const digitsOf = (numeral: string): string => numeral.replace(/^\+|^-(?=[0.]*$)|\.0*$/g, "");

/** Counts the labels in a column. */
export class LabelCounts {
  readonly spellings = new TextCounts(limits.classes);
  /** The numbers of the first spellings, which are mostly all. A small Map is faster, since V8 hashes natively. */
  readonly #first = new Map<string, number>();

  /** Spellings that `match` are one label. */
  constructor(
    private readonly column: number,
    private readonly match: Match = "value",
  ) {}

  /** Returns the number of the cell's spelling. Spellings are grouped into labels only by `sorted`. */
  add(cell: Cell, times = 1): number {
    const text = textIn(cell);
    if (!text) throw new CellError(this.column, "a label", describe(cell));
    const known = this.#first.get(text);
    if (known !== undefined) return this.spellings.increment(known, times);
    const spelling = this.spellings.add(text, times);
    if (spelling < 0) throw new CellError(this.column, `at most ${limits.classes} distinct labels`, "more");
    if (spelling < 1024) this.#first.set(copyText(text), spelling);
    return spelling;
  }

  /** The labels in order of value if all are numbers, and otherwise of text, whatever the locale. */
  sorted(): Label[] {
    const byKey = new Map<string, Label>();
    for (const [text, count] of this.spellings.entries()) {
      const key = keyBy[this.match](text);
      const label = byKey.get(key) ?? { key, text, count: 0 };
      if (text !== label.text && Number.isFinite(parseNumber(key)) && digitsOf(text) !== digitsOf(label.text))
        label.ambiguous ??= text;
      label.count += count;
      byKey.set(key, label);
    }
    const labels = [...byKey.values()].sort((a, b) => (a.key < b.key ? -1 : 1));
    const isNumeric = labels.every(({ key }) => Number.isFinite(parseNumber(key)));
    return isNumeric ? labels.sort((a, b) => Number(a.key) - Number(b.key)) : labels;
  }
}
