// Reads LIBSVM text: on each line a label, then index:value pairs.

import { z } from "zod";
import { UsageError } from "../../files/index.js";
import { describe, type Row, SparseCell } from "../cells/cell.js";
import { parseNumber } from "../cells/numerals.js";
import { decode, locateError } from "../io/lines.js";
import { encodingField, fileFields, groupByField } from "./fields.js";
import { type Chunk, parseEach, type Table } from "./format.js";
import { endOfLine, type ScannedBlock, startOfNextLine } from "./libsvm-plain.js";
import { chooseThreadCount, scanFile } from "./libsvm-scan.js";

export const libsvmSchema = z.strictObject({
  format: z
    .literal("libsvm")
    .describe("Lines of a label and index:value pairs: the columns `label`, `features` and `qid`."),
  ...fileFields,
  encoding: encodingField,
  groupBy: groupByField,
});

type Options = z.output<typeof libsvmSchema>;

export async function* readLibsvm(path: string, options: Options): AsyncGenerator<Chunk> {
  yield* readOnThreads(path, options, await chooseThreadCount(path));
}

/** The chunks are the same for any number of `threads`, which may be 0. */
export async function* readOnThreads(
  path: string,
  { groupBy, encoding }: Options,
  threads: number,
): AsyncGenerator<Chunk> {
  const table: Table = { source: path, names: ["label", "features", "qid"], width: 3 };
  let line = 1;
  try {
    for await (const blocks of scanFile(path, threads, encoding)) {
      for (const block of blocks) {
        const { chunk, nextLine } = chunkOf(groupBy === undefined ? block : block.copy(), table, line);
        line = nextLine;
        yield chunk;
      }
    }
  } catch (error) {
    throw locateError(error, path, line);
  }
}

/** Takes the plain lines as they were scanned, and parses the others. */
function chunkOf(block: ScannedBlock, table: Table, firstLine: number): { chunk: Chunk; nextLine: number } {
  const { bytes } = block;
  const path = table.source;
  const rows: Row[] = [];
  const errors: string[] = [];
  const lines: number[] = [];
  const starts: number[] = [];
  const textAt = (start: number): string =>
    decode(bytes.subarray(start, endOfLine(bytes, start)), path, firstLine).trim();
  function parse(start: number, line: number): Row | undefined {
    const text = textAt(start);
    if (text === "" || text.startsWith("#")) return undefined;
    const result = parseEach([text], () => parseLine(text, `${path}, line ${line}`));
    errors.push(...result.errors);
    return result.parsed.at(0);
  }

  let line = firstLine;
  for (let start = 0, plain = 0; start < bytes.length; line++) {
    const isPlain = block.startOf(plain) === start;
    const row = isPlain ? block.row(plain) : parse(start, line);
    if (row) {
      rows.push(row);
      lines.push(line);
      starts.push(start);
    }
    start = isPlain ? block.nextOf(plain++) : startOfNextLine(bytes, endOfLine(bytes, start));
  }

  const locate = (row: number): string => `${path}, line ${lines[row]}`;
  const text = (row: number, column: number): string =>
    column === 1 ? splitLine(textAt(starts[row])).pairs.join(" ") : ((rows[row][column] as string | undefined) ?? "");
  return { chunk: { table, rows, errors, locate, text }, nextLine: line };
}

/** A line may lack its label, and the query id that a ranking file has. Its comment is dropped. */
function splitLine(text: string): { label?: string; pairs: string[]; qid?: string } {
  const pairs = (text.includes("#") ? text.slice(0, text.indexOf("#")).trimEnd() : text).split(/\s+/);
  const label = pairs[0].includes(":") ? undefined : pairs.shift();
  const qid = pairs.at(0)?.startsWith("qid:") ? pairs.shift()!.slice("qid:".length) : undefined;
  return { label, pairs, qid };
}

/** Returns the label, features and query id. */
export function parseLine(text: string, place: string): Row {
  const { label, pairs, qid } = splitLine(text);
  const refuse = (column: string, expected: string, found: string): UsageError =>
    new UsageError(`${place}, column "${column}": expected ${expected}, found ${describe(found)}`);
  if (label !== undefined && Number.isNaN(parseNumber(label))) throw refuse("label", "a number", label);

  const indices: number[] = [];
  const values: number[] = [];
  let ascending = true;
  for (const pair of pairs) {
    const colon = pair.indexOf(":");
    const index = colon < 0 ? NaN : parseNumber(pair.slice(0, colon));
    const value = parseNumber(pair.slice(colon + 1));
    if (!Number.isInteger(index) || index < 0 || Number.isNaN(value)) throw refuse("features", "index:number", pair);
    ascending &&= index > (indices.at(-1) ?? -1);
    indices.push(index);
    values.push(value);
  }
  if (!ascending) {
    const seen = new Set<number>();
    const repeat = indices.findIndex((index) => seen.size === seen.add(index).size);
    if (repeat >= 0) throw refuse("features", `index ${indices[repeat]} only once`, pairs[repeat]);
  }
  return [label, new SparseCell({ indices, values }), qid];
}
