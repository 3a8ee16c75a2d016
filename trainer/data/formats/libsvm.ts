// Reads LIBSVM text: on each line a label, then index:value pairs.

import { z } from "zod";
import { UsageError } from "../../../files/index.js";
import { describe, SparseCell, type Row } from "../cells.js";
import { decode, parseEach, readLineBytes } from "../files.js";
import { parseNumber } from "../numerals.js";
import { fileFields, type Chunk, type Table } from "./format.js";
import { groupByField } from "./groups.js";
import { endOfLine, PlainScanner, startOfNextLine } from "./libsvm-plain.js";

export const libsvmSchema = z.strictObject({
  format: z
    .literal("libsvm")
    .describe("Lines of a label and index:value pairs: the columns `label`, `features` and `qid`."),
  ...fileFields,
  groupBy: groupByField,
});

export async function* readLibsvm(path: string): AsyncGenerator<Chunk> {
  const table: Table = { source: path, names: ["label", "features", "qid"], width: 3 };
  const scanner = new PlainScanner();
  let line = 1;
  for await (const { bytes } of readLineBytes(path, () => line)) {
    const [rows, faults]: [Row[], string[]] = [[], []];
    const [lines, starts]: number[][] = [[], []];
    const firstLine = line;
    const textAt = (start: number): string =>
      decode(bytes.subarray(start, endOfLine(bytes, start)), path, firstLine).trim();

    for (let start = 0; start < bytes.length; line++) {
      let row = scanner.scan(bytes, start);
      const end = row ? scanner.end : endOfLine(bytes, start);
      const text = row ? "" : textAt(start);
      if (text !== "" && !text.startsWith("#")) {
        const careful = parseEach([text], () => parseLine(text, `${path}, line ${line}`));
        faults.push(...careful.faults);
        row = careful.parsed.at(0);
      }
      if (row) {
        rows.push(row);
        lines.push(line);
        starts.push(start);
      }
      start = startOfNextLine(bytes, end);
    }

    const locate = (row: number): string => `${path}, line ${lines[row]}`;
    const text = (row: number, column: number): string =>
      column === 1 ? splitLine(textAt(starts[row])).pairs.join(" ") : ((rows[row][column] as string | undefined) ?? "");
    yield { table, rows, faults, locate, text };
  }
}

/** A line may lack its label, and the query id that a ranking file has. Its comment is dropped. */
function splitLine(text: string): { label?: string; pairs: string[]; qid?: string } {
  const pairs = (text.includes("#") ? text.slice(0, text.indexOf("#")).trimEnd() : text).split(/\s+/);
  const label = pairs[0].includes(":") ? undefined : pairs.shift();
  const qid = pairs.at(0)?.startsWith("qid:") ? pairs.shift()!.slice("qid:".length) : undefined;
  return { label, pairs, qid };
}

function parseLine(text: string, place: string): [label: string | undefined, features: SparseCell, qid?: string] {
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
  return [label, new SparseCell(indices, values), qid];
}
