// Reads a whole file, within a bound on memory: counts for each column, and a sample of the rows.

import { hashWords } from "../../compute/index.js";
import { cellSize, copyText, inferMarks, isAbsent, readChunks, textIn } from "../../data/index.js";
import type { Chunk, Column, NumberRows, Row, Table } from "../../data/index.js";
import { UsageError } from "../../files/index.js";
import { ColumnProfile } from "./column-profile.js";
import type { FileOptions } from "./detect-format.js";

/** A cell weighs 1, and 1 more for every 8 characters. */
const SAMPLE_WEIGHT = 2 ** 20;
const SAMPLE_ROWS = 10_000;
const MAX_COLUMNS = 2 ** 16;
/** The distinct values that are counted in one column, and in all. */
const MAX_VALUES = 10_000;
const ALL_VALUES = 2 ** 20;
/** With a greater share of rows that cannot be cut into cells, the file is more likely misread than damaged. */
const MAX_BROKEN = 0.1;
/** This many rows are enough to show that a file is misread. */
const MISREAD_ROWS = 100_000;
/** The rows at a file's end that may sum up the others. */
const LAST_ROWS = 3;

/** A row's text in each column that was asked for. */
export type Texts = readonly string[];

export interface FileProfile {
  readonly table: Table;
  readonly rows: number;
  /** The columns that were asked for, as a job names them, and what each holds. */
  readonly names: readonly Column[];
  readonly columns: readonly ColumnProfile[];
  /** Rows from all over the file, in order. */
  readonly sample: readonly Texts[];
  readonly first: Texts;
  readonly last: readonly Texts[];
}

/** `find` gives the positions of the `wanted` columns. */
export async function profileFile(
  file: string,
  source: FileOptions,
  wanted: readonly Column[],
  find: (table: Table) => number[],
): Promise<FileProfile> {
  if (wanted.length > MAX_COLUMNS)
    throw new UsageError(`${file}: expected at most ${MAX_COLUMNS} columns, found ${wanted.length}`);
  const maxDistinct = Math.min(MAX_VALUES, Math.floor(ALL_VALUES / wanted.length));
  const columns = wanted.map(() => Object.assign(new ColumnProfile(maxDistinct), { decimal: source.decimal }));
  const sample = new Sample();
  let rows = 0;
  let broken = 0;
  let firstFault = "";
  let found: { table: Table; positions: number[]; first: Texts } | undefined;
  let last: Texts[] = [];

  const withColumns = (chunk: Chunk): NumberRows => ({
    chunk,
    columns: columns.map((profile, at) => [profile, found!.positions[at]]),
  });
  async function* again(): AsyncGenerator<NumberRows> {
    for await (const chunk of readChunks(file, source, wanted)) yield withColumns(chunk);
  }
  const isMisread = (): boolean => broken > MAX_BROKEN * (rows + broken);

  for await (const chunk of readChunks(file, source, wanted)) {
    broken += chunk.errors?.length ?? 0;
    firstFault ||= copyText(chunk.errors?.[0] ?? "");
    if (rows + broken > MISREAD_ROWS && isMisread()) break;
    if (chunk.rows.length === 0) continue;
    if (!found) {
      const positions = find(chunk.table);
      found = { table: chunk.table, positions, first: textsIn(chunk.rows[0], positions) };
    }
    const { positions } = found;
    if (source.format !== "libsvm") await inferMarks(withColumns(chunk), true, again);
    for (const cells of chunk.rows) {
      for (let at = 0; at < positions.length; at++) columns[at].add(cells[positions[at]]);
      sample.offer(rows++, () => textsIn(cells, positions));
    }
    last = [...last, ...chunk.rows.slice(-LAST_ROWS).map((cells) => textsIn(cells, positions))].slice(-LAST_ROWS);
  }
  if (isMisread())
    throw new UsageError(`${firstFault}\nOf ${rows + broken} rows read as ${source.format}, ${broken} are bad`);
  if (!found) throw new UsageError(`${file}: the file has no rows`);
  return { table: found.table, rows, names: wanted, columns, sample: sample.rows, first: found.first, last };
}

/** The start of a long text shows what it is. */
function textsIn(row: Row, positions: readonly number[]): string[] {
  return structuredClone(positions.map((at) => (isAbsent(row[at]) ? "" : (textIn(row[at]) ?? "").slice(0, 1000))));
}

/** Keeps the rows whose number hashes below a bound, which halves whenever they are too many. */
class Sample {
  #bound = 2 ** 32;
  #kept: { hash: number; texts: Texts; weight: number }[] = [];
  #weight = 0;

  get rows(): Texts[] {
    return this.#kept.map(({ texts }) => texts);
  }

  offer(row: number, textsOf: () => Texts): void {
    const hash = hashWords(1, row) >>> 0;
    if (hash >= this.#bound) return;
    const texts = textsOf();
    const weight = texts.reduce((sum, text) => sum + cellSize(text), 0);
    this.#kept.push({ hash, texts, weight });
    this.#weight += weight;
    if (this.#kept.length <= SAMPLE_ROWS && (this.#weight <= SAMPLE_WEIGHT || this.#kept.length < 16)) return;
    this.#bound /= 2;
    this.#kept = this.#kept.filter((kept) => kept.hash < this.#bound);
    this.#weight = this.#kept.reduce((sum, kept) => sum + kept.weight, 0);
  }
}
