// Tells which cells of a column stand for no value, where the usual spellings are too few or too many.

import { USUAL_MISSING } from "../../data/index.js";
import type { ColumnProfile } from "./column-profile.js";
import type { Field } from "./fields.js";
import { isPlaceholder } from "./text-patterns.js";

/** The share of a column's numbers that may be stray text, and the count that always may. */
const STRAY_SHARE = 0.05;
const STRAY_COUNT = 2;
/** This many distinct words, such as "refused", may stand for any share of the numbers. */
const FEW_WORDS = 5;
/** With fewer distinct numbers, a column such as 1, 2, 3, "4+" is one of categories. */
const MANY_NUMBERS = 20;
/** The share of rows from which "None" is more likely an answer than a missing value. */
const COMMON = 0.1;

/** Whether a column is one of numbers, with at most a few other cells. */
export function isNumeric({ numbers, nonNumeric, texts }: ColumnProfile): boolean {
  if (numbers === 0) return false;
  if (!nonNumeric.byText) return nonNumeric.total <= STRAY_SHARE * numbers;
  const odd = [...nonNumeric.byText].filter(([text]) => !isPlaceholder(text));
  if (odd.length === 0) return true;
  if (texts.distinct - nonNumeric.distinct <= Math.min(MANY_NUMBERS, numbers / 2)) return false;
  const words = odd.filter(([text]) => !/\d/.test(text));
  const strays = words.length > FEW_WORDS ? odd : odd.filter((entry) => !words.includes(entry));
  return strays.reduce((sum, [, count]) => sum + count, 0) <= Math.max(STRAY_COUNT, STRAY_SHARE * numbers);
}

/** A word or a sign in place of a number, or a bound such as "<5". Anything else may be an amount, or be private. */
const MISSING_NUMBER = /^(?:[^\d@]{1,24}|[<>≤≥]=? ?[\d.,]+)$/;

/** The non-numeric cells of a column of numbers that stand for no value. The others make bad rows. */
export const missingAmongNumbers = ({ nonNumeric }: ColumnProfile): string[] =>
  [...(nonNumeric.byText?.keys() ?? [])].filter((text) => isPlaceholder(text) || MISSING_NUMBER.test(text));

/** A column's least or greatest value, if it is all nines, as -9999 is, and lies farther from the others than thrice their range. */
export function placeholderNumbersIn({ numbers, profile }: Pick<Field, "numbers" | "profile">): number[] | undefined {
  const nines = [profile.min, profile.max].filter((number) => /^-?9{2,}(?:\.9+)?$/.test(String(number)));
  if (nines.length === 0) return undefined;
  const others = numbers.filter((number) => Number.isFinite(number) && !nines.includes(number)).sort((a, b) => a - b);
  const low = others[0];
  const high = others.at(-1)!;
  const far = nines.filter((number) => low < high && Math.max(low - number, number - high) > 3 * (high - low));
  return far.length > 0 ? far : undefined;
}

/** The usual spellings of a missing value that are values in this column: "None" among words, and "NA" among codes. */
export function falselyMissing({ texts: { byText, total }, numbers }: ColumnProfile): string[] {
  if (!byText || numbers > 0) return [];
  const others = [...byText.keys()].filter((text) => !USUAL_MISSING.includes(text));
  const isYesOrNo = others.every((text) => /^(?:y|n|yes|no)$/i.test(text));
  return [
    ...((byText.get("None") ?? 0) >= COMMON * total && !isYesOrNo ? ["None"] : []),
    ...(byText.has("NA") && others.length > 1 && others.every((text) => /^[A-Z]{2}$/.test(text)) ? ["NA"] : []),
  ];
}

/** For a job's `missing`: the usual spellings that `profiles` hold, except `values`. */
export function missingExcept(values: readonly string[], profiles: readonly ColumnProfile[]): string[] {
  const isHeld = (text: string): boolean => profiles.some(({ texts }) => texts.byText?.has(text) ?? true);
  return USUAL_MISSING.filter((text) => !values.includes(text) && isHeld(text));
}
