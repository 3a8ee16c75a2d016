// Copies a job into a bounded tree of plain data, expanding YAML aliases and shared objects.
import { isMapping } from "../util/index.js";
import { type Fault, type Path, show } from "./fault.js";

export const MAX_DEPTH = 32;
export const MAX_VALUES = 100_000;

export const TOO_DEEP = `nested more than ${MAX_DEPTH} levels deep`;
export const TOO_MANY = `holds more than ${MAX_VALUES} values`;

/**
 * A copy in which no part is shared, so that an override changes one place only. Keys set to `undefined` are dropped.
 * The only code that a job may hold is `data.reader`, and the `code` of its own layers and costs.
 */
export function plainCopy(root: unknown, refuse: (fault: Fault) => Error): unknown {
  let values = 0;
  const copy = (value: unknown, path: Path): unknown => {
    if (++values > MAX_VALUES) throw refuse({ path: [], message: TOO_MANY });
    if (path.length > MAX_DEPTH) throw refuse({ path: path.slice(0, 1), message: `${TOO_DEEP}, or holds itself` });
    if (path.at(-1) === "__proto__") throw refuse({ path, message: "this name is not allowed" });
    if (Array.isArray(value)) return Array.from(value, (item, index) => copy(item, [...path, index]));
    if (isMapping(value)) {
      const entries = Object.entries(value).filter(([, item]) => item !== undefined);
      return Object.fromEntries(entries.map(([key, item]) => [key, copy(item, [...path, key])]));
    }
    if (value === null || ["string", "number", "boolean"].includes(typeof value)) return value;
    if (typeof value === "function" && (path.join(".") === "data.reader" || path.at(-1) === "code")) return value;
    throw refuse({ path, message: `expected text, a number, true, false, a list or a mapping, found ${show(value)}` });
  };
  return copy(root, []);
}
