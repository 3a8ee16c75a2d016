// The job's `init.names`: what a file calls the tensors of the model.

import { UsageError } from "../../files/index.js";
import type { Job } from "../../job/index.js";
import { nearest } from "../../util/index.js";

export class Names {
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
  of(name: string): string | undefined {
    const rule = this.#rules.findLast(({ pattern }) => pattern.test(name));
    return rule && name.replace(rule.pattern, (_, text: string) => rule.target.replace("*", () => text));
  }

  /** As `of`, but only by an entry that is for this very tensor. */
  ofTensor(name: string): string | undefined {
    const entry = this.#rules.findLast(({ pattern }) => pattern.test(name));
    return entry?.key.endsWith(name.slice(name.lastIndexOf("."))) ? this.of(name) : undefined;
  }

  /** Refuses an entry that is for none of the model's `tensors`. */
  check(tensors: readonly string[]): void {
    const idle = this.#rules.find(({ pattern }) => !tensors.some((name) => pattern.test(name)));
    if (!idle) return;
    const layers = tensors.map((name) => name.slice(0, name.lastIndexOf(".")));
    const meant = nearest(idle.key, [...layers, ...tensors]);
    const advice = meant ? `did you mean "${meant}"?` : "the model's name comes first, and then the file's";
    throw new UsageError(`init.names.${idle.key}: the model has no such tensor, or layer with tensors; ${advice}`);
  }
}
