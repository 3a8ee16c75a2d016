// A vector as the host sees it. On the CPU that is the device's own memory, so nothing is copied. It is always shared
// memory, so that other threads can send it.

import { sharedArray, type Span } from "../util/index.js";
import type { BlockVector } from "./blocks.js";

export class HostView {
  readonly #values: Float32Array;
  readonly #first: number;

  constructor(readonly vector: BlockVector) {
    const { device, arenas } = vector;
    const size = arenas.reduce((sum, arena) => sum + arena.size, 0);
    // A device that shares the host's memory holds a vector in one arena.
    const words = device.hostView && size > 0 ? device.hostView(arenas[0].variable) : sharedArray(Uint32Array, size);
    this.#values = new Float32Array(words.buffer, words.byteOffset, size);
    this.#first = arenas.at(0)?.offset ?? 0;
  }

  /** What is written here must be uploaded. No program may be using the span. */
  view({ offset, size }: Span): Float32Array {
    return this.#values.subarray(offset - this.#first, offset - this.#first + size);
  }

  /** Returns the view, updated with what finished programs, or those past a `ReadyEvent`, have written. */
  async download(span: Span): Promise<Float32Array> {
    const { device } = this.vector;
    if (!device.hostView) {
      const reads = this.vector
        .partsOf(span)
        .map(([{ variable, offset }, part]) => device.readInto(variable, part.offset - offset, this.view(part)));
      await Promise.all(reads);
    }
    return this.view(span);
  }

  upload(span: Span): void {
    if (!this.vector.device.hostView) this.vector.write(span.offset, this.view(span));
  }
}
