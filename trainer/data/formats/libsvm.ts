// Reads LIBSVM text: on each line a label, then index:value pairs.

import { z } from "zod";
import { UsageError } from "../../../files/index.js";
import { describe, SparseCell } from "../cells.js";
import { parseEach, readLines } from "../files.js";
import { parseNumber } from "../numerals.js";
import { fileFields, type Chunk, type Table } from "./format.js";
import { groupByField } from "./groups.js";

export const libsvmSchema = z.strictObject({
  format: z
    .literal("libsvm")
    .describe("Lines of a label and index:value pairs: the columns `label`, `features` and `qid`."),
  ...fileFields,
  groupBy: groupByField,
});

export async function* readLibsvm(path: string): AsyncGenerator<Chunk> {
  const table: Table = { source: path, names: ["label", "features", "qid"], width: 3 };
  for await (const block of readLines(path)) {
    const { parsed, faults } = parseEach(
      block.filter(({ text }) => !text.startsWith("#")),
      ({ text, line }) => ({ text, line, cells: parseLine(text, `${path}, line ${line}`) }),
    );
    const rows = parsed.map(({ cells }) => cells);
    const locate = (row: number): string => `${path}, line ${parsed[row].line}`;
    const text = (row: number, column: number): string => {
      const { label = "", pairs, qid = "" } = splitLine(parsed[row].text);
      return column === 1 ? pairs.join(" ") : column === 0 ? label : qid;
    };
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
