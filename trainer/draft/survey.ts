// Reads the start of a file, within a bound on time and memory: counts for each column, and a sample of the rows.

import { hashWords, range } from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import { ArrayCell, type Cell, describe, detached, isMissing, numberIn, SparseCell, textIn } from "../data/cells.js";
import type { Column } from "../data/columns.js";
import type { Chunk, Table } from "../data/formats/format.js";
import { weightOf } from "../data/formats/values.js";
import { type Label, Tally } from "../data/inputs/labels.js";
import { chunksOf, type Source } from "./source.js";

/** A cell weighs 1, and 1 more for every 8 characters, listed numbers or pairs. */
const READ_WEIGHT = 2 ** 24;
const SAMPLE_WEIGHT = 2 ** 20;
const SAMPLE_ROWS = 10_000;
const MOST_COLUMNS = 2 ** 16;
/** The distinct values that are counted in one column, and in all. */
const MOST_VALUES = 10_000;
const ALL_VALUES = 2 ** 20;
/** How far, relatively, a spreadsheet's total may be from the sum of the rounded numbers that it shows. */
const SUM_ROUNDING = 1e-3;
/** With a greater share of bad rows, the file is more likely misread than damaged. */
export const MOST_BAD = 0.1;

/** How many cells of a column have some flaw, and where the first is. */
export class Flaw {
  count = 0;
  first = "";

  add(example: () => string): void {
    if (this.count++ === 0) this.first = detached(example());
  }
}

/** What all the rows that were read hold in one column. */
export class Census {
  numbers = 0;
  wholeNumbers = 0;
  least = Infinity;
  most = -Infinity;
  /** The number in the last row, if it has one. */
  last?: number;
  /** Whether that is the sum of the numbers before it, and not merely one of them again. */
  endsInSum = false;
  /** Cells that say their number is not known. */
  readonly missing = new Flaw();
  /** Cells that are neither missing nor a number that float32 holds. */
  readonly unlike = new Flaw();
  /** Cells that can be no label: empty, null, absent or nested. */
  readonly blank = new Flaw();
  /** Those of the `blank` ones that are not even empty text. */
  readonly textless = new Flaw();
  nested = 0;
  /** The length of the lists of numbers in it, or NaN if they differ or hold anything else. */
  vectorSize?: number;
  #tally?: Tally = new Tally(0);
  #distinct = 0;
  #sum = 0;

  constructor(private readonly mostValues: number) {}

  /** The distinct values in the order of a `class` input, unless there are too many to count. */
  get values(): Label[] | undefined {
    return this.#tally?.sorted();
  }

  add(chunk: Chunk, row: number, column: number): void {
    const cell = chunk.rows[row][column];
    const example = (): string => `${describe(cell)} at ${chunk.locate(row, column)}`;
    const number = numberIn(cell, chunk.table.decimal ?? ".");
    this.last = Number.isFinite(Math.fround(number)) ? number : undefined;
    this.endsInSum = (number > this.most || number < this.least) && Math.abs(number / this.#sum - 1) < SUM_ROUNDING;
    if (this.last !== undefined) {
      this.numbers++;
      this.#sum += number;
      if (Number.isSafeInteger(number)) this.wholeNumbers++;
      if (number < this.least) this.least = number;
      if (number > this.most) this.most = number;
    } else (isMissing(cell) ? this.missing : this.unlike).add(example);

    const text = textIn(cell);
    if (!text) this.blank.add(example);
    else if (this.#tally?.add(text).count === 1 && ++this.#distinct > this.mostValues) this.#tally = undefined;
    if (text !== undefined) return;
    this.textless.add(example);
    if (cell === null || cell === undefined) return;
    const size = vectorSizeOf(cell);
    this.vectorSize = this.nested++ === 0 || size === this.vectorSize ? size : NaN;
  }
}

function vectorSizeOf(cell: Cell): number {
  if (cell instanceof ArrayCell) return cell.values.length;
  return Array.isArray(cell) && cell.every((item) => typeof item === "number") ? cell.length : NaN;
}

export interface Survey {
  readonly table: Table;
  readonly rows: number;
  /** Whether there were no more rows. */
  readonly isWhole: boolean;
  /** Rows that could not be cut into cells. */
  readonly broken: Flaw;
  /** For each column that was asked for. */
  readonly columns: readonly Census[];
  /** Rows from all over those read, in order, with the text of each of those columns. */
  readonly sample: readonly (readonly string[])[];
}

/** `wanted` are the columns as a job would name them, and `find` gives their positions. */
export async function survey(
  file: string,
  source: Source,
  wanted: readonly Column[],
  find: (table: Table) => number[],
): Promise<Survey> {
  if (wanted.length > MOST_COLUMNS)
    throw new UsageError(`${file}: expected at most ${MOST_COLUMNS} columns, found ${wanted.length}`);
  const columns = wanted.map(() => new Census(Math.min(MOST_VALUES, Math.floor(ALL_VALUES / wanted.length))));
  const [broken, sample] = [new Flaw(), new Sample()];
  let [rows, weight, isWhole] = [0, 0, true];
  let found: { table: Table; positions: number[] } | undefined;
  for await (const chunk of chunksOf(file, source, wanted)) {
    if (!(isWhole = weight < READ_WEIGHT || chunk.rows.length + (chunk.faults?.length ?? 0) === 0)) break;
    for (const fault of chunk.faults ?? []) {
      broken.add(() => fault);
      weight += 16 * weightOf(fault);
    }
    if (chunk.rows.length === 0) continue;
    const { positions } = (found ??= { table: chunk.table, positions: find(chunk.table) });
    for (const row of range(chunk.rows.length)) {
      const cells = chunk.rows[row];
      for (let at = 0; at < positions.length; at++) columns[at].add(chunk, row, positions[at]);
      for (const cell of cells) weight += cell instanceof SparseCell ? 1 + cell.end - cell.first : weightOf(cell);
      sample.offer(rows++, () => positions.map((position) => textIn(cells[position]) ?? ""));
    }
  }
  if (broken.count > MOST_BAD * (rows + broken.count))
    throw new UsageError(
      `${broken.first}\nOf ${rows + broken.count} rows read as ${source.format}, ${broken.count} are bad`,
    );
  if (!found) throw new UsageError(`${file}: the file has no rows`);
  return { table: found.table, rows, isWhole, broken, columns, sample: sample.rows };
}

/** Keeps the rows whose number hashes below a bound, which halves whenever they are too many. */
class Sample {
  #bound = 2 ** 32;
  #kept: { hash: number; texts: string[]; weight: number }[] = [];
  #weight = 0;

  get rows(): string[][] {
    return this.#kept.map(({ texts }) => texts);
  }

  offer(row: number, textsOf: () => string[]): void {
    const hash = hashWords(1, row) >>> 0;
    if (hash >= this.#bound) return;
    // The start of a long text shows what it is.
    const texts = structuredClone(textsOf().map((text) => text.slice(0, 1000)));
    const weight = texts.reduce((sum, text) => sum + weightOf(text), 0);
    this.#kept.push({ hash, texts, weight });
    this.#weight += weight;
    if (this.#kept.length <= SAMPLE_ROWS && (this.#weight <= SAMPLE_WEIGHT || this.#kept.length < 16)) return;
    this.#bound /= 2;
    this.#kept = this.#kept.filter((kept) => kept.hash < this.#bound);
    this.#weight = this.#kept.reduce((sum, kept) => sum + kept.weight, 0);
  }
}
