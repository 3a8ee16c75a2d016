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
    const { width } = batch;
    for (let i = 0; i < batch.count; i++) {
      const row = slots[i] - this.first;
      if (row < 0 || row >= this.count) continue;
      const page = this.pages[Math.floor(row / this.pageRows)];
      const stored = (row % this.pageRows) * width;
      if (writes) for (let j = 0; j < width; j++) page[stored + j] = values[i * width + j];
      else for (let j = 0; j < width; j++) values[i * width + j] = page[stored + j];
    }
  }
}
