// Rows on a GPU, over as many buffers as its limit on one requires.

import { ceilDiv, checkFitsHost, labelled, range, type ShaderDevice, Variable } from "../../compute/index.js";
import { undoOnFailure } from "../../util/index.js";
import { FROM_BATCH, type KeyBatch, type RowStorage } from "../backend.js";
import { type BatchShader, Shaders } from "./shader.js";

/** Scattered reads over 16 GiB in one dispatch took an H200 ten times as long as in two dispatches of 8 GiB. */
const DISPATCH_BYTES = 2 ** 33;

export class GpuRows implements RowStorage {
  readonly #shaders: Shaders;

  static async create(device: ShaderDevice, count: number, width: number, label: string): Promise<GpuRows> {
    if (device.isSoftware) checkFitsHost(label, 4 * count * width);
    const pageRows = Math.max(1, Math.floor(device.maxBufferBytes / 16 / width) * 4);
    const pages = range(ceilDiv(count, pageRows)).map((page) =>
      labelled(label, () => new Variable([Math.min(pageRows, count - page * pageRows), width])),
    );
    await undoOnFailure(device.allocate(pages), () => device.release(pages));
    return new GpuRows(device, pages, 0);
  }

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
    const { maxStorageBuffers, maxBufferBytes } = this.device;
    const group = Math.min(maxStorageBuffers - 2, Math.max(1, Math.floor(DISPATCH_BYTES / maxBufferBytes)));
    for (let start = 0; start < this.pages.length; start += group) {
      const source = (): BatchShader => {
        const pages = this.pages.slice(start, start + group);
        const pageRows = this.pages[0].shape[0];
        const cases = pages.map((_, page) =>
          direction === "read"
            ? `case ${page}u: { values[item] = page${page}[at]; }`
            : `case ${page}u: { page${page}[at] = values[item]; }`,
        );
        const variables = Object.fromEntries(pages.map((page, i) => [`page${i}`, page]));
        const sides = [Object.fromEntries(Object.keys(variables).map((name) => [name, type])), { values: type }];
        const [from, to] = direction === "read" ? sides : sides.toReversed();
        return {
          variables,
          reads: { slots: "u32", ...from },
          writes: to,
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
