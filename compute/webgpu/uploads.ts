// Mapped memory through which data goes to the GPU. WebGPU's own `writeBuffer` would end the submission under way, and
// allocates afresh for a large batch, which takes longer than the copy.

import { copyInto } from "../../util/index.js";
import { nextPowerOfTwo, roundUp } from "../arithmetic.js";

/** Pages are no smaller, so that several small steps share one. */
const PAGE_BYTES = 1 << 22;
export const LARGEST_UPLOAD = 1 << 25;
/** Past this, the pages that have been idle longest are freed. */
const KEPT_BYTES = 1 << 27;

interface Page {
  readonly buffer: GPUBuffer;
  readonly bytes: Uint8Array;
  used: number;
}

export class Uploads {
  readonly #free: GPUBuffer[] = [];
  readonly #open: Page[] = [];

  constructor(private readonly device: GPUDevice) {}

  /** Copies `data`, with zeros up to a whole word, to where a command can read it once the pages are sealed. */
  put(data: Uint8Array): { buffer: GPUBuffer; offset: number; size: number } {
    const size = roundUp(data.length, 4);
    const page = this.#open.find(({ bytes, used }) => used + size <= bytes.length) ?? this.#openPage(size);
    const offset = page.used;
    copyInto(page.bytes, data, offset);
    page.bytes.fill(0, offset + data.length, offset + size);
    page.used = roundUp(offset + size, 64);
    return { buffer: page.buffer, offset, size };
  }

  /** Call this just before a submission, and its result just after, which reclaims the pages once they are read. */
  seal(): () => Promise<unknown> {
    const buffers = this.#open.splice(0).map(({ buffer }) => buffer);
    for (const buffer of buffers) buffer.unmap();
    return () => Promise.all(buffers.map((buffer) => this.#reclaim(buffer)));
  }

  async #reclaim(buffer: GPUBuffer): Promise<void> {
    await buffer.mapAsync(GPUMapMode.WRITE);
    this.#free.push(buffer);
    while (this.#free.reduce((bytes, { size }) => bytes + size, 0) > KEPT_BYTES) this.#free.shift()!.destroy();
  }

  #openPage(bytes: number): Page {
    const size = Math.max(PAGE_BYTES, nextPowerOfTwo(bytes));
    const free = this.#free.findLastIndex((buffer) => buffer.size === size);
    const usage = GPUBufferUsage.MAP_WRITE | GPUBufferUsage.COPY_SRC;
    const buffer =
      free < 0 ? this.device.createBuffer({ size, usage, mappedAtCreation: true }) : this.#free.splice(free, 1)[0];
    this.#open.push({ buffer, bytes: new Uint8Array(buffer.getMappedRange()), used: 0 });
    return this.#open.at(-1)!;
  }
}
