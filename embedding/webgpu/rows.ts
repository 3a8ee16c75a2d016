// Rows on a GPU, over as many buffers as its limit on one requires.

import { ceilDiv, checkFitsHost, labelled, range, type ShaderDevice, Variable } from "../../compute/index.js";
import { FROM_BATCH, type KeyBatch, type Rows } from "../backend.js";
import { reads, Shaders, type Source, writes } from "./shader.js";

/** Scattered reads over 16 GiB in one dispatch took an H200 ten times as long as in two dispatches of 8 GiB. */
const DISPATCH_BYTES = 2 ** 33;

export class GpuRows implements Rows {
  readonly #shaders: Shaders;

  static async create(device: ShaderDevice, count: number, width: number, label: string): Promise<GpuRows> {
    if (device.isSoftware) checkFitsHost(label, 4 * count * width);
    const pageRows = Math.max(1, Math.floor(device.maxBufferBytes / 16 / width) * 4);
    const pages = range(ceilDiv(count, pageRows)).map((page) =>
      labelled(label, () => new Variable([Math.min(pageRows, count - page * pageRows), width])),
    );
    await device.allocate(pages).catch((error: unknown) => (device.release(pages), Promise.reject(error)));
    return new GpuRows(device, pages, 0);
  }

  /** A batch's own values, as the slots from `FROM_BATCH` on. */
  static of(device: ShaderDevice, { values }: KeyBatch): GpuRows {
    return new GpuRows(device, [values], FROM_BATCH);
  }

  private constructor(
    private readonly device: ShaderDevice,
    private readonly pages: readonly Variable[],
    private readonly first: number,
  ) {
    this.#shaders = new Shaders(device);
  }

  read(batch: KeyBatch): Promise<void> {
    return this.#copy(batch, "read");
  }

  write(batch: KeyBatch): Promise<void> {
    return this.#copy(batch, "write");
  }

  release(): void {
    this.device.release(this.pages);
  }

  /** Neighbouring threads move one row, 16 bytes each if it divides. Each dispatch takes a group of pages. */
  async #copy(batch: KeyBatch, direction: "read" | "write"): Promise<void> {
    const [type, parts] = batch.width % 4 === 0 ? ["vec4u", batch.width / 4] : ["u32", batch.width];
    const [ofPages, ofBatch] = direction === "read" ? [reads, writes] : [writes, reads];
    const { maxStorageBuffers, maxBufferBytes } = this.device;
    const group = Math.min(maxStorageBuffers - 2, Math.max(1, Math.floor(DISPATCH_BYTES / maxBufferBytes)));
    for (let start = 0; start < this.pages.length; start += group) {
      const source = (): Source => {
        const pages = this.pages.slice(start, start + group);
        const pageRows = this.pages[0].shape[0];
        const cases = pages.map((_, page) => {
          const sides = [`values[thread]`, `page${page}[at]`];
          return `case ${page}u: { ${(direction === "read" ? sides : sides.toReversed()).join(" = ")}; }`;
        });
        return {
          bindings: {
            slots: reads(batch.slots, "u32"),
            values: ofBatch(batch.values, type),
            ...Object.fromEntries(pages.map((page, i) => [`page${i}`, ofPages(page, type)])),
          },
          main: `let row = slots[i] - ${this.first + start * pageRows}u;
            if (row >= ${pages.reduce((rows, { shape }) => rows + shape[0], 0)}u) { return; }
            let at = row % ${pageRows}u * ${parts}u + part;
            switch (row / ${pageRows}u) { ${cases.join("\n")} default: {} }`,
        };
      };
      await this.#shaders.run(batch, `${direction} ${start}`, source, parts);
    }
  }
}
