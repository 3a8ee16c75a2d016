// Reads numbers from text.

export type DecimalMark = "." | ",";

/** What `Number` takes, and no table means as a number: blanks, other bases and "Infinity". */
const notANumeral = /^\s*(?:$|0[box]|[+-]?i)/i;

/** A double holds so many digits and any power of ten below, so their quotient is rounded once, as `Number` rounds. */
export const EXACT_DIGITS = 15;
export const powersOfTen = Float64Array.from({ length: EXACT_DIGITS + 1 }, (_, power) => Number(`1e${power}`));

/** The number that `text` writes in plain or scientific notation, or NaN. */
export function parseNumber(text: string, decimal: DecimalMark = "."): number {
  // Short plain numbers are most of what is read.
  if (text.length <= EXACT_DIGITS) {
    const mark = decimal.charCodeAt(0);
    const start = text.startsWith("-") ? 1 : 0;
    let digits = 0;
    let point = -1;
    let at = start;
    for (; at < text.length; at++) {
      const code = text.charCodeAt(at);
      if (code >= 48 && code <= 57) digits = digits * 10 + (code - 48);
      else if (code === mark && point < 0 && at > start) point = at;
      else break;
    }
    if (at === text.length && at > start) {
      const size = point < 0 ? digits : digits / powersOfTen[at - point - 1];
      return start ? -size : size;
    }
  }

  if (decimal === ",") return text.includes(".") ? NaN : parseNumber(text.replace(",", "."));
  return notANumeral.test(text) ? NaN : Number(text);
}

/** Digits that are grouped in threes or, as in India, in twos before the last three. */
const groupedThousands = /^[+-]?[1-9]\d{0,2}([ ,.'’])(?:(?:\d{3}\1)*|(?:\d\d\1)+)\d{3}(?:(?!\1)[.,]\d+)?$/;

/** Reads what spreadsheets write and `parseNumber` does not: TRUE, FALSE, typeset signs and digits, and "1,250.5". */
export function parseFormatted(text: string, decimal: DecimalMark): number {
  const plain = text.normalize("NFKC").trim().toLowerCase().replaceAll("−", "-");
  if (plain === "true" || plain === "false") return Number(plain === "true");
  // Normalizing would read "10²" as 102.
  if (/\p{No}/u.test(text)) return NaN;
  const separator = groupedThousands.exec(plain)?.[1];
  return parseNumber(separator && separator !== decimal ? plain.replaceAll(separator, "") : plain, decimal);
}
