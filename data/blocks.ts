// Encoded rows in a scratch file, as blocks of consecutive rows that can be read back in any order.
// A block holds each input in turn: for a sequence the length of each row, as a uint32, and then the values.

import { crc32 } from "node:zlib";
import { longestIn } from "../gradientmachine/index.js";
import { toBytes } from "../rpc/index.js";
import { bytesOf, joinRows, sliceRows } from "./rows.js";
import type { Scratch } from "./scratch.js";
import type { Rows, Sequences, Values } from "./store.js";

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

/** Where a dataset lies in a scratch file. It is plain JSON. */
export interface BlockIndex {
  readonly inputs: readonly StoredInput[];
  /** Of each block. */
  readonly offsets: readonly number[];
  readonly counts: readonly number[];
  readonly bytes: number;
  readonly longest: number;
  readonly checksum: number;
}

/** Rows are gathered until they make a write of this size. */
const WRITE_BYTES = 2 ** 20;

/** Ends a block with the row that brings it to `blockBytes`, so the blocks do not depend on how the rows arrive. */
export class BlockWriter {
  readonly #offsets: number[] = [];
  readonly #counts: number[] = [];
  #inputs?: StoredInput[];
  #waiting: Rows[] = [];
  #waitingBytes = 0;
  #bytes = 0;
  #longest = 0;
  #checksum = 0;

  constructor(
    private readonly scratch: Scratch,
    private readonly blockBytes: number,
  ) {}

  async add(piece: Rows): Promise<void> {
    this.#waiting.push(piece);
    this.#waitingBytes += bytesOf(piece);
    this.#longest = Math.max(this.#longest, longestIn(piece));
    if (this.#waitingBytes >= Math.max(WRITE_BYTES, this.blockBytes)) await this.#write(false);
  }

  /** There must have been a row. */
  async finish(): Promise<BlockIndex> {
    if (this.#waiting.length > 0) await this.#write(true);
    const inputs = this.#inputs!;
    const offsets = this.#offsets;
    const counts = this.#counts;
    return { inputs, offsets, counts, bytes: this.#bytes, longest: this.#longest, checksum: this.#checksum };
  }

  async #write(isLast: boolean): Promise<void> {
    const rows = joinRows(this.#waiting);
    const inputs = (this.#inputs ??= describeInputs(rows));
    const parts: Uint8Array[] = [];
    let first = 0;
    let written = 0;
    for (const [end, bytes] of blockEnds(rows, this.blockBytes, isLast)) {
      const block = sliceRows(rows, first, end);
      for (const { name, tokens } of inputs) {
        const held = block.values[name];
        if ("starts" in held) tokens!.push(held.starts[block.count]);
        const arrays = "starts" in held ? [lengthsOf(held), held.values] : [held];
        parts.push(...arrays.map(toBytes));
      }
      this.#offsets.push(this.scratch.size + written);
      this.#counts.push(block.count);
      first = end;
      written = written + bytes;
    }
    this.#waiting = first < rows.count ? [sliceRows(rows, first, rows.count)] : [];
    this.#waitingBytes -= written;
    this.#bytes += written;
    const bytes = Buffer.concat(parts);
    this.#checksum = crc32(bytes, this.#checksum);
    await this.scratch.append(bytes);
  }
}

function describeInputs({ count, values }: Rows): StoredInput[] {
  const typeOf = (array: Values): StoredInput["type"] => array[Symbol.toStringTag];
  return Object.keys(values)
    .toSorted()
    .map((name) => {
      const held = values[name];
      return "starts" in held
        ? { name, type: typeOf(held.values), width: held.width, tokens: [], isSparse: held.isSparse }
        : { name, type: typeOf(held), width: held.length / count };
    });
}

function lengthsOf({ starts }: Sequences): Uint32Array {
  return starts.subarray(1).map((end, row) => end - starts[row]);
}

/** The row before which each block ends, and the block's bytes. Only the last of a dataset may fall short. */
function* blockEnds(rows: Rows, blockBytes: number, isLast: boolean): Generator<[end: number, bytes: number]> {
  const sequences = Object.values(rows.values).filter((held) => "starts" in held);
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
  /** Deals `array` out to the blocks, each taking `width` values for each of its `sizes`. */
  const deal = (array: Values, sizes: readonly number[], width: number): void => {
    let start = 0;
    blocks.forEach((block, i) => views[i].push(array.subarray(start, (start += sizes[block] * width))));
  };

  const count = total(index.counts);
  const entries = index.inputs.map(({ name, type, width, tokens, isSparse }): [string, Values | Sequences] => {
    const values = new arrayTypes[type](total(tokens ?? index.counts) * width);
    const starts = tokens && new Uint32Array(count + 1);
    if (starts) deal(starts.subarray(1), index.counts, 1);
    deal(values, tokens ?? index.counts, width);
    return [name, starts ? { values, starts, width, ...(isSparse && { isSparse }) } : values];
  });
  await Promise.all(blocks.map((block, i) => scratch.read(views[i], index.offsets[block])));
  for (const [, held] of entries)
    if ("starts" in held) for (let row = 0; row < count; row++) held.starts[row + 1] += held.starts[row];
  return { count, values: Object.fromEntries(entries) };
}
