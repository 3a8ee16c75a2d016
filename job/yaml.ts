// Parses YAML, and so JSON, strictly, and remembers where each key stands.
import * as yaml from "yaml";
import { UsageError } from "../files/index.js";
import { listFaults, type Path, show } from "./fault.js";
import { MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_MANY } from "./plain.js";

const MAX_ALIASES = 1000;

/** Plainer messages for the errors that the parser writes for programmers. */
const REWORDED: Partial<Record<yaml.YAMLError["code"], string>> = {
  TAB_AS_INDENT: "indented with a tab; use spaces",
  NON_STRING_KEY: "expected a name as the key",
  MULTILINE_IMPLICIT_KEY: 'expected "key: value", with an ordinary space after the colon, or a comment after "#"',
  RESOURCE_EXHAUSTION: TOO_DEEP,
  BLOCK_AS_IMPLICIT_KEY: 'a mapping cannot start here; check the indentation, or quote text that holds ": "',
};

export interface TextPosition {
  line: number;
  col: number;
}

interface ParsedYaml {
  value: unknown;
  /** Where `path` is written, or else its nearest ancestor that is. */
  locate(path: Path): TextPosition;
}

interface SyntaxFault {
  offset: number;
  message: string;
}

/** `place` formats a position for the start of an error. */
export function parseYaml(text: string, place: (position?: TextPosition) => string): ParsedYaml {
  const lineCounter = new yaml.LineCounter();
  const refuse = (faults: readonly SyntaxFault[]): UsageError =>
    listFaults(faults.map(({ offset, message }) => `${place(lineCounter.linePos(offset))}: ${message}`));
  const composer = new yaml.Composer({
    schema: "core",
    merge: true,
    stringKeys: true,
    // The parser's own check takes quadratic time, and names neither the key nor its first use.
    uniqueKeys: false,
  });
  const source = text.replace(/\r\n?/g, "\n");
  if (hasTooManyValues(source)) {
    // Endless nesting has too many values too. It is the better error, and shows at the start of the text.
    Array.from(parseSyntaxTrees(source.slice(0, 2 ** 14), lineCounter, refuse));
    throw refuse([{ offset: 0, message: TOO_MANY }]);
  }
  const [document, second] = composer.compose(parseSyntaxTrees(source, lineCounter, refuse), true, source.length);
  if (second && document.errors.length === 0)
    throw refuse([{ offset: second.range[0], message: 'expected one job, found a second after "---"' }]);
  // Errors after the first mostly follow from it. A warning is a tag or directive that would be ignored.
  const error = document.errors.at(0) ?? document.warnings.at(0);
  const faults = error
    ? [{ offset: error.pos[0], message: REWORDED[error.code] ?? error.message }]
    : checkStructure(document, lineCounter);
  if (faults.length > 0) throw refuse(faults);

  try {
    const value: unknown = document.toJS({ maxAliasCount: MAX_ALIASES + 1 });
    return { value, locate: (path) => lineCounter.linePos(offsetOfPath(document, path)) };
  } catch (cause) {
    throw new UsageError(`${place()}: its aliases cannot be expanded: ${(cause as Error).message}`, { cause });
  }
}

/** The most tokens of a kind in one value; a key is a scalar too. For other kinds, such as commas, it is one. */
const TOKENS_PER_VALUE: Partial<Record<yaml.CST.TokenType, number>> = {
  scalar: 2,
  "single-quoted-scalar": 2,
  "double-quoted-scalar": 2,
  space: Infinity,
  newline: Infinity,
  comment: Infinity,
};

/** Cutting into tokens takes a quarter of the time of parsing, and a tree takes hundreds of bytes for each token. */
function hasTooManyValues(source: string): boolean {
  if (source.length <= MAX_VALUES) return false;
  const counts = new Map<yaml.CST.TokenType, number>();
  for (const token of new yaml.Lexer().lex(source)) {
    const kind = yaml.CST.tokenType(token);
    if (kind === null) continue;
    const count = (counts.get(kind) ?? 0) + 1;
    if (count > MAX_VALUES * (TOKENS_PER_VALUE[kind] ?? 1)) return true;
    counts.set(kind, count);
  }
  return false;
}

/** Parses a token at a time, so as to stop at the limit of nesting. */
function* parseSyntaxTrees(
  source: string,
  lineCounter: yaml.LineCounter,
  refuse: (faults: readonly SyntaxFault[]) => Error,
): Generator<yaml.CST.Token> {
  const parser = new yaml.Parser(lineCounter.addNewLine);
  lineCounter.addNewLine(0);
  for (const token of new yaml.Lexer().lex(source)) {
    for (const tree of parser.next(token)) {
      yield tree;
      if (tree.type === "error") return yield* parser.end();
    }
    // The stack holds the document, the collections that are open, and the current node.
    const tooDeep = parser.stack.at(MAX_DEPTH + 2);
    if (tooDeep) throw refuse([{ offset: tooDeep.offset, message: TOO_DEEP }]);
  }
  yield* parser.end();
}

const offsetOf = (node: unknown): number => (yaml.isNode(node) ? (node.range?.[0] ?? 0) : 0);

/** Finds repeated keys, aliases that are undefined or too many, and deep nesting. */
function checkStructure(document: yaml.Document, lineCounter: yaml.LineCounter): SyntaxFault[] {
  const faults: SyntaxFault[] = [];
  const report = (node: unknown, message: string): void => void faults.push({ offset: offsetOf(node), message });
  const anchors = new Set<string>();
  let aliases = 0;
  yaml.visit(document, {
    Alias(_, alias) {
      if (++aliases === MAX_ALIASES + 1) report(alias, `more than ${MAX_ALIASES} aliases`);
      if (!anchors.has(alias.source)) report(alias, `*${alias.source} names no anchor; quote text that starts with *`);
    },
    Value(_, node, ancestors) {
      if (node.anchor) anchors.add(node.anchor);
      if (ancestors.filter(yaml.isCollection).length > MAX_DEPTH) {
        report(node, TOO_DEEP);
        return yaml.visit.BREAK;
      }
      const firstUses = new Map<unknown, number>();
      for (const { key } of yaml.isMap(node) ? node.items : []) {
        const name = yaml.isScalar(key) ? key.value : key;
        const line = firstUses.get(name);
        if (line === undefined) firstUses.set(name, lineCounter.linePos(offsetOf(key)).line);
        else report(key, `the key ${show(name)} is repeated; its first use is on line ${line}`);
      }
      return undefined;
    },
  });
  return faults.sort((a, b) => a.offset - b.offset);
}

const pairsByKey = new WeakMap<yaml.YAMLMap, Map<unknown, yaml.Pair>>();

/** Cached, since every key of a large mapping may have an error to locate. */
function pairsOf(map: yaml.YAMLMap): Map<unknown, yaml.Pair> {
  if (!pairsByKey.has(map))
    pairsByKey.set(map, new Map(map.items.map((pair) => [yaml.isScalar(pair.key) ? pair.key.value : pair.key, pair])));
  return pairsByKey.get(map)!;
}

function offsetOfPath(document: yaml.Document, path: Path): number {
  let node: unknown = document.contents;
  let offset = offsetOf(node);
  for (const step of path) {
    if (yaml.isAlias(node)) node = node.resolve(document);
    const pair = yaml.isMap(node) ? pairsOf(node).get(String(step)) : undefined;
    const item = yaml.isSeq(node) ? node.items[Number(step)] : undefined;
    if (!pair && !item) break;
    offset = offsetOf(pair ? pair.key : item);
    node = pair ? pair.value : item;
  }
  return offset;
}
