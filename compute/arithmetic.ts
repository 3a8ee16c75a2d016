// Small integer helpers for shapes, tiles and generated code.

export const product = (sizes: readonly number[]): number => sizes.reduce((a, b) => a * b, 1);
export const ceilDiv = (a: number, b: number): number => Math.ceil(a / b);
export const roundUp = (a: number, unit: number): number => ceilDiv(a, unit) * unit;
export const nextPowerOfTwo = (count: number): number => 2 ** Math.ceil(Math.log2(count));
export const gcd = (a: number, b: number): number => (b === 0 ? Math.abs(a) : gcd(b, a % b));
export const range = (count: number): number[] => Array.from({ length: count }, (_, i) => i);
export const lines = (count: number, line: (i: number) => string): string => range(count).map(line).join("\n");

/** The divisors in descending order. */
export function divisorsOf(whole: number): number[] {
  const small = range(Math.floor(Math.sqrt(whole)) + 1).filter((divisor) => whole % divisor === 0);
  return [...new Set([...small.map((divisor) => whole / divisor), ...small.toReversed()])];
}

/** The first of the options that cost least. */
export const minBy = <T>(options: readonly T[], cost: (option: T) => number): T =>
  options.reduce((best, option) => (cost(option) < cost(best) ? option : best));

export const sumOf = (values: Iterable<number>): number => {
  let sum = 0;
  for (const value of values) sum += value;
  return sum;
};
