// Checks a job against a schema. Each error says what was expected, what was found, and the nearest valid name.
import { z } from "zod";
import { isMapping, nearest, suggestion } from "../util/index.js";
import { type Fault, faultLine, listFaults, MAX_FAULTS, type Path, show, startsWith } from "./fault.js";

type Issue = z.core.$ZodIssue;

/** A value of the wrong type. The mismatches of a union's branches merge into one. */
interface Mismatch {
  path: Path;
  /** Such as "a number". */
  kinds: string[];
  /** The values that would do, as in an enum. */
  choices: unknown[];
  found: unknown;
}

/** `meant` is the absent key that an unknown one probably stands for. */
type Diagnosis = Mismatch | (Fault & { meant?: Path });

const KINDS: Record<string, string> = {
  string: "text",
  number: "a number",
  int: "a whole number",
  boolean: "true or false",
  array: "a list",
  tuple: "a list",
  object: "a mapping",
  record: "a mapping",
};

/** An issue lists an object's unknown keys but not its valid ones, which are noted here under that list. */
const validKeys = new WeakMap<string[], string[]>();

/** Zod asks only for messages that the schema does not give, so an empty one marks an issue for `explain`. */
const leaveEmpty: z.core.$ZodErrorMap = (issue) => {
  if (issue.code === "unrecognized_keys" && issue.inst instanceof z.ZodObject) {
    validKeys.set(issue.keys, Object.keys(issue.inst.shape));
  }
  return "";
};

/** Like `validate`, for the options that a function was called with. Throws UsageError. */
export function checkOptions<T>(caller: string, schema: z.ZodType<T>, options: unknown): T {
  const result = validate(schema, options);
  if ("value" in result) return result.value;
  throw listFaults(result.faults.map((fault) => faultLine(caller, fault)));
}

export function validate<T>(schema: z.ZodType<T>, job: unknown): { value: T } | { faults: Fault[] } {
  const result = schema.safeParse(job, { error: leaveEmpty, reportInput: true });
  if (result.success) return { value: result.data };
  const diagnoses = explainAll(result.error.issues, []);
  return { faults: diagnoses.map((item) => ("kinds" in item ? describeMismatch(item) : item)) };
}

/** A misspelt key is one fault, not also a missing key. */
function explainAll(issues: readonly Issue[], parent: Path): Diagnosis[] {
  const findings = issues.flatMap((issue) => explain(issue, [...parent, ...issue.path]));
  const meant = new Set(findings.map((item) => "meant" in item && JSON.stringify(item.meant)));
  return findings.filter((item) => !meant.has(JSON.stringify(item.path)));
}

function explain(issue: Issue, path: Path): Diagnosis[] {
  const { input: found } = issue;
  if (issue.code === "unrecognized_keys") {
    const valid = validKeys.get(issue.keys) ?? [];
    // Suggestions take time, and the keys after these are only counted.
    return issue.keys.map((key, i) => unknownKey(path, key, i < MAX_FAULTS ? valid : [], issue.input ?? {}));
  }
  if (issue.message !== "") {
    const isScalar = found !== undefined && typeof found !== "object";
    return [{ path, message: isScalar ? `${issue.message}, found ${show(found)}` : issue.message }];
  }
  switch (issue.code) {
    case "invalid_type":
      return [{ path, kinds: [KINDS[issue.expected] ?? "a value"], choices: [], found }];
    case "invalid_value":
      return [{ path, kinds: [], choices: issue.values, found }];
    case "invalid_key":
      return explainAll(issue.issues, path);
    case "invalid_union":
      if (issue.discriminator !== undefined && "options" in issue && isMapping(found)) {
        return [wrongDiscriminator(path, issue.discriminator, issue.options ?? [], found)];
      }
      return explainUnion(issue.errors, path, found);
    default:
      return [{ path, message: `expected ${requirement(issue)}, found ${show(found)}` }];
  }
}

function unknownKey(parent: Path, key: string, valid: string[], siblings: object): Diagnosis {
  const path = [...parent, key];
  const unused = valid.filter((name) => !Object.hasOwn(siblings, name));
  // Within braces, YAML reads `size:8` as one key.
  const [beforeColon] = key.split(":");
  if (unused.includes(beforeColon)) {
    return { path, message: 'unknown key; put a space after the ":"', meant: [...parent, beforeColon] };
  }
  const absent = nearest(key, unused);
  const name = absent ?? nearest(key, valid);
  if (name)
    return { path, message: `unknown key; did you mean "${name}"?`, meant: absent ? [...parent, absent] : undefined };
  return { path, message: valid.length > 0 ? `unknown key; expected ${either(valid.map(show))}` : "unknown key" };
}

/** With no branch chosen, zod reports no unknown keys, so a misspelt discriminator is looked for here. */
function wrongDiscriminator(path: Path, name: string, choices: unknown[], found: Record<string, unknown>): Diagnosis {
  const misspelt = Object.hasOwn(found, name) ? undefined : nearest(name, Object.keys(found));
  if (misspelt) return unknownKey(path.slice(0, -1), misspelt, [name], found);
  return { path, kinds: [], choices: choices.filter((choice) => choice !== undefined), found: found[name] };
}

/** The faults of the branch that came closest, or, if the value is of no branch's kind, all the kinds that would do. */
function explainUnion(branches: readonly Issue[][], path: Path, found: unknown): Diagnosis[] {
  const merged: Mismatch = { path, kinds: [], choices: [], found };
  let closest: Diagnosis[] | undefined;
  for (const issues of branches) {
    const findings = explainAll(issues, path);
    const [first] = findings;
    if ("kinds" in first && startsWith(path, first.path)) {
      merged.kinds.push(...first.kinds);
      merged.choices.push(...first.choices);
    } else if (!closest || findings.length < closest.length) {
      closest = findings;
    }
  }
  return closest ?? [merged];
}

function describeMismatch({ path, kinds, choices, found }: Mismatch): Fault {
  const expected = `expected ${either([...choices.map(show), ...kinds])}`;
  if (found === undefined) return { path, message: `missing; ${expected}` };
  const names = choices.filter((choice) => typeof choice === "string");
  const needsQuotes = kinds.includes(KINDS.string) && ["number", "boolean"].includes(typeof found);
  const hint =
    typeof found === "string" ? suggestion(found, names) : needsQuotes ? "; to make it text, put it in quotes" : "";
  return { path, message: `${expected}, found ${show(found)}${hint}` };
}

function requirement(issue: Issue): string {
  switch (issue.code) {
    case "too_small":
      return bound(issue, issue.inclusive ? "at least" : "more than", issue.minimum);
    case "too_big":
      return bound(issue, issue.inclusive ? "at most" : "less than", issue.maximum);
    case "not_multiple_of":
      return `a multiple of ${issue.divisor}`;
    case "invalid_format":
      return `text of the form ${issue.pattern ?? issue.format}`;
    default:
      return "another value";
  }
}

function bound(issue: { origin: string; exact?: boolean }, relation: string, limit: number | bigint): string {
  const { origin, exact } = issue;
  const unit = origin === "array" ? " item" : origin === "string" ? " character" : "";
  return `${exact ? "exactly" : relation} ${limit}${unit}${unit && limit !== 1 ? "s" : ""}`;
}

function either(options: readonly string[]): string {
  const distinct = [...new Set(options)];
  return distinct.length < 2 ? distinct.join("") : `${distinct.slice(0, -1).join(", ")} or ${distinct.at(-1)}`;
}
