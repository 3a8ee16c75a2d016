// A dataset that lies in a scratch file, and passes through memory a window at a time.
//
// A shuffled pass divides the blocks among its windows, each of which gets one at random from every run of consecutive
// blocks, and then shuffles the rows within each window. So even in a sorted file, every window is an even sample of
// the whole, and the disk is read in pieces that are large enough to be fast. This is CorgiPile (Xu et al., 2022), with
// the blocks stratified.

import { ceilDiv, Random, range } from "../../compute/index.js";
import { inBackground } from "../../util/index.js";
import { mapAhead } from "../io/prefetch.js";
import { concatRows, gatherRows, rowOrder } from "../rows.js";
import type { Rows } from "../store.js";
import { type BlockIndex, readBlocks } from "./blocks.js";
import { type Dataset, isSameOrder, type Order, type PickedRows } from "./dataset.js";
import type { Scratch } from "./scratch.js";

/** The sizes that follow from the memory a dataset may take. Changing them changes the order of every streamed run. */
export function streamingSizes(memoryBytes: number): { windowBytes: number; blockBytes: number } {
  // One window is in use, one is being read, and others may be waiting for the garbage collector.
  const windowBytes = memoryBytes / 4;
  return { windowBytes, blockBytes: windowBytes / 1024 };
}

interface Window {
  readonly blocks: readonly number[];
  /** The positions of the window's rows in the pass. */
  readonly first: number;
  readonly end: number;
}

interface WindowLoad {
  readonly order: Order;
  readonly window: number;
  readonly picked: Promise<PickedRows>;
}

export class StreamedDataset implements Dataset {
  readonly count: number;
  readonly longest: number;
  readonly checksum: number;
  readonly #windowCount: number;
  #plan?: { order: Order; windows: readonly Window[] };
  #current?: WindowLoad;
  #next?: WindowLoad;

  /** The caller closes `scratch`. */
  constructor(
    private readonly scratch: Scratch,
    readonly index: BlockIndex,
    readonly windowBytes: number,
  ) {
    this.count = index.counts.reduce((a, b) => a + b);
    this.longest = index.longest;
    const blocks = index.counts.length;
    this.#windowCount = ceilDiv(blocks, ceilDiv(blocks, Math.ceil(index.bytes / windowBytes)));
    this.checksum = (index.checksum ^ this.#windowCount) >>> 0;
  }

  async pick(order: Order, first: number, end: number): Promise<PickedRows> {
    const windows = this.#windowsOf(order);
    const parts: PickedRows[] = [];
    let at = this.#current && first >= windows[this.#current.window].first ? this.#current.window : 0;
    while (first >= windows[at].end && at + 1 < windows.length) at++;
    do {
      const { source, rows } = await this.#enter(order, at);
      const start = windows[at].first;
      parts.push({ source, rows: rows.subarray(Math.max(0, first - start), end - start) });
    } while (end > windows[at++].end && at < windows.length);
    if (parts.length === 1) return parts[0];
    const filled = parts.filter(({ rows }) => rows.length > 0);
    const source = concatRows(filled.map(({ source, rows }) => gatherRows(source, rows)));
    return { source, rows: rowOrder(source.count) };
  }

  pieces(): AsyncGenerator<Rows> {
    return mapAhead(this.#partition(undefined), ({ blocks }) => readBlocks(this.scratch, this.index, blocks));
  }

  async close(): Promise<void> {
    this.#current = this.#next = undefined;
  }

  /** Makes a window the current one, and starts to read the one after it, which may be the next pass's first. */
  #enter(order: Order, window: number): Promise<PickedRows> {
    const isWanted = (loading?: WindowLoad): boolean => loading?.window === window && isSameOrder(loading.order, order);
    if (!isWanted(this.#current)) {
      this.#current = isWanted(this.#next) ? this.#next : this.#load(order, window);
      const isLast = window + 1 === this.#windowCount;
      this.#next = isLast ? this.#load(order && { ...order, pass: order.pass + 1 }, 0) : this.#load(order, window + 1);
    }
    return this.#current!.picked;
  }

  #load(order: Order, window: number): WindowLoad {
    const windows = isSameOrder(this.#plan!.order, order) ? this.#plan!.windows : this.#partition(order);
    const random = order && new Random(order.seed, "shuffle", order.pass, window);
    const reading = readBlocks(this.scratch, this.index, windows[window].blocks);
    const picked = inBackground(reading.then((source) => ({ source, rows: rowOrder(source.count, random) })));
    return { order, window, picked };
  }

  #windowsOf(order: Order): readonly Window[] {
    if (!this.#plan || !isSameOrder(this.#plan.order, order)) this.#plan = { order, windows: this.#partition(order) };
    return this.#plan.windows;
  }

  #partition(order: Order): Window[] {
    const { counts } = this.index;
    const groups = range(this.#windowCount).map((): number[] => []);
    if (order) {
      const random = new Random(order.seed, "blocks", order.pass);
      for (let run = 0; run < counts.length; run += groups.length) {
        rowOrder(groups.length, random).forEach((offset, group) => {
          if (run + offset < counts.length) groups[group].push(run + offset);
        });
      }
    } else {
      const size = ceilDiv(counts.length, groups.length);
      for (let block = 0; block < counts.length; block++) groups[Math.floor(block / size)].push(block);
    }
    let end = 0;
    return groups.map((blocks) => {
      const first = end;
      for (const block of blocks) end += counts[block];
      return { blocks, first, end };
    });
  }
}
