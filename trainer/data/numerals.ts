// Reads numbers from text.

export type DecimalMark = "." | ",";

/** Stricter than `Number`, which also takes blanks, hexadecimal and "Infinity". */
const numeral = /^\s*[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?\s*$/i;

/** The number that `text` writes in plain or scientific notation, or NaN. */
export function parseNumber(text: string, decimal: DecimalMark = "."): number {
  // Short whole numbers, such as pixels and indices, are most of what is read.
  let whole = 0;
  let length = 0;
  for (; length < text.length && length < 9; length++) {
    const digit = text.charCodeAt(length) - 48;
    if (digit < 0 || digit > 9) break;
    whole = whole * 10 + digit;
  }
  if (length > 0 && length === text.length) return whole;

  if (decimal === ",") return text.includes(".") ? NaN : parseNumber(text.replace(",", "."));
  return numeral.test(text) ? Number(text) : NaN;
}

const groupedThousands = /^[+-]?[1-9]\d{0,2}([ ,.'’])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?$/;

/** A thousand times more in one country than in another. */
export const ambiguousNumeral = /^[+-]?[1-9]\d{0,2}[.,]\d{3}$/;

/** Reads what spreadsheets write and `parseNumber` does not: TRUE, FALSE, typeset signs and digits, and "1,250.5". */
export function parseFormatted(text: string, decimal: DecimalMark): number {
  const plain = text.normalize("NFKC").trim().toLowerCase().replaceAll("−", "-");
  if (plain === "true" || plain === "false") return Number(plain === "true");
  // Normalizing would read "10²" as 102.
  if (/\p{No}/u.test(text)) return NaN;
  const separator = ambiguousNumeral.test(plain) ? undefined : groupedThousands.exec(plain)?.[1];
  return parseNumber(separator && separator !== decimal ? plain.replaceAll(separator, "") : plain, decimal);
}
