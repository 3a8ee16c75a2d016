// Measures JSON before it is parsed, since a parsed value can take fifty times the memory of its text.

export interface JsonLimits {
  /** Levels of lists and objects. */
  readonly depth: number;
  /** Objects and lists, counted apart. */
  readonly objects: number;
  readonly lists: number;
  /** The keys of all objects, and the items of all objects and lists. */
  readonly keys: number;
  readonly values: number;
}

const [QUOTE, BACKSLASH, COMMA, COLON, OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from('"\\,:[]{}');

/** The first of the `limits` that this UTF-8 text exceeds, if any. The text need not be valid JSON. */
export function exceededLimit(json: Uint8Array, limits: JsonLimits): keyof JsonLimits | undefined {
  const left = { ...limits };
  for (let at = 0; at < json.length; at++) {
    const byte = json[at];
    if (byte === QUOTE) {
      for (at++; at < json.length && json[at] !== QUOTE; at++) if (json[at] === BACKSLASH) at++;
    } else if (byte === COMMA) {
      if (--left.values <= 0) return "values";
    } else if (byte === COLON) {
      if (--left.keys < 0) return "keys";
    } else if (byte === OPEN_LIST || byte === OPEN_OBJECT) {
      const kind = byte === OPEN_LIST ? "lists" : "objects";
      if (--left.depth < 0) return "depth";
      if (--left[kind] < 0) return kind;
    } else if (byte === CLOSE_LIST || byte === CLOSE_OBJECT) {
      left.depth++;
    }
  }
  return undefined;
}

/** Such as "more than 32 levels of nesting". */
export const describeExcess = (limit: keyof JsonLimits, limits: JsonLimits): string =>
  `more than ${limits[limit]} ${limit === "depth" ? "levels of nesting" : limit}`;
