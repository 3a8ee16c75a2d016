// Numbers as XGBoost holds them, in float32.

const { fround } = Math;

/** The rounding of `value` to the fewest digits that `holds`, or to float32 if none does. */
export function fewestDigits(
  value: number,
  holds = (rounded: number): boolean => fround(rounded) === fround(value),
): number {
  for (let digits = 1; digits <= 9; digits++) {
    const rounded = Number(value.toPrecision(digits));
    if (holds(rounded)) return rounded;
  }
  return fround(value);
}
