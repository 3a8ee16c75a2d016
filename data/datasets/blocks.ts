// Encoded rows in a scratch file, as blocks of consecutive rows that can be read back in any order.
// A block holds each input in turn: for a sequence the length of each row, as a uint32, and then the values.

import { crc32 } from "node:zlib";
import { longestIn } from "../../gradientmachine/index.js";
import { asBytes } from "../../util/index.js";
import { bytesOf, concatRows, sliceRows } from "../rows.js";
import type { Rows, Sequences, Values } from "../store.js";
import type { Scratch } from "./scratch.js";

const arrayTypes = { Float32Array, Uint8Array, Uint32Array };

interface StoredInput {
  readonly name: string;
  readonly type: keyof typeof arrayTypes;
  /** The values in a row or, in a sequence, in a token. */
  readonly width: number;
  /** For a sequence, the tokens in each block. */
  readonly tokens?: number[];
  readonly isSparse?: boolean;
}

/** Where a dataset lies in a scratch file, as plain JSON. */
export interface BlockIndex {
  inputs: StoredInput[];
  /** Each block's offset in the file, and its number of rows. */
  offsets: number[];
  counts: number[];
  bytes: number;
  longest: number;
  checksum: number;
}

/** Rows are gathered until they make a write of this size. */
const WRITE_BYTES = 2 ** 20;

/** Ends a block with the row that brings it to `blockBytes`, so the blocks do not depend on how the rows arrive. */
export class BlockWriter {
  readonly #index: BlockIndex = { inputs: [], offsets: [], counts: [], bytes: 0, longest: 0, checksum: 0 };
  #waiting: Rows[] = [];
  #waitingBytes = 0;

  constructor(
    private readonly scratch: Scratch,
    private readonly blockBytes: number,
  ) {}

  async add(piece: Rows): Promise<void> {
    this.#waiting.push(piece);
    this.#waitingBytes += bytesOf(piece);
    this.#index.longest = Math.max(this.#index.longest, longestIn(piece));
    if (this.#waitingBytes >= Math.max(WRITE_BYTES, this.blockBytes)) await this.#write(false);
  }

  /** At least one row must have been added. */
  async finish(): Promise<BlockIndex> {
    if (this.#waiting.length > 0) await this.#write(true);
    return this.#index;
  }

  async #write(isLast: boolean): Promise<void> {
    const rows = concatRows(this.#waiting);
    const index = this.#index;
    if (index.inputs.length === 0) index.inputs = describeInputs(rows);
    const parts: Uint8Array[] = [];
    let first = 0;
    let written = 0;
    for (const [end, bytes] of blockEnds(rows, this.blockBytes, isLast)) {
      const block = sliceRows(rows, first, end);
      for (const { name, tokens } of index.inputs) {
        const input = block.values[name];
        if ("starts" in input) tokens!.push(input.starts[block.count]);
        const arrays = "starts" in input ? [lengthsOf(input), input.values] : [input];
        parts.push(...arrays.map(asBytes));
      }
      index.offsets.push(this.scratch.size + written);
      index.counts.push(block.count);
      first = end;
      written += bytes;
    }
    this.#waiting = first < rows.count ? [sliceRows(rows, first, rows.count)] : [];
    this.#waitingBytes -= written;
    index.bytes += written;
    const bytes = Buffer.concat(parts);
    index.checksum = crc32(bytes, index.checksum);
    await this.scratch.append(bytes);
  }
}

function describeInputs({ count, values }: Rows): StoredInput[] {
  const typeOf = (array: Values): StoredInput["type"] => array[Symbol.toStringTag];
  return Object.keys(values)
    .toSorted()
    .map((name) => {
      const input = values[name];
      return "starts" in input
        ? { name, type: typeOf(input.values), width: input.width, tokens: [], isSparse: input.isSparse }
        : { name, type: typeOf(input), width: input.length / count };
    });
}

function lengthsOf({ starts }: Sequences): Uint32Array {
  return starts.subarray(1).map((end, row) => end - starts[row]);
}

/** The row before which each block ends, and the block's bytes. Only the last of a dataset may fall short. */
function* blockEnds(rows: Rows, blockBytes: number, isLast: boolean): Generator<[end: number, bytes: number]> {
  const sequences = Object.values(rows.values).filter((input) => "starts" in input);
  const fixedBytes = sequences.reduce((rest, { values }) => rest - values.byteLength, bytesOf(rows)) / rows.count;
  let bytes = 0;
  for (let end = 1; end <= rows.count; end++) {
    bytes += fixedBytes;
    for (const { starts, width, values } of sequences)
      bytes += (starts[end] - starts[end - 1]) * width * values.BYTES_PER_ELEMENT;
    if (bytes < blockBytes && !(isLast && end === rows.count)) continue;
    yield [end, bytes];
    bytes = 0;
  }
}

/** The rows of `blocks`, end to end. Node's I/O threads put every byte in its place, while this thread goes on. */
export async function readBlocks(scratch: Scratch, index: BlockIndex, blocks: readonly number[]): Promise<Rows> {
  const total = (sizes: readonly number[]): number => blocks.reduce((sum, block) => sum + sizes[block], 0);
  const views = blocks.map((): Values[] => []);
  /** Divides `array` among the blocks, each taking `width` values for each of its `sizes`. */
  const partition = (array: Values, sizes: readonly number[], width: number): void => {
    let start = 0;
    blocks.forEach((block, i) => views[i].push(array.subarray(start, (start += sizes[block] * width))));
  };

  const count = total(index.counts);
  const entries = index.inputs.map(({ name, type, width, tokens, isSparse }): [string, Values | Sequences] => {
    const values = new arrayTypes[type](total(tokens ?? index.counts) * width);
    const starts = tokens && new Uint32Array(count + 1);
    if (starts) partition(starts.subarray(1), index.counts, 1);
    partition(values, tokens ?? index.counts, width);
    return [name, starts ? { values, starts, width, ...(isSparse && { isSparse }) } : values];
  });
  await Promise.all(blocks.map((block, i) => scratch.read(views[i], index.offsets[block])));
  for (const [, input] of entries)
    if ("starts" in input) for (let row = 0; row < count; row++) input.starts[row + 1] += input.starts[row];
  return { count, values: Object.fromEntries(entries) };
}
