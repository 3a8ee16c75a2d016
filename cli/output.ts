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

export function formatUnknown(shares: Readonly<Record<string, number>>): string {
  const parts = Object.entries(shares).map(([column, share]) => `${column} ${formatNumber(100 * share)}%`);
  return `Unknown ids, by column: ${parts.join(", ")}`;
}
