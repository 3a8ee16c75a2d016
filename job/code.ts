// The code that a job may hold: a reader, and the formulas of its own layers and costs. Code is not saved, so a saved
// job gets it back from a module that the user names.

import { UsageError } from "../files/index.js";
import type { Network } from "../gradientmachine/index.js";
import { isMapping } from "../util/index.js";
import type { JobDocument } from "./document.js";
import type { Path } from "./fault.js";
import type { Job } from "./schema.js";

interface CustomDefinition {
  /** Such as "the layer gate". */
  readonly title: string;
  readonly path: Path;
  readonly entry: { code?: unknown };
}

/** A job's own layers and costs, wherever they are nested. */
export function findCustoms(job: Job): CustomDefinition[] {
  const within = (value: unknown, path: Path): CustomDefinition[] => {
    if (isMapping(value) && value.type === "custom")
      return [
        { title: `the ${path[0] === "cost" ? "cost" : "layer"} ${String(value.definition)}`, path, entry: value },
      ];
    const parts = isMapping(value) || Array.isArray(value) ? Object.entries(value) : [];
    return parts.flatMap(([key, part]) => within(part, [...path, key]));
  };
  return (["blocks", "layers", "cost"] as const).flatMap((key) => within(job[key], [key]));
}

export const holdsCode = (job: Job): boolean => job.data.format === "reader" || findCustoms(job).length > 0;

export const lacksReader = ({ data }: Job): boolean => data.format === "reader" && !data.reader;

/** Refuses a job that lacks its code, or defines a name twice: a saved job finds its code again by name. */
export function checkCode(document: JobDocument<Job>): void {
  if (lacksReader(document.value))
    throw document.error(["data", "reader"], "expected a function, in a job that is a JavaScript module");
  const codes = new Map<string, unknown>();
  for (const { title, path, entry } of findCustoms(document.value)) {
    if (!entry.code) throw document.error(path, `expected the code of ${title}, in a job that is a JavaScript module`);
    if ((codes.get(title) ?? entry.code) !== entry.code)
      throw document.error(path, `${title} is defined twice; give each definition a type of its own`);
    codes.set(title, entry.code);
  }
}

/** A copy of `saved`, with whatever code `source` has for it. */
export function withCodeFrom(source: Job, saved: Job): Job {
  const job = structuredClone(saved);
  const codes = new Map(findCustoms(source).map(({ title, entry }) => [title, entry.code]));
  for (const { title, entry } of findCustoms(job)) entry.code = codes.get(title);
  if (job.data.format === "reader" && source.data.format === "reader") job.data.reader = source.data.reader;
  return job;
}

export function expectCode(job: Job): void {
  const lacking = findCustoms(job).find(({ entry }) => !entry.code);
  if (!lacking) return;
  throw new UsageError(
    `the saved model needs the code of ${lacking.title}, which is not saved: name a job that uses it, with --module or the option "module"`,
  );
}

/** Refuses code that computes something else than it did when the `saved` digests were taken. */
export function checkFormulas(saved: Readonly<Record<string, string>>, { customUses, formulaDigests }: Network): void {
  // A cost that cannot be traced is skipped: using it fails anyway.
  const compared = customUses.filter(({ key, isLoss, traces }) => Object.hasOwn(saved, key) && (traces || !isLoss));
  const changed = compared.find(({ key }) => saved[key] !== formulaDigests[key]);
  if (!changed) return;
  throw new UsageError(
    `${changed.key}: the definition ${changed.definition} has another formula than the one that was trained. ` +
      "Give the code as it was, or train the new code with --init",
  );
}
