// The job's `init.names`: what a file calls the tensors of the model.

import { UsageError } from "../../files/index.js";
import type { Job } from "../../job/index.js";
import { suggestion } from "../../util/index.js";

export class NameMap {
  readonly #rules: { key: string; pattern: RegExp; target: string }[];

  constructor(names: Job["init"]["names"] = {}) {
    this.#rules = Object.entries(names).map(([key, value]) => {
      const parts = key.split("*");
      const target = String(value);
      if (parts.length > 2 || target.split("*").length !== parts.length)
        throw new UsageError(`init.names.${key}: expected one * in both names or in neither, found "${target}"`);
      const escaped = parts.map((part) => part.replaceAll(/[^\w\s]/g, "\\$&"));
      return { key, target, pattern: new RegExp(`^${escaped.join("(.+)")}(?=\\.|$)`) };
    });
  }

  /** The file's name for a tensor or a layer, if an entry gives one. Later entries win. */
  get(name: string): string | undefined {
    const rule = this.#rules.findLast(({ pattern }) => pattern.test(name));
    return rule && name.replace(rule.pattern, (_, text: string) => rule.target.replace("*", () => text));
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
