// Changes to a job from the command line: `--set a.b=value`, and the flags that stand for one.
import { resolve } from "node:path";
import { isScalar, parseDocument } from "yaml";
import { isHoldOut } from "../data/index.js";
import { isUrl, UsageError } from "../files/index.js";
import { modelShape } from "../gradientmachine/index.js";
import { isMapping, suggestion } from "../util/index.js";
import { faultLine, type Path, show, startsWith } from "./fault.js";
import { plainCopy } from "./plain.js";
import { parseYaml } from "./yaml.js";

export interface Override {
  path: string[];
  /** `null` removes the key. */
  value: unknown;
  /** The flag as the user typed it, for errors. */
  flag: string;
}

type Container = Record<string, unknown> | unknown[];

/** Parses the argument of `--set`, such as "train.passes=3". */
export function parseOverride(text: string): Override {
  const flag = `--set ${text}`;
  const [, name, value] = /^([^=]*)=(.*)$/s.exec(text) ?? [];
  const path = name?.split(".").map((key) => key.trim());
  if (!path || path.includes("")) throw new UsageError(`${flag}: expected PATH=VALUE, such as train.passes=3`);
  if (value.trim() === "") throw new UsageError(`${flag}: expected a value after "="; null removes a key`);
  return { path, value: parseValue(value.trim(), flag), flag };
}

/** Brackets, quotes, numbers, booleans and null are YAML. All else is text as typed, since it is often a path. */
function parseValue(text: string, flag: string): unknown {
  if (/^[[{"']/.test(text)) return parseYaml(text, () => flag).value;
  const { contents } = parseDocument(text);
  return isScalar(contents) && contents.source === text && text !== "~" ? contents.value : text;
}

/** Applies an override in place, making missing parents. Returns the path of the outermost part that it changed. */
export function applyOverride(job: Record<string, unknown>, { path: parts, value, flag }: Override): Path | undefined {
  const path = keysAlong(job, parts);
  const refuse = (at: Path, message: string): UsageError => new UsageError(faultLine(flag, { path: at, message }));

  // Walks down as far as the job goes.
  let parent: Container = job;
  let depth = 0;
  for (; depth < path.length - 1; depth++) {
    const child = childOf(parent, path[depth]);
    if (child == null) break;
    if (!isMapping(child) && !Array.isArray(child)) {
      throw refuse(path.slice(0, depth + 1), `is ${show(child)}, so it has no "${path[depth + 1]}"`);
    }
    parent = child;
  }
  const key = path[depth];
  const changed = path.slice(0, depth + 1);
  const parentPath = path.slice(0, depth);
  if (Array.isArray(parent) && !(/^(0|[1-9]\d*)$/.test(key) && Number(key) <= parent.length)) {
    throw refuse(parentPath, `is a list, so expected an index from 0 to ${parent.length}, found ${show(key)}`);
  }

  if (value !== null) {
    const branch = path.slice(depth).reduceRight((inner, name) => ({ [name]: inner }), value);
    const copy = plainCopy(branch, (fault) => refuse([...parentPath, ...fault.path], fault.message));
    Object.assign(parent, copy);
    return changed;
  }
  if (!Object.hasOwn(parent, key)) {
    // Removing an absent key is harmless, unless it is a typo that leaves the intended key in force.
    const hint = Array.isArray(parent) ? "" : suggestion(key, Object.keys(parent));
    if (hint) throw refuse(changed, `the job has no such key to remove${hint}`);
    return undefined;
  }
  if (depth < path.length - 1) return undefined;
  if (Array.isArray(parent)) {
    parent.splice(Number(key), 1);
    return parentPath;
  }
  delete parent[key];
  return changed;
}

/** Rejoins the `parts` of each of the job's keys that has dots, such as a layer's name. */
function keysAlong(parent: unknown, parts: readonly string[]): string[] {
  if (!isMapping(parent) && !Array.isArray(parent)) return [...parts];
  for (let length = 1; length <= parts.length; length++) {
    const key = parts.slice(0, length).join(".");
    if (Object.hasOwn(parent, key)) return [key, ...keysAlong(childOf(parent, key), parts.slice(length))];
  }
  return [...parts];
}

function childOf(parent: Container, key: string): unknown {
  return Object.hasOwn(parent, key) ? Reflect.get(parent, key) : undefined;
}

/** Makes the overrides' paths to data absolute, from the current folder, and rejoins tensors' names that hold dots. */
export function resolveOverrides(overrides: readonly Override[]): Override[] {
  const fromHere = (value: unknown): unknown => {
    if (Array.isArray(value)) return value.map(fromHere);
    if (isMapping(value)) return Object.fromEntries(Object.entries(value).map(([key, path]) => [key, fromHere(path)]));
    // The schema refuses a URL, which must reach it as it was typed.
    if (typeof value === "string" && isUrl(value)) return value;
    return typeof value === "string" || typeof value === "number" ? resolve(String(value)) : value;
  };
  return overrides.map((override) => {
    const { path, value } = override;
    if (path[0] === "parameters") return joinParameterName(override);
    if (path.length > 3 && startsWith(path, ["init", "names"]))
      return { ...override, path: ["init", "names", path.slice(2).join(".")] };
    if (path.join(".") === "init.from") return { ...override, value: fromHere(value) };
    if (path[0] !== "data") return override;
    if (path.length === 1 && isMapping(value)) {
      const scratch = "scratch" in value && { scratch: fromHere(value.scratch) };
      return { ...override, value: { ...value, dir: fromHere(value.dir ?? "."), ...scratch } };
    }
    const isOfHoldOut = typeof value === "number" || isHoldOut(value) || ["last", "by", "per"].includes(path[2]);
    if (path[1] === "validation" && isOfHoldOut) return override;
    return ["dir", "scratch", "train", "validation", "test"].includes(path[1])
      ? { ...override, value: fromHere(value) }
      : override;
  });
}

/** A key of `parameters` may hold dots, as in `--set parameters.out.weight.prune=0.5`. It runs up to the option. */
function joinParameterName(override: Override): Override {
  const { path, value } = override;
  const options = modelShape.parameters.unwrap().valueType.shape;
  const nested = path.findIndex((key, i) => i > 1 && (key === "initializer" || key === "optimizer"));
  const isEntry = isMapping(value) || (value === null && !Object.hasOwn(options, path.at(-1)!));
  const end = nested > 0 ? nested : path.length - Number(!isEntry);
  return end > 2 ? { ...override, path: [path[0], path.slice(1, end).join("."), ...path.slice(end)] } : override;
}

/** The overrides of a command's `--set`, `--trainers` and `--pservers`. */
export function parseOverrides(set: readonly string[], counts: { trainers?: number; pservers?: number }): Override[] {
  const given = (["trainers", "pservers"] as const).filter((key) => counts[key] !== undefined);
  return [
    ...set.map(parseOverride),
    ...given.map((key) => ({ path: ["cluster", key], value: counts[key], flag: `--${key} ${counts[key]}` })),
  ];
}
