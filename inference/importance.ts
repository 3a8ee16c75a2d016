// Permutation importance (Breiman, 2001): how much each score changes when one column is shuffled among the rows.

import { Random } from "../compute/index.js";
import {
  columnsOf,
  concatRows,
  type DataSpec,
  type Encoding,
  gatherInput,
  gatherRows,
  rowOrder,
  type Rows,
  type Values,
} from "../data/index.js";
import { isSequence, type Network, type Scores } from "../gradientmachine/index.js";
import { appendTo } from "../util/index.js";

export interface Importance {
  /** A column or, where they cannot be shuffled apart, an input. */
  readonly column: string;
  /** For each score, its value with the column shuffled, less its value without. */
  readonly change: Scores;
}

/** The rows that are held in memory to be shuffled. More would hardly change an estimate. */
const MAX_ROWS = 100_000;
const MAX_VALUES = 2 ** 26;

/** Some of an input's values in each row: `width` of them from `first` on, or else all. */
interface InputSpan {
  readonly input: string;
  readonly span?: { readonly first: number; readonly width: number };
}

/** All the rows or, if they are too many, an even sample. */
export async function sampleRows(pieces: AsyncIterable<Rows>): Promise<Rows> {
  const random = new Random("importance");
  const thinned = (rows: Rows, share: number): Rows =>
    gatherRows(
      rows,
      rowOrder(rows.count).filter(() => random.uniform() < share),
    );
  const sizeOf = ({ values }: Rows): number =>
    Object.values(values).reduce((sum, input) => sum + ("starts" in input ? input.values : input).length, 0);
  let kept: Rows[] = [];
  let share = 1;
  for await (const piece of pieces) {
    kept = [...kept, thinned(piece, share)].filter(({ count }) => count > 0);
    const total = (of: (rows: Rows) => number): number => kept.reduce((sum, rows) => sum + of(rows), 0);
    if (total(({ count }) => count) <= MAX_ROWS && total(sizeOf) <= MAX_VALUES) continue;
    kept = [thinned(concatRows(kept), 1 / 2)];
    share /= 2;
  }
  return concatRows(kept);
}

/** A row of more columns is an image or a signal, which is shuffled whole. */
const MAX_COLUMNS = 256;

/** The parts of the inputs that each column makes. Sequences that must be as long as one another move together. */
function partsByColumn(
  { inputs }: DataSpec,
  encoding: Encoding,
  network: Network,
  rows: Rows,
): Map<string, InputSpan[]> {
  const labels = network.objectives.flatMap(({ targets }) => targets);
  const byColumn = new Map<string, InputSpan[]>();
  const add = (column: string | number, part: InputSpan): unknown => appendTo(byColumn, String(column), part);
  const tied = network.constraints.flatMap((one) => ("sameLengthAs" in one ? [[one.input, one.sameLengthAs]] : []));
  for (const input of network.featuresOf().filter((name) => !labels.includes(name))) {
    const options = inputs[input];
    const spec = network.inputs[input];
    const columns = encoding[input].placement?.columns ?? columnsOf(input, options);
    const isSeparable =
      spec.type !== "sparse" &&
      !isSequence(spec) &&
      !("cross" in options && options.cross) &&
      columns.length <= MAX_COLUMNS;
    if (isSeparable) {
      const width = (rows.values[input] as Values).length / rows.count / columns.length;
      columns.forEach((column, i) => add(column, { input, span: { first: i * width, width } }));
      continue;
    }
    const together = new Set([input]);
    for (const name of together)
      for (const pair of tied) if (pair.includes(name)) for (const other of pair) together.add(other);
    if ([...together].some((name) => labels.includes(name))) continue;
    const name = together.size === 1 && columns.length === 1 ? columns[0] : [...together].sort().join(" and ");
    add(name, { input });
  }
  return byColumn;
}

function shuffled(rows: Rows, parts: readonly InputSpan[], order: Uint32Array): Rows {
  const values = { ...rows.values };
  for (const { input, span } of parts) {
    const moved = gatherInput(rows.values[input], rows.count, order);
    if (!span || "starts" in moved) {
      values[input] = moved;
      continue;
    }
    const mixed = (values[input] = (values[input] as Values).slice());
    for (let at = span.first; at < mixed.length; at += mixed.length / rows.count)
      mixed.set(moved.subarray(at, at + span.width), at);
  }
  return { count: rows.count, values };
}

/** The columns that the model predicts from, with those first whose shuffling raises the cost most. */
export async function permutationImportance(
  spec: DataSpec,
  encoding: Encoding,
  network: Network,
  rows: Rows,
  score: (rows: Rows) => Promise<Scores>,
): Promise<Importance[]> {
  const plain = await score(rows);
  const order = rowOrder(rows.count, new Random("importance", "order"));
  // The catalogue has columns of its own, so only the query's can change an item's place there.
  const overCatalogue = network.evaluators.flatMap(({ name, definition }) => (definition.observe ? [] : name));
  const ofQuery = network.retrieval ? network.featuresOf([network.retrieval.query]) : [];
  const found: Importance[] = [];
  for (const [column, parts] of partsByColumn(spec, encoding, network, rows)) {
    const scores = Object.entries(await score(shuffled(rows, parts, order)));
    const isUnseen = (name: string): boolean =>
      overCatalogue.includes(name) && !parts.some(({ input }) => ofQuery.includes(input));
    const change = scores.map(
      ([name, value]) =>
        [name, value === null || plain[name] === null || isUnseen(name) ? null : value - plain[name]] as const,
    );
    found.push({ column, change: Object.fromEntries(change) });
  }
  return found.sort((a, b) => (b.change.cost ?? 0) - (a.change.cost ?? 0));
}
