// Matches the names of tensors against patterns in which * stands for any text. A regular expression would backtrack,
// in a time that is exponential in the number of stars.

export class NamePattern {
  /** The texts between the stars. */
  readonly #parts: readonly string[];

  constructor(pattern: string) {
    this.#parts = pattern.split(/\*+/);
  }

  /** Whether it matches `name`, or a layer or block that `name` is in. */
  test(name: string): boolean {
    return this.#endIn(name) !== undefined;
  }

  /** `name` with `text` in place of the longest start of it that matches. */
  replaceIn(name: string, text: string): string {
    const end = this.#endIn(name);
    return end === undefined ? name : text + name.slice(end);
  }

  /** A match ends before a dot or with the name. Each inner part takes its first occurrence, which leaves the longest rest. */
  #endIn(name: string): number | undefined {
    const parts = this.#parts;
    const isBoundary = (at: number): boolean => at === name.length || name[at] === ".";
    if (!name.startsWith(parts[0])) return undefined;
    let from = parts[0].length;
    if (parts.length === 1) return isBoundary(from) ? from : undefined;
    for (let i = 1; i < parts.length - 1; i++) {
      const at = name.indexOf(parts[i], from);
      if (at < 0) return undefined;
      from = at + parts[i].length;
    }
    const last = parts.at(-1)!;
    for (let end = name.length; end - last.length >= from; end--)
      if (isBoundary(end) && name.endsWith(last, end)) return end;
    return undefined;
  }
}
