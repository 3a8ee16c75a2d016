// A request's options, from a URL's query or from the protocol's parameters.

import { type PredictOptions, UsageError } from "../api/index.js";
import { quote } from "./errors.js";

export const OPTION_NAMES = ["top", "beam", "temperature", "topK", "topP", "seed", "maxLength"];

/** Other names are ignored. The model checks each number's range. */
export function parseOptions(given: Readonly<Record<string, unknown>>): PredictOptions {
  const names = OPTION_NAMES.filter((name) => given[name] !== undefined);
  if (names.length === 0) return {};
  const { top, ...generate } = Object.fromEntries(names.map((name) => [name, toNumber(name, given[name])]));
  return { top, generate: Object.keys(generate).length > 0 ? generate : undefined };
}

function toNumber(name: string, value: unknown): number {
  const number = typeof value === "string" && value.trim() !== "" ? Number(value) : value;
  if (typeof number === "number" && Number.isFinite(number)) return number;
  throw new UsageError(`${name}: expected a number, found ${quote(value)}`);
}
