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

/** The margin of a logistic `base_score`, rounded at each step as XGBoost does: near 1, that moves it by up to 0.06. */
export function logitOf(score: number): number {
  const probability = fround(Math.min(Math.max(score, 1e-6), 1 - 1e-6));
  return fround(-Math.log(fround(fround(1 / probability) - 1)));
}
