// Finds the files that match a pattern. The library's own matcher backtracks, in a time that is exponential in the
// number of stars, so it is asked only for a broader pattern, and what it finds is matched here.

import { escapePath, glob } from "tinyglobby";
import { range } from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import { limits } from "../limits.js";

const ANY_FOLDERS = "**";
/** In one name: stars, a set of characters, or one character, which a backslash makes literal. */
const TOKEN = /\*+|\[[!^]?[^\]]+\]|\\?./gsu;
/** The innermost braces that hold alternatives, or a range of numbers. */
const BRACES = /\{(?:(\d+)\.\.(\d+)|([^{},]*,[^{}]*))\}/;
/** Spark leaves these beside the parts that it writes. */
const IGNORED = ["**/_SUCCESS", "**/_temporary/**"];

const isWildcard = (token: string): boolean => /^(?:[*?]|\[.)/s.test(token);
const tokensOf = (name: string): string[] => name.match(TOKEN) ?? [];
const literalOf = (token: string): string => token.replace(/^\\(?=.)/s, "");

export const isPattern = (path: string): boolean => BRACES.test(path) || tokensOf(path).some(isWildcard);

/** The files and folders that match, as paths from `cwd`. Both those and the pattern have forward slashes. */
export async function findMatches(pattern: string, cwd: string): Promise<string[]> {
  const alternatives = withoutBraces(pattern).map((one) => one.split("/"));
  const dot = alternatives.flat().some((name) => name.startsWith("."));
  const options = { cwd, dot, onlyFiles: false, expandDirectories: false, ignore: IGNORED };
  const found = await glob(alternatives.map(broadened), options);
  const matchers = alternatives.map(pathMatcher);
  return found.filter((path) => matchers.some((matches) => matches(path.split("/").filter(Boolean))));
}

function withoutBraces(pattern: string): string[] {
  const patterns = [pattern];
  for (let at = 0; at < patterns.length;) {
    const whole = patterns[at];
    const braces = BRACES.exec(whole);
    if (!braces) {
      at++;
      continue;
    }
    const [text, from, to, list] = braces;
    const count = Math.min(Math.abs(+to - +from) + 1, limits.patternAlternatives + 1);
    const choices =
      list?.split(",") ?? range(count).map((i) => `${Math.min(+from, +to) + i}`.padStart(from.length, "0"));
    if (patterns.length + choices.length - 1 > limits.patternAlternatives)
      throw new UsageError(`${pattern}: its braces give more than ${limits.patternAlternatives} patterns`);
    const end = whole.slice(braces.index + text.length);
    patterns.splice(at, 1, ...choices.map((choice) => whole.slice(0, braces.index) + choice + end));
  }
  return patterns;
}

/** A pattern that matches at least as much, with one `**` at most, and one `*` in each name. */
function broadened(names: readonly string[]): string {
  const broad = names.map((name) => {
    if (name === ANY_FOLDERS) return name;
    const tokens = tokensOf(name);
    const first = tokens.findIndex(isWildcard);
    const start = escapePath((first < 0 ? tokens : tokens.slice(0, first)).map(literalOf).join(""));
    return first < 0 ? start : `${start}*`;
  });
  const deep = broad.indexOf(ANY_FOLDERS);
  return (deep < 0 ? broad : broad.slice(0, deep + 1)).join("/");
}

/** Simulates the pattern as an NFA. No wildcard matches the dot that starts a name. */
function pathMatcher(parts: readonly string[]): (names: readonly string[]) => boolean {
  const expressions = parts.map(expressionOf);
  /** A set's iterator also visits what is added meanwhile. */
  const pastEmptyFolders = (places: Set<number>): Set<number> => {
    for (const at of places) if (parts[at] === ANY_FOLDERS) places.add(at + 1);
    return places;
  };
  return (names) => {
    let places = pastEmptyFolders(new Set([0]));
    for (const name of names) {
      const fits = (at: number): boolean =>
        at < parts.length && (name[0] !== "." || parts[at][0] === ".") && expressions[at].test(name);
      const next = [...places].filter(fits).map((at) => (parts[at] === ANY_FOLDERS ? at : at + 1));
      places = pastEmptyFolders(new Set(next));
    }
    return places.has(parts.length);
  };
}

/** The text between two stars is matched in a lookahead, which acts as an atomic group and never backtracks. */
function expressionOf(name: string): RegExp {
  const escaped = (text: string): string =>
    text.replace(/[^\w-]/gu, (one) => `\\u{${one.codePointAt(0)!.toString(16)}}`);
  const runs = [""];
  for (const token of tokensOf(name)) {
    const [, negation, set] = /^\[([!^]?)(.+)\]$/s.exec(token) ?? [];
    if (token[0] === "*") runs.push("");
    else if (set) runs[runs.length - 1] += `[${negation && "^"}${escaped(set)}]`;
    else runs[runs.length - 1] += token === "?" ? "." : escaped(literalOf(token));
  }
  const inner = runs.slice(1, -1).map((run, i) => `(?=(.*?${run}))(?:\\${i + 1})`);
  try {
    return new RegExp(`^${runs[0]}${inner.join("")}${runs.length > 1 ? `.*${runs.at(-1)}` : ""}$`, "su");
  } catch (cause) {
    throw new UsageError(`${name}: is not a valid pattern; a range in brackets must rise, as [a-z] does`, { cause });
  }
}
