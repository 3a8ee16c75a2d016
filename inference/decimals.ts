// Writes f32 values with no more digits than they have.

const POWERS_OF_TEN = Array.from({ length: 60 }, (_, power) => Number(`1e${power}`));
/** A double holds the powers of ten up to this one exactly, so that dividing by them rounds as parsing does. */
const EXACT_POWER = 22;

/** The shortest decimal that reads back as the same f32. Finding it with `toPrecision` would be most of `predict`'s time. */
export function shortestDecimal(value: number): number {
  if (value === 0 || !Number.isFinite(value)) return value;
  const exponent = Math.floor(Math.log10(Math.abs(value)));
  for (let places = 5 - exponent; places < 9 - exponent; places++) {
    const scale = places < 0 ? 1 / POWERS_OF_TEN[-places] : POWERS_OF_TEN[places];
    const digits = Math.round(value * scale);
    if (Math.fround(digits / scale) !== value) continue;
    const decimal = places >= 0 && places <= EXACT_POWER ? digits / scale : Number(`${digits}e${-places}`);
    if (Math.fround(decimal) === value) return decimal;
  }
  return value;
}

/** Negative zero becomes 0, as it does in JSON. */
export function decimalsOf(values: Float32Array | Float64Array): number[] {
  if (values instanceof Float64Array) return Array.from(values, (value) => value + 0);
  const decimals: number[] = [];
  for (let i = 0; i < values.length; i++) decimals.push(shortestDecimal(values[i]) + 0);
  return decimals;
}
