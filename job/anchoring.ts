// What the command line's overrides mean for a job's own keys: where their paths start, and which names hold dots.

import { resolve } from "node:path";
import { isUrl } from "../files/index.js";
import { modelShape } from "../gradientmachine/index.js";
import { isMapping } from "../util/index.js";
import { startsWith } from "./fault.js";
import type { Override } from "./overrides.js";

/** `overrides` with their paths to data made absolute, from the current folder. */
export function anchored(overrides: readonly Override[]): Override[] {
  const fromHere = (value: unknown): unknown => {
    if (Array.isArray(value)) return value.map(fromHere);
    if (isMapping(value)) return Object.fromEntries(Object.entries(value).map(([key, path]) => [key, fromHere(path)]));
    // The schema refuses a URL, which must reach it as it was typed.
    if (typeof value === "string" && isUrl(value)) return value;
    return typeof value === "string" || typeof value === "number" ? resolve(String(value)) : value;
  };
  return overrides.map((override) => {
    const { path, value } = override;
    if (path[0] === "parameters") return withWholeName(override);
    if (path.length > 3 && startsWith(path, ["init", "names"]))
      return { ...override, path: ["init", "names", path.slice(2).join(".")] };
    if (path[0] !== "data") return override;
    if (path.length === 1 && isMapping(value))
      return {
        ...override,
        value: {
          ...value,
          dir: fromHere(value.dir ?? "."),
          ...("scratch" in value && { scratch: fromHere(value.scratch) }),
        },
      };
    if (path[1] === "validation" && typeof value === "number") return override;
    return ["dir", "scratch", "train", "validation", "test"].includes(path[1])
      ? { ...override, value: fromHere(value) }
      : override;
  });
}

/** A key of `parameters` may hold dots, as in `--set parameters.out.weight.prune=0.5`. It runs up to the option. */
function withWholeName(override: Override): Override {
  const { path, value } = override;
  const options = modelShape.parameters.unwrap().valueType.shape;
  const nested = path.findIndex((key, i) => i > 1 && (key === "initializer" || key === "optimizer"));
  const isEntry = isMapping(value) || (value === null && !Object.hasOwn(options, path.at(-1)!));
  const end = nested > 0 ? nested : path.length - Number(!isEntry);
  return end > 2 ? { ...override, path: [path[0], path.slice(1, end).join("."), ...path.slice(end)] } : override;
}
