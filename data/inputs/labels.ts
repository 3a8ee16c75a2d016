// Labels as text: which spellings are one label, and how often each occurs.

import { z } from "zod";
import { type Cell, CellError, describe, textIn } from "../cells.js";
import { foldName } from "../formats/format.js";
import { limits } from "../limits.js";
import { parseNumber } from "../numerals.js";
import { TextCounts } from "../text-counts.js";

/** Spellings of one value share a key: "+1", "1" and "1.0"; "TRUE" and "true"; composed and decomposed accents. */
export function keyOf(label: string): string {
  // Whole numbers keep every digit.
  if (/^[+-]?\d+$/.test(label)) return label.replace(/^\+?(-?)0*/, "$1").replace(/^-?$/, "0");
  if (/^(?:true|false)$/i.test(label)) return label.toLowerCase();
  const number = parseNumber(label);
  return Number.isFinite(number) ? String(number) : label.normalize();
}

/** The same for labels that also differ in letter case, width, invisible characters or a final full stop. */
export const lookOf = (label: string): string => keyOf(foldName(label).replace(/\p{C}|(?<=.)\.$/gu, ""));

/** As `lookOf`, among the labels of one training column, where true and 1 also look alike. */
const trainingLookOf = (label: string): string =>
  lookOf(label)
    .replace(/^true$/, "1")
    .replace(/^false$/, "0");

/** What a label must share with a known one to be it. With `look`, a known label of the same value comes first. */
export const matchSchema = z.enum(["text", "value", "look"]);
export type Match = z.output<typeof matchSchema>;

export const keyBy: Record<Match, (label: string) => string> = {
  text: (label) => label.normalize(),
  value: keyOf,
  look: trainingLookOf,
};

const TRUTHS = new Map([
  ...["true", "1", "yes", "y", "t"].map((look) => [look, "true"] as const),
  ...["false", "0", "no", "n", "f"].map((look) => [look, "false"] as const),
]);

/** Finds the class of a label among those of the known ones. */
export class LabelIndex {
  readonly byKey = new Map<string, number>();
  /** The looks that only one class has. If all the labels are truth values, "true", "false", "1" and "0" are here too. */
  readonly byLook = new Map<string, number>();
  readonly #keyOf: (label: string) => string;

  constructor(known: readonly (readonly [label: string, number: number])[], match: Match) {
    this.#keyOf = keyBy[match === "text" ? "text" : "value"];
    for (const [label, number] of known) this.byKey.set(this.#keyOf(label), number);
    if (match !== "look") return;

    const looks = known.map(([label, number]) => [lookOf(label), number] as const);
    if (looks.every(([look]) => TRUTHS.has(look))) {
      const spellingsOf = (look: string): string[] => (TRUTHS.get(look) === "true" ? ["true", "1"] : ["false", "0"]);
      looks.push(...looks.flatMap(([look, number]) => spellingsOf(look).map((other) => [other, number] as const)));
    }
    for (const [look, number] of looks) this.byLook.set(look, number);
    const shared = looks.filter(([look, number]) => this.byLook.get(look) !== number);
    for (const [look] of shared) this.byLook.delete(look);
  }

  classOf(label: string): number | undefined {
    return this.byKey.get(this.#keyOf(label)) ?? this.byLook.get(lookOf(label));
  }
}

/** Pairs of labels that have one look. */
export function findLookalikes(labels: readonly string[]): [string, string][] {
  const seen = new Map<string, string>();
  return labels.flatMap((label): [string, string][] => {
    const look = trainingLookOf(label);
    const twin = seen.get(look);
    seen.set(look, label);
    return twin === undefined ? [] : [[twin, label]];
  });
}

export interface Label {
  key: string;
  /** The first spelling met. */
  text: string;
  count: number;
  /** A spelling of the same number that may be another code, as 01 may be beside 001, or 1.10 beside 1.1. */
  rival?: string;
}

/** A numeral without what any program may add to it: a plus, and a fraction of zeros. */
const digitsOf = (numeral: string): string => numeral.replace(/^\+|^-(?=[0.]*$)|\.0*$/g, "");

/** Counts the labels in a column. */
export class Tally {
  readonly spellings = new TextCounts(limits.classes);

  /** Spellings that agree in what is to `match` are counted together. */
  constructor(
    private readonly column: number,
    private readonly match: Match = "value",
  ) {}

  /** Returns the number of the cell's spelling. Spellings are grouped into labels only by `sorted`. */
  add(cell: Cell, times = 1): number {
    const text = textIn(cell);
    if (!text) throw new CellError(this.column, "a label", describe(cell));
    const spelling = this.spellings.add(text, times);
    if (spelling < 0) throw new CellError(this.column, `at most ${limits.classes} distinct labels`, "more");
    return spelling;
  }

  /** The labels in order of value if all are numbers, and otherwise of text, whatever the locale. */
  sorted(): Label[] {
    const byKey = new Map<string, Label>();
    for (const [text, count] of this.spellings.entries()) {
      const key = keyBy[this.match](text);
      const label = byKey.get(key) ?? { key, text, count: 0 };
      if (text !== label.text && Number.isFinite(parseNumber(key)) && digitsOf(text) !== digitsOf(label.text))
        label.rival ??= text;
      label.count += count;
      byKey.set(key, label);
    }
    const labels = [...byKey.values()].sort((a, b) => (a.key < b.key ? -1 : 1));
    const isNumeric = labels.every(({ key }) => Number.isFinite(parseNumber(key)));
    return isNumeric ? labels.sort((a, b) => Number(a.key) - Number(b.key)) : labels;
  }
}
