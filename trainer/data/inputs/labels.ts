// Labels as text: which spellings are one label, and how often each occurs.

import { CellError, describe, detached, textIn, type Cell } from "../cells.js";
import { foldName } from "../formats/format.js";
import { limits } from "../limits.js";
import { parseNumber } from "../numerals.js";

/** Spellings of one value share a key: "+1", "1" and "1.0"; "TRUE" and "true"; composed and decomposed accents. */
export function keyOf(label: string): string {
  // Whole numbers keep every digit.
  if (/^[+-]?\d+$/.test(label)) return label.replace(/^\+?(-?)0*/, "$1").replace(/^-?$/, "0");
  if (/^(?:true|false)$/i.test(label)) return label.toLowerCase();
  const number = parseNumber(label);
  return Number.isFinite(number) ? String(number) : label.normalize();
}

/** The same for labels that differ only in letter case, width, invisible characters or a final full stop. */
export const lookOf = (label: string): string => foldName(label).replace(/[\s\p{C}]|\.$/gu, "");

/** Pairs of labels that have one look. */
export function findLookalikes(labels: readonly string[]): string[] {
  const seen = new Map<string, string>();
  return labels.flatMap((label) => {
    const look = lookOf(label);
    const twin = seen.get(look);
    seen.set(look, label);
    return twin === undefined ? [] : `${describe(twin)} and ${describe(label)}`;
  });
}

export interface Label {
  key: string;
  /** The first spelling met. */
  text: string;
  count: number;
}

/** Counts the labels in a column. */
export class Tally {
  readonly #column: number;
  readonly #byText = new Map<string, Label>();
  readonly #byKey = new Map<string, Label>();

  constructor(column: number) {
    this.#column = column;
  }

  add(cell: Cell): Label {
    const text = textIn(cell);
    if (!text) throw new CellError(this.#column, "a label", describe(cell));
    const label = this.#byText.get(text) ?? this.#register(detached(text));
    label.count++;
    return label;
  }

  /** In order of value if all are numbers, and otherwise of text, whatever the locale. */
  sorted(): Label[] {
    const labels = [...this.#byKey.values()].toSorted((a, b) => (a.key < b.key ? -1 : 1));
    const numeric = labels.every(({ key }) => Number.isFinite(parseNumber(key)));
    return numeric ? labels.toSorted((a, b) => Number(a.key) - Number(b.key)) : labels;
  }

  #register(text: string): Label {
    if (this.#byText.size === limits.classes) {
      throw new CellError(this.#column, `at most ${limits.classes} distinct labels`, "more");
    }
    const key = keyOf(text);
    const label = this.#byKey.get(key) ?? { key, text, count: 0 };
    this.#byKey.set(key, label);
    this.#byText.set(text, label);
    return label;
  }
}
