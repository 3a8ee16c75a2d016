// Words and numbers as the commands print them.

import type { Device } from "../compute/index.js";
import type { Scores } from "../gradientmachine/index.js";

export const printJson = (event: { event: string } & Record<string, unknown>): void =>
  console.log(JSON.stringify(event));

export const plural = (count: number, noun: string, nouns = `${noun}s`): string =>
  `${count.toLocaleString("en")} ${count === 1 ? noun : nouns}`;

export const nameDevice = ({ kind, description }: Pick<Device, "kind" | "description">): string =>
  `${kind === "cpu" ? "the CPU" : "WebGPU"}: ${description}`;

export const formatNumber = (value: number): string => value.toPrecision(4);

export function formatScores(scores: Scores): string {
  return Object.entries(scores)
    .map(([name, score]) => `${name} ${score === null ? "undefined" : formatNumber(score)}`)
    .join(", ");
}

const POWERS_OF_TEN = Array.from({ length: 60 }, (_, power) => Number(`1e${power}`));
/** A double holds the powers of ten up to this one exactly, so that dividing by them rounds as parsing does. */
const EXACT_POWER = 22;

/** The shortest decimal that reads back as the same f32. Finding it with `toPrecision` would be most of `predict`'s time. */
export function shortest(value: number): number {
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

export function formatUnknown(shares: Readonly<Record<string, number>>): string {
  const parts = Object.entries(shares).map(([column, share]) => `${column} ${formatNumber(100 * share)}%`);
  return `Unknown ids, by column: ${parts.join(", ")}`;
}
