// Small integer helpers for shapes and tiles.

export const product = (sizes: readonly number[]): number => sizes.reduce((a, b) => a * b, 1);
export const ceilDiv = (a: number, b: number): number => Math.ceil(a / b);
export const roundUp = (a: number, unit: number): number => ceilDiv(a, unit) * unit;
export const gcd = (a: number, b: number): number => (b === 0 ? Math.abs(a) : gcd(b, a % b));
export const range = (count: number): number[] => Array.from({ length: count }, (_, i) => i);
