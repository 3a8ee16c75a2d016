// Applies the command line's overrides to a job and validates the result. Each error names its line or flag.
import type { z } from "zod";
import { UsageError } from "../files/index.js";
import { isMapping } from "../util/index.js";
import { type Fault, faultLine, listFaults, type Path, startsWith } from "./fault.js";
import { applyOverride, type Override } from "./overrides.js";
import { formatLocation, type JobSource } from "./source.js";
import { validate } from "./validate.js";

export interface JobDocument<T> {
  value: T;
  /** Whether the file or an override gives the key, which otherwise has its default. */
  readonly isSet: (path: readonly string[]) => boolean;
  /**
   * "FILE:LINE:COLUMN: a.b.c: message", for a fault found later. It names the flag instead if the path came from an
   * override, and gives the position of the nearest ancestor if the file lacks the path.
   */
  error(path: readonly PropertyKey[], message: string): UsageError;
}

/** `source` is changed in place. */
export function createDocument<T>(
  file: string,
  source: JobSource,
  overrides: readonly Override[],
  schema: z.ZodType<T>,
): JobDocument<T> {
  const applied = overrides.flatMap((override) => {
    const changed = applyOverride(source.value, override);
    return changed ? [{ ...override, changed }] : [];
  });

  const describe = (fault: Fault): string => {
    const override =
      applied.findLast(({ path }) => startsWith(fault.path, path)) ??
      applied.findLast(({ changed }) => startsWith(fault.path, changed));
    return faultLine(override?.flag ?? formatLocation(file, source.locate(fault.path)), fault);
  };

  const isSet = (path: readonly string[]): boolean =>
    path.reduce<unknown>((parent, key) => (isMapping(parent) ? parent[key] : undefined), source.value) !== undefined;

  const result = validate(schema, source.value);
  if ("value" in result) {
    return { value: result.value, isSet, error: (path, message) => new UsageError(describe({ path, message })) };
  }
  const lineOf = (path: Path): number => source.locate(path)?.line ?? 0;
  const faults = result.faults.map((fault) => ({ line: lineOf(fault.path), text: describe(fault) }));
  throw listFaults(faults.sort((a, b) => a.line - b.line).map(({ text }) => text));
}
