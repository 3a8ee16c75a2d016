// A stream comes in segments, each of which is trained on as one pass: a file, what a file has gained, or the rows
// between two marks of a reader.

import { crc32 } from "node:zlib";
import { z } from "zod";
import { range } from "../../compute/index.js";
import type { Constraint } from "../../gradientmachine/index.js";
import type { BadRows } from "../bad-rows.js";
import { DatasetBuilder } from "../datasets/builder.js";
import { type Dataset, MemoryDataset } from "../datasets/dataset.js";
import { Scratch } from "../datasets/scratch.js";
import { RowEncoder, transformContext } from "../encode.js";
import type { Chunk } from "../formats/format.js";
import type { FileOptions } from "../formats/index.js";
import { sourceColumnOf } from "../formats/windows.js";
import type { Encoding } from "../inputs/index.js";
import { readInputs } from "../read.js";
import { concatRows, sliceRows } from "../rows.js";
import type { FileSpec } from "../spec.js";
import type { Rows } from "../store.js";

const count = z.int().min(0);

/** The fields of a `TakenFile`, in order. A list takes half the space of an object. */
const fileSchema = z.tuple([z.string(), z.string(), z.string(), count, count, count, count, count], count);

export const streamStateSchema = z.object({
  /** In the order in which they were last taken. */
  files: z.array(fileSchema).default([]),
  /** A reader's last mark. */
  position: z.unknown().optional(),
  /** The rows skipped and the files set aside. */
  faults: count.default(0),
});
export type StreamState = z.output<typeof streamStateSchema>;

export interface StreamContext {
  readonly spec: FileSpec;
  readonly encoding: Encoding;
  readonly constraints: readonly Constraint[];
}

export interface Segment {
  readonly name: string;
  /** Absent if it has no good row. */
  readonly rows?: SegmentRows;
  /** As `LoadedData.ids`. */
  readonly ids: Record<string, string[][]>;
  /** A line for each row that was skipped, or one for a file that was set aside. */
  readonly faults: readonly string[];
  readonly note?: string;
  /** Moves the stream's state past this segment. It must be called before the next is asked for. */
  commit(): void;
}

export interface Stream {
  /** Whether a segment can be read again, so that a checkpoint may lie within it. */
  readonly canReread: boolean;
  /** A snapshot, which may be saved at any time. */
  readonly state: StreamState;
  /** The state's `faults`, which are quicker to get. */
  readonly faults: number;
  /** Waits for the next segment. Undefined once the stream has ended, or has been closed. */
  next(): Promise<Segment | undefined>;
  close(): void;
}

/** A dataset with a scratch file of its own, so that a stream's space does not grow. */
export interface SegmentRows {
  readonly dataset: Dataset;
  readonly isInMemory: boolean;
  close(): Promise<void>;
}

/** Undefined if there is no row. Rows that are known to be `inMemory` stay there, however they are cut into pieces. */
export async function collectRows(
  data: FileOptions,
  pieces: AsyncIterable<Rows>,
  inMemory = false,
): Promise<SegmentRows | undefined> {
  const scratch = new Scratch(data.scratch);
  const builder = new DatasetBuilder({ memoryBytes: data.memoryMiB * 2 ** 20, scratch });
  const held: Rows[] = [];
  try {
    for await (const piece of pieces) await (inMemory ? held.push(piece) : builder.add(piece));
    if (builder.count + held.length === 0) return undefined;
    const dataset = inMemory ? new MemoryDataset(concatRows(held)) : await builder.finish();
    return {
      dataset,
      isInMemory: dataset instanceof MemoryDataset,
      close: () => dataset.close().then(() => scratch.close()),
    };
  } catch (error) {
    await scratch.close();
    throw error;
  }
}

const hashOf = (chunk: Chunk, row: number): number =>
  crc32(JSON.stringify(range(chunk.table.width).map((column) => chunk.text(row, column))));

interface FileRows extends Pick<Segment, "rows" | "ids"> {
  /** The number of the file's good rows, and the hashes of the first and the last. */
  readonly total: number;
  readonly endHashes: readonly number[];
  readonly hasKnownRow: boolean;
}

/** Encodes a file's good rows from number `first` up to `end`, and says whether any row has one of `knownHashes`. */
export async function readSegment(
  { spec, encoding, constraints }: StreamContext,
  file: string,
  badRows: BadRows,
  {
    first = 0,
    end = Infinity,
    knownHashes = [],
  }: { first?: number; end?: number; knownHashes?: readonly number[] } = {},
): Promise<FileRows> {
  const selection = { inputs: Object.keys(spec.inputs), constraints, badRows };
  // A file in which no row has an optional label may lack that label's column altogether.
  const optionalColumns = Object.entries(spec.inputs)
    .flatMap(([name, options]) =>
      "optional" in options && options.optional ? (encoding[name].placement?.columns ?? []) : [],
    )
    .map(sourceColumnOf)
    .filter((column) => typeof column === "string");
  const context = { ...transformContext(spec, encoding, selection), isEvalData: false, optionalColumns };
  const encoder = new RowEncoder(context);
  let total = 0;
  let endHashes: number[] = [];
  let hasKnownRow = false;
  async function* pieces(): AsyncGenerator<Rows> {
    for await (const bound of readInputs([file], context)) {
      for (const rows of encoder.encode(bound)) {
        const { indices } = rows;
        endHashes = [endHashes.at(0) ?? hashOf(bound.chunk, indices[0]), hashOf(bound.chunk, indices.at(-1)!)];
        hasKnownRow ||= knownHashes.length > 0 && indices.some((row) => knownHashes.includes(hashOf(bound.chunk, row)));
        const [from, to] = [first, end].map((edge) => Math.min(rows.count, Math.max(0, edge - total)));
        total += rows.count;
        if (from < to) yield sliceRows(rows, from, to);
        if (total >= end) return;
      }
    }
  }
  const rows = await collectRows(spec.data, pieces());
  return { rows, ids: encoder.ids, total, endHashes, hasKnownRow };
}
