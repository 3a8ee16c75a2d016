// Parses YAML, and so JSON, strictly, and remembers where each key stands.
import {
  type Document,
  isAlias,
  isCollection,
  isMap,
  isNode,
  isScalar,
  isSeq,
  LineCounter,
  parseDocument,
  visit,
  type YAMLError,
} from "yaml";
import { UsageError } from "../../files/index.js";
import { listFaults, type Path, show } from "./fault.js";
import { MAX_DEPTH, TOO_DEEP } from "./plain.js";

const MAX_ALIASES = 1000;

/** For the errors that the parser words for programmers. */
const REWORDED: Partial<Record<YAMLError["code"], string>> = {
  TAB_AS_INDENT: "indented with a tab; use spaces",
  MULTIPLE_DOCS: 'expected one job, found a second after "---"',
  NON_STRING_KEY: "expected a name as the key",
  MULTILINE_IMPLICIT_KEY: 'expected "key: value", with an ordinary space after the colon, or a comment after "#"',
  RESOURCE_EXHAUSTION: TOO_DEEP,
  BLOCK_AS_IMPLICIT_KEY: 'a mapping cannot start here; check the indentation, or quote text that holds ": "',
};

export interface Position {
  line: number;
  col: number;
}

export interface ParsedYaml {
  value: unknown;
  /** Where `path` is written, or else its nearest ancestor that is. */
  locate(path: Path): Position;
}

interface SyntaxFault {
  offset: number;
  message: string;
}

/** `place` words a position for the start of an error. */
export function parseYaml(text: string, place: (position?: Position) => string): ParsedYaml {
  const lineCounter = new LineCounter();
  const document = parseDocument(text.replace(/\r\n?/g, "\n"), {
    lineCounter,
    schema: "core",
    merge: true,
    stringKeys: true,
    prettyErrors: false,
    // The parser's own check takes quadratic time, and names neither the key nor its first use.
    uniqueKeys: false,
  });
  // Errors after the first mostly follow from it. A warning is a tag or directive that would be ignored.
  const [error] = [...document.errors, ...document.warnings];
  const faults = error
    ? [{ offset: error.pos[0], message: REWORDED[error.code] ?? error.message }]
    : checkStructure(document, lineCounter);
  if (faults.length > 0) {
    throw listFaults(faults.map(({ offset, message }) => `${place(lineCounter.linePos(offset))}: ${message}`));
  }

  try {
    const value: unknown = document.toJS({ maxAliasCount: MAX_ALIASES + 1 });
    return { value, locate: (path) => lineCounter.linePos(offsetOfPath(document, path)) };
  } catch (cause) {
    throw new UsageError(`${place()}: its aliases cannot be expanded: ${(cause as Error).message}`, { cause });
  }
}

const offsetOf = (node: unknown): number => (isNode(node) ? (node.range?.[0] ?? 0) : 0);

/** Finds repeated keys, aliases that are undefined or too many, and deep nesting. */
function checkStructure(document: Document, lineCounter: LineCounter): SyntaxFault[] {
  const faults: SyntaxFault[] = [];
  const report = (node: unknown, message: string): void => void faults.push({ offset: offsetOf(node), message });
  const anchors = new Set<string>();
  let aliases = 0;
  visit(document, {
    Alias(_, alias) {
      if (++aliases === MAX_ALIASES + 1) report(alias, `more than ${MAX_ALIASES} aliases`);
      if (!anchors.has(alias.source)) report(alias, `*${alias.source} names no anchor; quote text that starts with *`);
    },
    Value(_, node, ancestors) {
      if (node.anchor) anchors.add(node.anchor);
      if (ancestors.filter(isCollection).length > MAX_DEPTH) {
        report(node, TOO_DEEP);
        return visit.BREAK;
      }
      const firstUses = new Map<unknown, number>();
      for (const { key } of isMap(node) ? node.items : []) {
        const name = isScalar(key) ? key.value : key;
        const line = firstUses.get(name);
        if (line === undefined) firstUses.set(name, lineCounter.linePos(offsetOf(key)).line);
        else report(key, `the key ${show(name)} is repeated; its first use is on line ${line}`);
      }
      return undefined;
    },
  });
  return faults.sort((a, b) => a.offset - b.offset);
}

function offsetOfPath(document: Document, path: Path): number {
  let node: unknown = document.contents;
  let offset = offsetOf(node);
  for (const step of path) {
    if (isAlias(node)) node = node.resolve(document);
    const pair = isMap(node) ? node.items.find(({ key }) => isScalar(key) && key.value === String(step)) : undefined;
    const item = isSeq(node) ? node.items[Number(step)] : undefined;
    if (!pair && !item) break;
    offset = offsetOf(pair ? pair.key : item);
    node = pair ? pair.value : item;
  }
  return offset;
}
