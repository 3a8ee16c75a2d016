// Communicators for tests, and small whole numbers in every element type.
import { onTestFinished } from "vitest";
import { Communicator, type CommunicatorOptions, type ElementType } from "../../dist/collective/api.js";

export async function ranksOf(size: number, options: CommunicatorOptions = {}): Promise<Communicator[]> {
  const all = await Communicator.all(size, { timeout: 30, threads: 0, ...options });
  onTestFinished(async () => void (await Promise.all(all.map((one) => one.abort()))));
  return all;
}

export const onEach = <T>(all: readonly Communicator[], work: (one: Communicator) => Promise<T>) =>
  Promise.all(all.map(work));

const f16 = (value: number) => {
  const exponent = Math.floor(Math.log2(Math.abs(value)));
  return value === 0 ? 0 : (value < 0 ? 0x8000 : 0) + (exponent + 15 + Math.abs(value) / 2 ** exponent - 1) * 1024;
};

/** Each value must be exact in the type. */
export const arrays: Record<ElementType, (values: number[]) => any> = {
  i8: (values) => Int8Array.from(values),
  u8: (values) => Uint8Array.from(values),
  i32: (values) => Int32Array.from(values),
  u32: (values) => Uint32Array.from(values),
  i64: (values) => BigInt64Array.from(values, (value) => BigInt(Math.trunc(value))),
  u64: (values) => BigUint64Array.from(values, (value) => BigInt(Math.trunc(value))),
  f16: (values) => Uint16Array.from(values, f16),
  bf16: (values) => Uint16Array.from(new Uint32Array(Float32Array.from(values).buffer), (bits) => bits >>> 16),
  f32: (values) => Float32Array.from(values),
  f64: (values) => Float64Array.from(values),
};

export const isSame = (a: ArrayBufferView, b: ArrayBufferView) =>
  Buffer.from(a.buffer, a.byteOffset, a.byteLength).equals(Buffer.from(b.buffer, b.byteOffset, b.byteLength));
