// Writes and reads safetensors files a chunk at a time. Ours carry a CRC-32 of their header and data.
import { type FileHandle, open } from "node:fs/promises";
import { crc32 } from "node:zlib";
import { asBytes } from "../util/index.js";
import { type Fence, replaceFile } from "./atomic.js";
import { UsageError } from "./errors.js";
import { readExactly, regularFileSize } from "./read.js";
import {
  bytesPerElement,
  CHECKSUM_OFFSET,
  elementCount,
  encodeHeader,
  formatChecksum,
  invalidFileLabel,
  readHeader,
} from "./safetensors-header.js";
import type { Dtype, Header, TensorType } from "./safetensors-header.js";
import { rethrowWithPath } from "./system-errors.js";

const CHUNK_BYTES = 1 << 20;

export interface TensorSource<Chunk extends ArrayBufferView = ArrayBufferView> extends TensorType {
  /** The values in row-major order. A chunk's memory may be reused once the next is asked for. */
  chunks(): AsyncIterable<Chunk> | Iterable<Chunk>;
  /** Whether the values never change, so that a later write needs no copy of them. */
  readonly isImmutable?: boolean;
}

/** Writes tensors to `file`, which is replaced whole or not at all. Wider types go first, so that all are aligned. */
export async function writeTensors(
  file: string,
  tensors: readonly TensorSource[],
  metadata: Record<string, string>,
  fence?: Fence,
  firstMode?: number,
): Promise<void> {
  tensors = tensors.toSorted((a, b) => bytesPerElement(b) - bytesPerElement(a));
  const head = encodeHeader(tensors, metadata);
  const write = async (handle: FileHandle): Promise<void> => {
    let crc = crc32(head);
    await handle.appendFile(head);
    for (const tensor of tensors) {
      const expected = elementCount(tensor.shape);
      let found = 0;
      for await (const chunk of tensor.chunks()) {
        found += chunk.byteLength / bytesPerElement(tensor);
        if (found > expected) break;
        // zlib takes an empty array's null pointer as a request to start again.
        if (chunk.byteLength === 0) continue;
        const bytes = asBytes(chunk);
        crc = crc32(bytes, crc);
        await handle.appendFile(bytes);
      }
      if (found !== expected) throw new Error(`${file}: ${tensor.name}: expected ${expected} values, found ${found}`);
    }
    await handle.write(formatChecksum(crc), CHECKSUM_OFFSET);
  };
  await replaceFile(file, write, fence, firstMode);
}

/** Named tensors to read, in whatever format they are stored. */
export type TensorReader = Pick<TensorFile, "metadata" | "tensors" | "chunks" | "slice" | "close">;

/** An open safetensors file, ours or another program's. Close it when done. */
export class TensorFile {
  /** The metadata that `writeTensors` was given, so without the checksum. */
  readonly metadata: Record<string, string>;
  /** The tensors, in the order of their data. */
  readonly tensors: Map<string, { dtype: Dtype; shape: number[] }>;
  /** Whether `verify` has anything to check; other programs write no checksum. */
  readonly hasChecksum: boolean;
  #verified?: Promise<void>;
  #verifiesBeforeReading = false;

  private constructor(
    readonly path: string,
    private readonly handle: FileHandle,
    private readonly header: Header,
  ) {
    this.metadata = header.metadata;
    this.tensors = new Map([...header.entries].map(([name, { dtype, shape }]) => [name, { dtype, shape }]));
    this.hasChecksum = header.checksum !== undefined;
  }

  /** Reads and checks the header, and none of the data. */
  static async open(file: string): Promise<TensorFile> {
    await regularFileSize(file, "a safetensors file");
    const handle = await open(file, "r").catch(rethrowWithPath(file));
    try {
      return new TensorFile(file, handle, await readHeader(file, handle));
    } catch (error) {
      await handle.close();
      throw error;
    }
  }

  /** The values of an F32 tensor, in chunks of at most 1 MiB that the caller may keep. */
  async *chunks(name: string): AsyncIterable<Float32Array> {
    const { start, end } = this.#entry(name, "F32");
    if (this.#verifiesBeforeReading) await this.verify();
    for await (const bytes of this.#readChunks(start, end)) yield new Float32Array(bytes.buffer);
  }

  /** The bytes of a tensor's elements from `first` on: `count` of them, or as many as there are. */
  async slice(name: string, dtype: Dtype, first = 0, count = Infinity): Promise<ArrayBuffer> {
    const { start, end } = this.#entry(name, dtype);
    if (this.#verifiesBeforeReading) await this.verify();
    const at = (element: number): number => Math.min(end, start + element * bytesPerElement({ dtype }));
    return (await this.#read(at(first), at(first + count))).buffer;
  }

  /**
   * Reads the whole file, and fails unless it is what `writeTensors` wrote. For a file of more than `maxEagerBytes`,
   * that is left to the first read of its values.
   */
  async verify(maxEagerBytes = Infinity): Promise<void> {
    if (this.header.size > maxEagerBytes) this.#verifiesBeforeReading = true;
    else await (this.#verified ??= this.#compareChecksum());
  }

  close(): Promise<void> {
    return this.handle.close();
  }

  async #compareChecksum(): Promise<void> {
    if (!this.hasChecksum) throw new UsageError(`${this.path}: has no checksum: it is damaged, or not from scull`);
    let crc: number | undefined;
    for await (const bytes of this.#readChunks(0, this.header.size)) {
      if (crc === undefined) bytes.write(formatChecksum(0), CHECKSUM_OFFSET);
      crc = crc32(bytes, crc);
    }
    if (formatChecksum(crc ?? 0) !== this.header.checksum) {
      throw new UsageError(`${this.path}: is damaged: its contents do not match its checksum`);
    }
  }

  #entry(name: string, dtype: Dtype): { start: number; end: number } {
    const entry = this.header.entries.get(name);
    if (!entry) throw new UsageError(`${this.path}: has no tensor "${name}"`);
    const { dataStart } = this.header;
    if (entry.dtype === dtype) return { start: dataStart + entry.start, end: dataStart + entry.end };
    throw new UsageError(`${this.path}: ${name}: expected ${dtype}, found ${entry.dtype}`);
  }

  async *#readChunks(start: number, end: number): AsyncIterable<Buffer> {
    for (let at = start; at < end; at += CHUNK_BYTES) yield await this.#read(at, Math.min(at + CHUNK_BYTES, end));
  }

  #read(start: number, end: number): Promise<Buffer<ArrayBuffer>> {
    return readExactly(this.handle, start, end - start, invalidFileLabel(this.path));
  }
}

/** Reads tensors into memory, in order, so that their sources may change. */
export async function copyTensors(tensors: readonly TensorSource[]): Promise<TensorSource[]> {
  const copies: TensorSource[] = [];
  for (const tensor of tensors) {
    const chunks: Uint8Array[] = [];
    if (!tensor.isImmutable) for await (const chunk of tensor.chunks()) chunks.push(new Uint8Array(asBytes(chunk)));
    copies.push(tensor.isImmutable ? tensor : { ...tensor, chunks: () => chunks, isImmutable: true });
  }
  return copies;
}
