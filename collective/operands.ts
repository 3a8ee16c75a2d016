// A collective's arguments: typed arrays, which are used in place, and GPU buffers, which cross to the host once
// for each call.

import { asBytes } from "../util/index.js";
import { type ElementType, elementTypes, typesOf, widthOf } from "./elements.js";

/** A `Uint16Array` holds the bits of f16 or bf16, as the call's `type` says. */
type NumberArray =
  | Int8Array
  | Uint8Array
  | Int32Array
  | Uint32Array
  | BigInt64Array
  | BigUint64Array
  | Uint16Array
  | Float32Array
  | Float64Array;

/** Elements of a `GPUBuffer` on its `GPUDevice`. It needs COPY_SRC to be sent, and COPY_DST to get a result. */
export interface DeviceTensor {
  readonly device: object;
  readonly buffer: { readonly size: number; readonly usage: number };
  readonly type: ElementType;
  /** In elements. Both must come to a multiple of 4 bytes. By default, the whole buffer. */
  readonly offset?: number;
  readonly count?: number;
}

export type Data = NumberArray | DeviceTensor;

/** WebGPU's buffer usages, which Node has no global for. */
const USAGE = { MAP_READ: 1, COPY_SRC: 4, COPY_DST: 8 };
const STAGING_BYTES = 1 << 24;

export class Operand {
  readonly type: ElementType;
  readonly count: number;
  /** The elements, in host memory. */
  readonly bytes: Uint8Array;
  readonly #tensor?: { device: GPUDevice; buffer: GPUBuffer; start: number };

  /** `name` is the argument's, for errors. */
  constructor(
    private readonly name: string,
    data: Data,
    type?: ElementType,
  ) {
    const isTensor = typeof data === "object" && data !== null && "device" in data;
    const types = isTensor ? elementTypes.filter((known) => known === data.type) : typesOf(data);
    if (types.length === 0)
      throw new TypeError(`${name}: expected a typed array or a device tensor of ${elementTypes.join(", ")}`);
    if (type === undefined ? types.length > 1 : !types.includes(type))
      throw new TypeError(`type: expected ${types.join(" or ")} for ${name}, found ${type}`);
    this.type = type ?? types[0];
    if (!isTensor) {
      this.count = data.length;
      this.bytes = asBytes(data);
      return;
    }
    const width = widthOf(this.type);
    const { offset = 0, count = data.buffer.size / width - offset } = data;
    const isWhole = (elements: number): boolean =>
      Number.isInteger(elements) && elements >= 0 && (elements * width) % 4 === 0;
    if (!isWhole(offset) || !isWhole(count) || (offset + count) * width > data.buffer.size)
      throw new RangeError(
        `${name}: expected whole words within its ${data.buffer.size} bytes, found ${count} ${this.type} from ${offset}`,
      );
    this.count = count;
    this.bytes = new Uint8Array(count * width);
    this.#tensor = { device: data.device as GPUDevice, buffer: data.buffer as GPUBuffer, start: offset * width };
  }

  /** WebGPU would only skip a copy that the buffer does not allow. */
  assertUsage(usage: keyof typeof USAGE): void {
    if (this.#tensor && !(this.#tensor.buffer.usage & USAGE[usage]))
      throw new TypeError(`${this.name}: expected a buffer with the usage ${usage}`);
  }

  async download(): Promise<void> {
    if (!this.#tensor || this.count === 0) return;
    const { device, buffer, start } = this.#tensor;
    const { bytes } = this;
    const usage = USAGE.MAP_READ | USAGE.COPY_DST;
    const staging = device.createBuffer({ size: Math.min(bytes.length, STAGING_BYTES), usage });
    try {
      for (let done = 0; done < bytes.length; done += staging.size) {
        const size = Math.min(staging.size, bytes.length - done);
        await this.#validate(device, () => {
          const encoder = device.createCommandEncoder();
          encoder.copyBufferToBuffer(buffer, start + done, staging, 0, size);
          device.queue.submit([encoder.finish()]);
        });
        await staging.mapAsync(USAGE.MAP_READ, 0, size);
        bytes.set(new Uint8Array(staging.getMappedRange(0, size)), done);
        staging.unmap();
      }
    } finally {
      staging.destroy();
    }
  }

  async upload(): Promise<void> {
    if (!this.#tensor || this.count === 0) return;
    const { device, buffer, start } = this.#tensor;
    await this.#validate(device, () => device.queue.writeBuffer(buffer, start, this.bytes.buffer as ArrayBuffer));
  }

  async #validate(device: GPUDevice, command: () => void): Promise<void> {
    device.pushErrorScope("validation");
    command();
    const error = await device.popErrorScope();
    if (error) throw new Error(`the GPU refused to copy ${this.name}: ${error.message}`);
  }
}
