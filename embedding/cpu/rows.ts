// Rows in host memory.

import { checkFitsHost, type HostDevice, OutOfMemoryError, type PagedRows, Variable } from "../../compute/index.js";
import { FROM_BATCH, type KeyBatch, type RowStorage } from "../backend.js";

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

type Direction = "read" | "write";

export class CpuRows implements RowStorage {
  readonly #copies: Partial<Record<Direction, ReturnType<PagedRows["compile"]>>> = {};

  static async create(device: HostDevice, count: number, width: number, label: string): Promise<CpuRows> {
    return new CpuRows(
      device,
      allocateOnHost(label, 4 * count * width, () => device.allocateRows(count, width)),
    );
  }

  private constructor(
    private readonly device: HostDevice,
    readonly paged: PagedRows,
  ) {}

  read(batch: KeyBatch): Promise<void> {
    return this.#copy(batch, "read");
  }

  write(batch: KeyBatch): Promise<void> {
    return this.#copy(batch, "write");
  }

  release(): void {
    this.device.releaseRows(this.paged);
  }

  async #copy({ slots, values, count, width }: KeyBatch, direction: Direction): Promise<void> {
    const { device, paged } = this;
    const tile = new Variable([paged.tileRows, width]);
    const whole = new Map([[tile, 0]]);
    const map = direction === "read" ? { loads: whole, outputs: [tile] } : { inputs: [tile], stores: whole };
    const copy = await (this.#copies[direction] ??= paged.compile(map));
    const arrays = { [direction === "read" ? "outputs" : "inputs"]: [device.hostView(values)] };
    await copy({ slots: device.hostView(slots).subarray(0, count), ...arrays });
  }
}

/** A batch's own values, as the slots from `FROM_BATCH` on. */
export function batchAsCpuRows(device: HostDevice, { values, capacity, width }: KeyBatch): Pick<RowStorage, "read"> {
  return {
    async read(into) {
      await device.finish();
      const [from, to, slots] = [values, into.values, into.slots].map((variable) => device.hostView(variable));
      for (let i = 0; i < into.count; i++) {
        const row = slots[i] - FROM_BATCH;
        if (row >= 0 && row < capacity) to.set(from.subarray(row * width, (row + 1) * width), i * width);
      }
    },
  };
}
