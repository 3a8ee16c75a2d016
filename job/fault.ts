// A job's validation errors, and how their messages show values.
import { UsageError } from "../files/index.js";
import { isMapping } from "../util/index.js";

export type Path = readonly PropertyKey[];

export interface Fault {
  path: Path;
  message: string;
}

export const MAX_FAULTS = 20;
const MAX_SHOWN_CHARACTERS = 60;

/** "PLACE: a.b.c: message". */
export function faultLine(place: string, { path, message }: Fault): string {
  return path.length === 0 ? `${place}: ${message}` : `${place}: ${path.map(String).join(".")}: ${message}`;
}

/** One error for all the faults, one to a line. */
export function listFaults(faults: readonly (string | UsageError)[]): UsageError {
  const distinct = [...new Set(faults.map((fault) => (typeof fault === "string" ? fault : fault.message)))];
  const more = distinct.length - MAX_FAULTS;
  const rest = more > 0 ? [`and ${more} more; only the first ${MAX_FAULTS} faults are listed`] : [];
  return new UsageError([...distinct.slice(0, MAX_FAULTS), ...rest].join("\n"));
}

export function startsWith(path: Path, prefix: Path): boolean {
  return prefix.length <= path.length && prefix.every((key, i) => String(key) === String(path[i]));
}

/** Describes a value for the end of a message: "expected ..., found VALUE". */
export function show(value: unknown): string {
  if (value === null || value === undefined) return "nothing";
  if (typeof value === "number" || typeof value === "boolean") return String(value);
  if (typeof value === "string") {
    return JSON.stringify(value.length > MAX_SHOWN_CHARACTERS ? `${value.slice(0, MAX_SHOWN_CHARACTERS)}...` : value);
  }
  if (Array.isArray(value)) return value.length === 0 ? "an empty list" : `a list of ${value.length}`;
  if (isMapping(value)) return "a mapping";
  return `a JavaScript ${typeof value === "object" ? value.constructor.name : typeof value}`;
}
