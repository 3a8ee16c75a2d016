// A linear model's rows as its solver takes them: all its inputs as one sparse matrix, with labels and weights.

import { concatRows, type Dataset, type Rows, type Sequences, sliceRows, type Values } from "../../data/index.js";
import { UsageError } from "../../files/index.js";
import type { Network } from "../../gradientmachine/index.js";
import { inputsOf, inputWidthOf } from "../../inference/index.js";
import type { Job } from "../../job/index.js";
import type { Examples } from "../../optimizers/index.js";
import type { Span } from "../../util/index.js";

/** An entry is two words of one array. */
const MAX_ENTRIES = 2 ** 30;

/** The examples of each of `ranges` of rows, in the order of the files. Rows that are all in memory are not copied. */
export async function collectExamples(
  job: Job,
  network: Network,
  data: Dataset,
  ranges: readonly Span[],
): Promise<Examples[]> {
  const taken = ranges.map((): Rows[] => []);
  let done = 0;
  for await (const piece of data.pieces()) {
    for (const [i, { offset, size }] of ranges.entries()) {
      const first = Math.max(offset - done, 0);
      const end = Math.min(offset + size - done, piece.count);
      if (first >= end) continue;
      const rows = sliceRows(piece, first, end);
      taken[i].push(piece.count === data.count ? rows : copyOf(rows));
    }
    done += piece.count;
  }
  const words = new Uint32Array();
  const floats = new Float32Array();
  const none = { starts: Uint32Array.of(0), entries: words, labels: floats, rowWeights: floats };
  return taken.map((pieces) => {
    if (pieces.length === 0) return none;
    const rows = concatRows(pieces.splice(0));
    return { ...matrixOf(rows, inputsOf(job, network), network), ...targetsOf(rows, network) };
  });
}

function copyOf({ count, values }: Rows): Rows {
  const copies = Object.entries(values).map(([name, data]) => [
    name,
    "starts" in data ? { ...data, values: data.values.slice() } : data.slice(),
  ]);
  return { count, values: Object.fromEntries(copies) as Rows["values"] };
}

function numbersOf({ values }: Rows, name: string, { inputs }: Network): Float32Array {
  const spec = inputs[name];
  const numbers = Float32Array.from(values[name] as Values);
  return spec.type === "dense" && spec.divideBy !== 1 ? numbers.map((value) => value / spec.divideBy) : numbers;
}

function targetsOf(rows: Rows, network: Network): Pick<Examples, "labels" | "rowWeights"> {
  const [{ options, labelName }] = network.objectives;
  const labels = numbersOf(rows, labelName, network);
  const given = options.rowWeight ? numbersOf(rows, options.rowWeight, network) : new Float32Array(rows.count).fill(1);
  const byClass = "classWeights" in options ? options.classWeights : undefined;
  return { labels, rowWeights: byClass ? given.map((weight, row) => weight * byClass[labels[row]]) : given };
}

function matrixOf(rows: Rows, names: readonly string[], network: Network): Pick<Examples, "starts" | "entries"> {
  const inputs = names.map((name) => {
    const data = rows.values[name];
    return {
      width: inputWidthOf(network.inputs[name]),
      data: "starts" in data ? data : numbersOf(rows, name, network),
    };
  });
  const entriesIn = (data: Sequences | Float32Array): number =>
    "starts" in data ? data.starts[rows.count] : data.reduce((count, value) => count + Number(value !== 0), 0);
  const count = inputs.reduce((sum, { data }) => sum + entriesIn(data), 0);
  if (count > MAX_ENTRIES)
    throw new UsageError(`a slice of the rows has ${count} entries, past ${MAX_ENTRIES}; raise cluster.slices`);
  const [{ data: only }] = inputs;
  if (inputs.length === 1 && "starts" in only) return { starts: only.starts, entries: only.values as Uint32Array };

  const starts = new Uint32Array(rows.count + 1);
  const entries = new Uint32Array(2 * count);
  const values = new Float32Array(entries.buffer);
  for (let row = 0, at = 0; row < rows.count; starts[++row] = at / 2) {
    let first = 0;
    for (const { width, data } of inputs) {
      if ("starts" in data) {
        for (let from = 2 * data.starts[row]; from < 2 * data.starts[row + 1]; from += 2) {
          entries[at++] = first + data.values[from];
          entries[at++] = data.values[from + 1];
        }
      } else {
        for (let j = 0; j < width; j++) {
          if (data[row * width + j] === 0) continue;
          entries[at++] = first + j;
          values[at++] = data[row * width + j];
        }
      }
      first += width;
    }
  }
  return { starts, entries };
}
