// Rows in host memory, in pages that the device's threads copy to and from.

import { ceilDiv, checkFitsHost, type HostDevice, OutOfMemoryError, range, type RowCopy } from "../../compute/index.js";
import { FROM_BATCH, type KeyBatch, type Rows } from "../backend.js";

const PAGE_WORDS = 2 ** 28;

/** Runs `allocate`, which takes `bytes` of host memory. */
export function allocateOnHost<T>(label: string, bytes: number, allocate: () => T): T {
  checkFitsHost(label, bytes);
  try {
    return allocate();
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    throw new OutOfMemoryError(label, bytes, "the system does not give this process that much");
  }
}

type Copies = Record<"read" | "write", (length: number) => Promise<void>>;

export class CpuRows implements Rows {
  readonly #copies = new Map<KeyBatch, Copies>();

  static async create(device: HostDevice, count: number, width: number, label: string): Promise<CpuRows> {
    const pageBits = Math.floor(Math.log2(PAGE_WORDS / width));
    const pageRows = 2 ** pageBits;
    const words = range(ceilDiv(count, pageRows)).map((page) => width * Math.min(pageRows, count - page * pageRows));
    const pages = allocateOnHost(label, 4 * count * width, () => device.allocatePages(words));
    return new CpuRows(device, { pages, pageBits, first: 0, count });
  }

  static of(device: HostDevice, { values, capacity }: KeyBatch): CpuRows {
    const pageBits = Math.ceil(Math.log2(capacity));
    return new CpuRows(device, { pages: [device.hostView(values)], pageBits, first: FROM_BATCH, count: capacity });
  }

  private constructor(
    private readonly device: HostDevice,
    private readonly held: Pick<RowCopy, "pageBits" | "first" | "count"> & { pages: Uint32Array[] },
  ) {}

  read(batch: KeyBatch): Promise<void> {
    return this.#compileCopies(batch).read(batch.count);
  }

  write(batch: KeyBatch): Promise<void> {
    return this.#compileCopies(batch).write(batch.count);
  }

  release(): void {
    this.device.releasePages(this.held.pages);
  }

  #compileCopies(batch: KeyBatch): Copies {
    const { device, held } = this;
    if (!this.#copies.has(batch)) {
      const slots = device.hostView(batch.slots);
      const values = device.hostView(batch.values);
      const [read, write] = [false, true].map((writes) =>
        device.compileCopy({ ...held, width: batch.width, slots, values, writes }),
      );
      this.#copies.set(batch, { read, write });
    }
    return this.#copies.get(batch)!;
  }
}
