// Tells which cells of a column stand for no value, where the usual spellings are too few or too many.

import { USUAL_MISSING } from "../../data/index.js";
import type { Census } from "./census.js";
import { isPlaceholder } from "./forms.js";

/** The share of a column's numbers that may be stray text, and the count that always may. */
const STRAY_SHARE = 0.05;
const STRAY_COUNT = 2;
/** So few words, such as "refused" or "not measured", may stand in for any share of them. */
const FEW_WORDS = 5;
/** With fewer distinct numbers, a column such as 1, 2, 3, "4+" is one of categories. */
const MANY_NUMBERS = 20;
/** The share of rows from which "None" is more likely an answer than a gap. */
const COMMON = 0.1;

/** Whether a column is one of numbers, with at most a few odd cells. */
export function isNumeric({ numbers, oddities, texts }: Census): boolean {
  if (numbers === 0) return false;
  if (!oddities.byText) return oddities.total <= STRAY_SHARE * numbers;
  const odd = [...oddities.byText].filter(([text]) => !isPlaceholder(text));
  if (odd.length === 0) return true;
  if (texts.distinct - oddities.distinct <= Math.min(MANY_NUMBERS, numbers / 2)) return false;
  const words = odd.filter(([text]) => !/\d/.test(text));
  const strays = words.length > FEW_WORDS ? odd : odd.filter((entry) => !words.includes(entry));
  return strays.reduce((sum, [, count]) => sum + count, 0) <= Math.max(STRAY_COUNT, STRAY_SHARE * numbers);
}

/** A word or a sign in place of a number, or a bound such as "<5". Anything else may be an amount, or be private. */
const GAP = /^(?:[^\d@]{1,24}|[<>≤≥]=? ?[\d.,]+)$/;

/** The odd cells of a column of numbers that stand for no value. The others make bad rows. */
export const gapsAmongNumbers = ({ oddities }: Census): string[] =>
  [...(oddities.byText?.keys() ?? [])].filter((text) => isPlaceholder(text) || GAP.test(text));

/** The usual spellings of a missing value that are values in this column: "None" among words, and "NA" among codes. */
export function valuesAmongGaps({ texts: { byText, total }, numbers }: Census): string[] {
  if (!byText || numbers > 0) return [];
  const others = [...byText.keys()].filter((text) => !USUAL_MISSING.includes(text));
  const isYesOrNo = others.every((text) => /^(?:y|n|yes|no)$/i.test(text));
  return [
    ...((byText.get("None") ?? 0) >= COMMON * total && !isYesOrNo ? ["None"] : []),
    ...(byText.has("NA") && others.length > 1 && others.every((text) => /^[A-Z]{2}$/.test(text)) ? ["NA"] : []),
  ];
}

/** For a job's `missing`: the usual spellings that `censuses` hold, but those that are `values`. */
export function gapsBut(values: readonly string[], censuses: readonly Census[]): string[] {
  const isHeld = (text: string): boolean => censuses.some(({ texts }) => texts.byText?.has(text) ?? true);
  return USUAL_MISSING.filter((text) => !values.includes(text) && isHeld(text));
}
