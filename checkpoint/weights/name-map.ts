// The job's `init.names`: what a file calls the tensors of the model.

import { UsageError } from "../../files/index.js";
import type { Job } from "../../job/index.js";
import { suggestion } from "../../util/index.js";
import type { Conversion } from "./conversion.js";

export class NameMap {
  readonly #rules: { key: string; pattern: RegExp; conversion: Conversion }[];

  constructor(names: Job["init"]["names"] = {}) {
    this.#rules = Object.entries(names).map(([key, value]) => {
      const parts = key.split("*");
      const entry = typeof value === "object" ? value : { from: String(value) };
      const from = [entry.from].flat();
      const odd = from.find((target) => parts.length > 2 || target.split("*").length !== parts.length);
      if (odd !== undefined)
        throw new UsageError(`init.names.${key}: expected one * in both names or in neither, found "${odd}"`);
      const escaped = parts.map((part) => part.replaceAll(/[^\w\s]/g, "\\$&"));
      return { key, conversion: { ...entry, from }, pattern: new RegExp(`^${escaped.join("(.+)")}(?=\\.|$)`) };
    });
  }

  /** How the file stores a tensor. With no entry, that is under its own name and in its own layout. */
  conversionOf(name: string): Conversion {
    return this.#find(name) ?? { from: [name] };
  }

  /** The file's name for a tensor or a layer, if an entry gives one. For a join, it is that of the first part. */
  get(name: string): string | undefined {
    return this.#find(name)?.from[0];
  }

  /** Later entries win. */
  #find(name: string): Conversion | undefined {
    const rule = this.#rules.findLast(({ pattern }) => pattern.test(name));
    if (!rule) return undefined;
    const rename = (target: string): string =>
      name.replace(rule.pattern, (_, text: string) => target.replace("*", () => text));
    return { ...rule.conversion, from: rule.conversion.from.map(rename) };
  }

  /** Like `get`, but ignores entries that name the tensor's whole layer. */
  getExact(name: string): string | undefined {
    const entry = this.#rules.findLast(({ pattern }) => pattern.test(name));
    return entry?.key.endsWith(name.slice(name.lastIndexOf("."))) ? this.get(name) : undefined;
  }

  /** Refuses an entry that matches none of the model's `tensors`. */
  check(tensors: readonly string[]): void {
    const unmatched = this.#rules.find(({ pattern }) => !tensors.some((name) => pattern.test(name)));
    if (!unmatched) return;
    const layers = tensors.map((name) => name.slice(0, name.lastIndexOf(".")));
    const advice =
      suggestion(unmatched.key, [...layers, ...tensors]) || "; the model's name comes first, and then the file's";
    throw new UsageError(`init.names.${unmatched.key}: the model has no such tensor, or layer with tensors${advice}`);
  }
}
