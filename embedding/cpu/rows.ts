// Rows in host memory. It lies outside the CPU device's own, which ends at 4 GiB, and is only taken up as it is written.

import { totalmem } from "node:os";
import { ceilDiv, type HostDevice, mebibytes, OutOfMemoryError, range } from "../../compute/index.js";
import { FROM_BATCH, type KeyBatch, type Rows } from "../backend.js";

const PAGE_WORDS = 2 ** 28;

export function checkFits(label: string, bytes: number): void {
  if (bytes > totalmem()) throw new OutOfMemoryError(label, bytes, `this machine has ${mebibytes(totalmem())}`);
}

export class CpuRows implements Rows {
  static create(device: HostDevice, count: number, width: number, label: string): CpuRows {
    checkFits(label, 4 * count * width);
    const pageRows = Math.floor(PAGE_WORDS / width);
    const pages = range(ceilDiv(count, pageRows)).map(
      (page) => new Uint32Array(width * Math.min(pageRows, count - page * pageRows)),
    );
    return new CpuRows(device, pages, pageRows, 0, count);
  }

  /** A batch's own values, as the slots from `FROM_BATCH` on. */
  static of(device: HostDevice, { values, room }: KeyBatch): CpuRows {
    return new CpuRows(device, [device.wordsOf(values)], room, FROM_BATCH, room);
  }

  private constructor(
    private readonly device: HostDevice,
    private pages: readonly Uint32Array[],
    private readonly pageRows: number,
    private readonly first: number,
    private readonly count: number,
  ) {}

  read(batch: KeyBatch): Promise<void> {
    return this.#copy(batch, false);
  }

  write(batch: KeyBatch): Promise<void> {
    return this.#copy(batch, true);
  }

  release(): void {
    this.pages = [];
  }

  async #copy(batch: KeyBatch, writes: boolean): Promise<void> {
    await this.device.finish();
    const [slots, values] = [this.device.wordsOf(batch.slots), this.device.wordsOf(batch.values)];
    for (const [i, page] of this.pages.entries()) {
      const first = this.first + i * this.pageRows;
      copyRows(
        page,
        first,
        Math.min(this.pageRows, this.count - i * this.pageRows),
        slots.subarray(0, batch.count),
        values,
        batch.width,
        writes,
      );
    }
  }
}

/** Rows are asked for this many at a time before any is copied, so that their cache misses overlap. */
const AHEAD = 32;

/**
 * Between `values` and the `count` rows of `page`, which has the slots from `first` on. It returns what it has read
 * ahead only so that the compiler keeps those reads.
 */
function copyRows(
  page: Uint32Array,
  first: number,
  count: number,
  slots: Uint32Array,
  values: Uint32Array,
  width: number,
  writes: boolean,
): number {
  const [to, from] = writes ? [page, values] : [values, page];
  let seen = 0;
  for (let start = 0; start < slots.length; start += AHEAD) {
    const end = Math.min(start + AHEAD, slots.length);
    for (let i = start; i < end; i++) {
      const row = slots[i] - first;
      if (row >= 0 && row < count) seen |= page[row * width] | page[row * width + width - 1];
    }
    for (let i = start; i < end; i++) {
      const row = slots[i] - first;
      if (row < 0 || row >= count) continue;
      const at = (writes ? row : i) * width;
      const source = (writes ? i : row) * width;
      for (let j = 0; j < width; j++) to[at + j] = from[source + j];
    }
  }
  return seen;
}
